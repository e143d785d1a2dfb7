"""`vakra tools`"""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from vakra_engine.cli.options import (
    Attach,
    CapabilityOption,
    DomainOption,
    JsonOption,
    RulesOption,
    SplitOption,
    SuiteOption,
    UpstreamOption,
    flag,
)
from vakra_engine.cli.output import note, print_json, say
from vakra_engine.data.helpers.errors import VakraError

if TYPE_CHECKING:
    from vakra_engine.tool_runtime.protocol import Tool


def command(
    capability_id: CapabilityOption,
    domain: DomainOption,
    suite: SuiteOption = None,
    search_file: Annotated[
        Path | None, flag("Rank the tools for each line, as a JSON array.", "FILE")
    ] = None,
    top_k: Annotated[int, flag("Tools for a query; 0 for all.", "K", min=0)] = 10,
    rules: RulesOption = "corrected",
    split: SplitOption = "train",
    upstream: UpstreamOption = None,
    attach: Attach = None,
    as_json: JsonOption = False,
) -> None:
    """List the tools that an agent has in a domain, or rank them for some questions.

    Example:
      vakra tools --capability_id 2 --domain superhero
      vakra tools --capability_id 2 --domain superhero --search-file questions.txt --top-k 5
    """
    from vakra_engine.data.helpers.text import read_lines
    from vakra_engine.data.rules import RULES
    from vakra_engine.data.suite import Suite
    from vakra_engine.tool_runtime.mcp import attach_servers
    from vakra_engine.tool_runtime.toolbox import Toolbox

    queries = [text for _, text in read_lines(search_file)] if search_file else []
    if search_file and not queries:
        raise VakraError(f"{search_file} holds no queries.", "Write one on each line.")
    with Toolbox(Suite(suite, split, upstream), RULES[rules], attached=attach_servers(attach)) as toolbox:
        tools = toolbox.session(capability_id, domain).tools
    if capability_id == 4 and all(tool.kind == "endpoint" for tool in tools):
        note(f"Domain {domain!r} has no documents in this suite, and so no retrievers.")
    if search_file:
        from vakra_engine.retrieval.shortlist import Shortlister

        with closing(Shortlister(RULES[rules], top_k)) as shortlister:
            print_json([[tool.name for tool in best] for best in shortlister.rank(tools, queries)])
    elif as_json:
        print_json(
            [{"name": t.name, "description": t.description, "inputSchema": t.input_schema} for t in tools]
        )
    else:
        _print_list(tools)


def _print_list(tools: Sequence["Tool"]) -> None:
    for tool in tools:
        required = tool.input_schema.get("required", ())
        names = (
            name if name in required else f"[{name}]" for name in tool.input_schema.get("properties", ())
        )
        say(f"{tool.name}({', '.join(names)})\n    {' '.join(tool.description.split())}")
