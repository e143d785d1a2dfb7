"""The connection to an attached MCP server, with deadlines, and a fresh start when the server dies."""

import asyncio
import json
import logging
import os
import tempfile
from typing import IO, Any, TextIO, cast

import anyio
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.shared.exceptions import MCPError

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import is_too_deep, printable
from vakra_engine.tool_runtime.protocol import Reply, Tool

MAX_TOOLS = 100_000
MAX_REPLY_CHARACTERS = 128_000_000
_MAX_FAILED_RESTARTS = 3

_log = logging.getLogger(__name__)


class _McpConnection:
    """One connection to the server, held open by a task: the SDK's contexts must end where they began."""

    def __init__(self, domain: str, target: str | list[str], deadline_s: float) -> None:
        self.client: Client | None = None
        self.tools: tuple[Tool, ...] = ()
        self._problem = "it was stopped"
        self._last_output = ""
        self._opened_or_failed = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + deadline_s)
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._run(domain, target, deadline_s))

    async def opened(self) -> Client | None:
        await self._opened_or_failed.wait()
        return self.client

    async def close(self) -> None:
        self.end()
        await asyncio.shield(self._task)

    def end(self) -> None:
        if self.client is None:
            self._scope.cancel()
        self.client = None
        self._stop.set()

    @property
    def problem(self) -> str:
        output = f" Its last output was:\n{self._last_output}\n" if self._last_output else ""
        return f"{self._problem}.{output}"

    async def _run(self, domain: str, target: str | list[str], deadline_s: float) -> None:
        # A server's own logging would break up the progress display, so it is kept for a failure.
        with tempfile.TemporaryFile() as errors:
            try:
                with self._scope:
                    async with _client(domain, target, errors) as client:
                        self.tools = await _list_tools(client)
                        self._scope.deadline = float("inf")
                        self.client = client
                        self._opened_or_failed.set()
                        await self._stop.wait()
                if self._scope.cancelled_caught and not self._stop.is_set():
                    self._problem = f"it did not list its tools within {deadline_s:g} s"
            except Exception as error:
                self._problem = _describe(error)
            finally:
                self.client = None
                self._last_output = _tail(errors)
                self._opened_or_failed.set()


class McpClient:
    """Lists and calls a server's tools, reconnecting when it must. Every method runs on one event loop."""

    def __init__(self, domain: str, target: str | list[str], start_deadline_s: float, call_deadline_s: float):
        self._domain = domain
        self._target = target
        self._start_deadline_s = start_deadline_s
        self._call_deadline_s = call_deadline_s
        self._connection: _McpConnection | None = None
        self._opening = asyncio.Lock()
        self._failed_starts = 0

    async def list_tools(self) -> tuple[Tool, ...]:
        connection = await self._connect()
        if connection.client is None:
            raise VakraError(
                f"The MCP server attached to {self._domain!r} did not start: {connection.problem}",
                "Check the command or URL given to --attach.",
            )
        return connection.tools

    async def call(self, name: str, arguments: dict[str, Any]) -> Reply:
        connection = await self._connect()
        if connection.client is None:
            return _failure("The tool server is down, and could not be started again.")
        try:
            with anyio.fail_after(self._call_deadline_s):
                return _reply(await connection.client.call_tool(name, arguments))
        except TimeoutError:
            return _failure(f"The tool server gave no reply within {self._call_deadline_s:g} s.")
        except Exception as error:  # whatever the server does wrong is this call's failure, not the run's
            if not isinstance(error, MCPError) or error.code != types.CONNECTION_CLOSED:
                return _failure(f"Error: {_describe(error)}")
        if connection.client is not None:
            _log.warning(
                "The MCP server attached to %r died in a call. The next call restarts it.", self._domain
            )
            connection.end()
        return _failure("The tool server closed the connection before it replied.")

    async def close(self) -> None:
        self._failed_starts = _MAX_FAILED_RESTARTS
        if self._connection is not None:
            await self._connection.close()

    async def _connect(self) -> _McpConnection:
        async with self._opening:
            old = self._connection
            if old is not None and (await old.opened() or self._failed_starts >= _MAX_FAILED_RESTARTS):
                return old
            if old is not None:
                await old.close()
            new = self._connection = _McpConnection(self._domain, self._target, self._start_deadline_s)
            self._failed_starts = 0 if await new.opened() else self._failed_starts + 1
            return new


def _client(domain: str, target: str | list[str], errors: IO[bytes]) -> Client:
    if isinstance(target, str):
        return Client(target, validate_tool_results=False, keep_open_on_network_error=True)
    environment = {**os.environ, "MCP_DOMAIN": domain}
    server = StdioServerParameters(command=target[0], args=target[1:], env=environment)
    return Client(stdio_client(server, errlog=cast(TextIO, errors)), validate_tool_results=False)


async def _list_tools(client: Client) -> tuple[Tool, ...]:
    tools: list[Tool] = []
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += (
            Tool(tool.name, tool.description or "", tool.input_schema, "external") for tool in page.tools
        )
        if len(tools) > MAX_TOOLS:
            raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
        if (cursor := page.next_cursor) is None:
            return tuple(tools)


def _reply(result: types.CallToolResult) -> Reply:
    text = "\n".join(
        item.text if isinstance(item, types.TextContent) else f"[{item.type}]" for item in result.content
    )
    if len(text) > MAX_REPLY_CHARACTERS:
        return _failure(f"The result is over the limit of {MAX_REPLY_CHARACTERS:,} characters.")
    if result.is_error:
        return _failure(text)
    if not result.content:
        return Reply(text, value=result.structured_content)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return Reply(text, value=text)
    return Reply(text, value=text if is_too_deep(value) else value)


def _failure(text: str) -> Reply:
    return Reply(text, is_error=True, failed=True)


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return printable(str(error).rstrip(".")[:500]) or type(error).__name__


def _tail(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 2000))
    lines = errors.read().decode(errors="replace").strip().splitlines()
    return "\n".join(f"  {printable(line)}" for line in lines[-6:])
