"""`vakra serve`: offers a domain's tools over MCP."""

import sys
from typing import Annotated, Literal

from typer import Option

from vakra_engine.cli.options import RulesOption, SplitOption, SuiteOption, UpstreamOption
from vakra_engine.cli.output import note


def command(
    capability_id: Annotated[
        int,
        Option("--capability_id", min=1, max=4, metavar="N", envvar="CAPABILITY_ID", help="The capability."),
    ],
    domain: Annotated[str, Option("--domain", metavar="NAME", envvar="MCP_DOMAIN", help="The domain.")],
    suite: SuiteOption = None,
    upstream: UpstreamOption = None,
    split: SplitOption = "train",
    rules: RulesOption = "corrected",
    transport: Annotated[
        Literal["stdio", "http"],
        Option("--transport", case_sensitive=False, help="`http` is streamable HTTP."),
    ] = "stdio",
    host: Annotated[str, Option("--host", metavar="ADDRESS", help="Where `http` listens.")] = "127.0.0.1",
    port: Annotated[
        int, Option("--port", min=0, max=65535, metavar="N", help="The port for `http`; 0 picks a free one.")
    ] = 8765,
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
