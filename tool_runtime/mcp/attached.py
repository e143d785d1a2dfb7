"""Uses an outside MCP server as a domain's tools."""

import asyncio
import os
import shlex
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import safe_name
from vakra_engine.data.records import StartingTable
from vakra_engine.tool_runtime.protocol import Reply, Tool, ToolSource
from vakra_engine.tool_runtime.toolbox import ToolsUnavailable

if TYPE_CHECKING:
    from vakra_engine.tool_runtime.mcp.client import McpClient

START_DEADLINE_S = 60.0
CALL_DEADLINE_S = 30.0
_USAGE = "Write --attach DOMAIN=COMMAND or --attach DOMAIN=URL."

_T = TypeVar("_T")


def attach_servers(specifications: Iterable[str] | None) -> dict[str, ToolSource]:
    """A source for each `DOMAIN=COMMAND` or `DOMAIN=URL`. No server starts until its domain is used."""
    sources: dict[str, ToolSource] = {}
    for specification in specifications or ():
        domain, equals, target = (part.strip() for part in specification.partition("="))
        # The target may hold a token, so errors never quote it.
        if not (domain and equals and target) or any(character in domain for character in " :/"):
            raise VakraError("An --attach value lacks its domain or its server.", _USAGE)
        if safe_name(domain, "domain") in sources:
            raise VakraError(f"Domain {domain!r} is attached twice.", "Give each domain one server.")
        sources[domain] = AttachedServer(domain, _parse_target(domain, target))
    return sources


def _parse_target(domain: str, target: str) -> str | list[str]:
    if target.lower().startswith(("http://", "https://")):
        return target
    try:
        words = shlex.split(target.replace("\\", "\\\\") if os.name == "nt" else target)
    except ValueError as error:
        raise VakraError(f"The command attached to {domain!r} cannot be split: {error}.", _USAGE) from None
    return [os.path.expanduser(word) for word in words]  # noqa: PTH111 (most words are not paths)


class AttachedServer:
    """Calls an attached server's tools. It is its own session: a domain's tasks share it, as upstream's do.

    The connection lives on a loop of its own, so that it serves blocking callers and any other loop.
    """

    def __init__(
        self,
        domain: str,
        target: str | list[str],
        *,
        start_deadline_s: float = START_DEADLINE_S,
        call_deadline_s: float = CALL_DEADLINE_S,
    ) -> None:
        self.tools: tuple[Tool, ...] = ()
        self._domain = domain
        self._target = target
        self._deadlines_s = (start_deadline_s, call_deadline_s)
        self._lock = threading.Lock()
        self._running: tuple[McpClient, asyncio.AbstractEventLoop] | None = None
        self._started: Future[tuple[Tool, ...]] | None = None

    def session(self, domain: str, start: StartingTable | None = None) -> "AttachedServer":
        if start is not None:
            raise ToolsUnavailable(
                f"Capability 1 needs a session for each task, and the server on {domain!r} has only one.",
                "Run capability 1 without --attach.",
            )
        with self._lock:
            if self._started is None:
                from vakra_engine.tool_runtime.mcp.client import McpClient

                loop = asyncio.new_event_loop()
                threading.Thread(target=_run_loop, args=(loop,), name=f"mcp-{domain}", daemon=True).start()
                self._running = (McpClient(self._domain, self._target, *self._deadlines_s), loop)
                self._started = self._submit(McpClient.list_tools)
            started = self._started
        self.tools = started.result()  # a failure to start is kept, so no later task waits for it again
        return self

    def is_loaded(self, domain: str, start: StartingTable | None = None) -> bool:
        return self._started is not None and self._started.done()

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        return self._submit(lambda client: client.call(name, dict(arguments))).result()

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        return await asyncio.wrap_future(self._submit(lambda client: client.call(name, dict(arguments))))

    def close(self) -> None:
        with self._lock:
            if self._running is not None:
                self._submit(lambda client: client.close()).result()
                _, loop = self._running
                loop.call_soon_threadsafe(loop.stop)
                self._running = self._started = None

    def _submit(self, work: "Callable[[McpClient], Coroutine[Any, Any, _T]]") -> Future[_T]:
        if self._running is None:
            raise VakraError(
                f"The server attached to {self._domain!r} has been closed.", "Open a new session."
            )
        client, loop = self._running
        return asyncio.run_coroutine_threadsafe(work(client), loop)


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
