from pathlib import Path
from typing import Annotated

from typer import Argument

from vakra_engine.cli.options import Attach, RulesOption, SplitOption, SuiteOption, UpstreamOption


def command(
    file: Annotated[Path, Argument(metavar="FILE.jsonl", help="One chain of calls on each line.")],
    suite: SuiteOption = None,
    rules: RulesOption = "corrected",
    split: SplitOption = "train",
    upstream: UpstreamOption = None,
    attach: Attach = None,
) -> None:
    """Run recorded tool calls, and print their responses.

    Each line holds `capability_id`, `domain` and `calls`, a list of `name` and `arguments`.
    It runs in a fresh session, and gives one line with `responses` and `is_error`.

    Example:
      vakra replay --suite my-suite --rules official calls.jsonl
    """
    import json

    from vakra_engine.data.rules import RULES
    from vakra_engine.data.suite import Suite
    from vakra_engine.tool_runtime.mcp import attach_servers
    from vakra_engine.tool_runtime.replay import replay_file, whole_text
    from vakra_engine.tool_runtime.toolbox import Toolbox

    with Toolbox(Suite(suite, split, upstream), RULES[rules], attached=attach_servers(attach)) as toolbox:
        for line in replay_file(toolbox, file):
            replies = list(map(whole_text, line))
            texts, flags = [reply.text for reply in replies], [reply.is_error for reply in replies]
            print(json.dumps({"responses": texts, "is_error": flags}))
