"""The option that attaches an MCP server, shared by the commands that open tools."""

from typing import Annotated

import typer

Attach = Annotated[
    list[str] | None,
    typer.Option(
        "--attach",
        metavar="DOMAIN=COMMAND|URL",
        help="Use an MCP server as that domain's tools: a command for stdio, or an HTTP URL. Repeatable.",
        show_default=False,
    ),
]
