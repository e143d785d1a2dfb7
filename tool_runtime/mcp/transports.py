"""Runs an MCP server over stdio or streamable HTTP."""

import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Callable

import anyio
import uvicorn
from mcp import stdio_server
from mcp.server.transport_security import TransportSecuritySettings

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.tool_runtime.mcp.server import ToolServer

_log = logging.getLogger(__name__)


def serve_stdio(server: ToolServer) -> None:
    """Serves one client over stdin and stdout, until it closes its end."""

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    # The SDK reads stdin on a thread that cannot be cancelled, so Ctrl-C would wait for another line.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    anyio.run(run)


def serve_http(server: ToolServer, host: str, port: int, on_listening: Callable[[str], None]) -> None:
    """Serves HTTP until interrupted. `on_listening` is given the URL, which matters when `port` is 0."""
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        name = f"[{address}]" if ":" in address else address
        if ipaddress.ip_address(address).is_loopback:
            security = local_pages_only(name)
        else:
            _log.warning("Anyone who can reach %s can read this suite's data: there is no login.", name)
            security = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        app = server.streamable_http_app(transport_security=security)
        on_listening(f"http://{name}:{port}/mcp")
        settings = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=2)
        uvicorn.Server(settings).run(sockets=[listener])


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise VakraError(
            f"Cannot listen on {host}:{port}: {cause}.", "Choose another --host or --port."
        ) from None
    # Accepted sockets inherit this. Without it a reply written in two parts waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def local_pages_only(name: str) -> TransportSecuritySettings:
    """Stops a web page from reaching a loopback server by DNS rebinding."""
    hosts = [f"{each}:*" for each in {name, "localhost", "127.0.0.1", "[::1]"}]
    return TransportSecuritySettings(
        allowed_hosts=hosts, allowed_origins=[f"http://{each}" for each in hosts]
    )
