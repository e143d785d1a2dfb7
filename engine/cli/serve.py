"""`vakra serve`: offers a domain's tools over MCP."""

import sys
from typing import Annotated, Literal

from vakra_engine.cli.options import RulesOption, SplitOption, SuiteOption, UpstreamOption, flag
from vakra_engine.cli.output import note


def command(
    capability_id: Annotated[
        int, flag("The capability.", "--capability_id", "N", min=1, max=4, envvar="CAPABILITY_ID")
    ],
    domain: Annotated[str, flag("The domain.", "NAME", envvar="MCP_DOMAIN")],
    suite: SuiteOption = None,
    upstream: UpstreamOption = None,
    split: SplitOption = "train",
    rules: RulesOption = "corrected",
    transport: Annotated[Literal["stdio", "http"], flag("`http` is streamable HTTP.")] = "stdio",
    host: Annotated[str, flag("Where `http` listens.", "ADDRESS")] = "127.0.0.1",
    port: Annotated[int, flag("The port for `http`; 0 picks a free one.", "N", min=0, max=65535)] = 8765,
) -> None:
    """Offer a domain's tools over MCP, with a session for each client.

    In capability 1, a client starts a task by calling get_data with the task's uuid as tool_universe_id.

    Example:
      vakra serve --capability_id 2 --domain hockey
      vakra serve --suite my-suite --capability_id 1 --domain shop --transport http
    """
    from functools import partial

    from vakra_engine.data.rules import RULES
    from vakra_engine.data.suite import Suite
    from vakra_engine.tool_runtime.toolbox import Toolbox

    with Toolbox(Suite(suite, split, upstream), RULES[rules]) as toolbox:
        open_session = partial(toolbox.session, capability_id, domain)
        open_session()  # bad input is reported now, not to the first client

        from vakra_engine.tool_runtime.mcp.server import ToolServer
        from vakra_engine.tool_runtime.mcp.transports import serve_http, serve_stdio

        server = ToolServer(open_session, stateful=capability_id == 1)
        if transport == "stdio":
            if sys.stdin.isatty():
                note("Waiting for an MCP client on stdin. For a URL, add --transport http.")
            serve_stdio(server)
        else:
            serve_http(server, host, port, lambda url: note(f"Serving {domain} at {url} (Ctrl-C stops it)"))
