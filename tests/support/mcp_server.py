"""A small MCP server on the official SDK, whose tools misbehave on request."""

import os
import sys

import anyio
from mcp.server import MCPServer

server = MCPServer("moods")


@server.tool()
def add(a: int, b: int) -> dict:
    """Adds two numbers."""
    return {"sum": a + b}


@server.tool()
def whoami() -> str:
    return f"{os.environ.get('MCP_DOMAIN')} {os.getpid()}"


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
def die() -> str:
    os._exit(3)


if __name__ == "__main__":
    print("A banner that nobody asked for", file=sys.stderr)
    server.run()
