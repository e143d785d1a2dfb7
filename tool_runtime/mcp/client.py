"""The connection to an attached MCP server, with deadlines, and a fresh start when the server dies."""

import asyncio
import base64
import json
import logging
import os
import re
import tempfile
from collections.abc import Generator
from contextlib import suppress
from typing import IO, Any, TextIO, cast

import anyio
import httpx2
from mcp import Client, SessionNotFoundError, StdioServerParameters, stdio_client, types
from mcp.shared.exceptions import MCPError

from vakra_engine.data.helpers.deadline import Deadline, time_limit
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError, first_error
from vakra_engine.data.helpers.text import is_too_deep, printable
from vakra_engine.tool_runtime.protocol import Reply, Tool, refusal

MAX_TOOLS = 100_000
MAX_REPLY_CHARACTERS = 128_000_000
_MAX_FAILED_RESTARTS = 3
_MAX_NEW_SESSIONS = 3  # for one call
_TEXT_TYPE = re.compile(r"text/|application/(.+\+)?(json|xml)\b", re.IGNORECASE)
_HEADER = re.compile(r"([-!#$%&'*+.^_`|~0-9A-Za-z]+)\s*:\s*([ -~]+)")

_log = logging.getLogger(__name__)


class _Headers(httpx2.Auth):
    """Adds a domain's headers from the environment to each request. They go to no other domain's server."""

    def __init__(self, domain: str) -> None:
        self.last_status = 0
        self._headers = {}
        variable = _headers_variable(domain)
        for number, line in enumerate(os.environ.get(variable, "").splitlines(), 1):
            if header := _HEADER.fullmatch(line.strip()):
                self._headers[header[1]] = header[2]
            elif line.strip():  # it may hold a token, so it is not quoted
                raise VakraError(
                    f"Line {number} of {variable} is not an HTTP header.",
                    "Write one `Name: value` on each line, in ASCII.",
                )

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        request.headers.update(self._headers)
        self.last_status = (yield request).status_code


def _headers_variable(domain: str) -> str:
    return f"VAKRA_MCP_HEADERS_{re.sub(r'[^0-9A-Z]', '_', domain.upper())}"


class _McpConnection:
    """One connection to the server, held open by a task: the SDK's contexts must end where they began."""

    def __init__(self, domain: str, target: str | list[str], deadline_s: float) -> None:
        self.client: Client | None = None
        self.tools: tuple[Tool, ...] = ()
        self.expired = False  # the server has forgotten its session
        self.headers = _Headers(domain) if isinstance(target, str) else None
        self._problem = "it was stopped"
        self._last_output = ""
        self._opened_or_failed = asyncio.Event()
        self._scope = anyio.CancelScope()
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
                with self._scope, Deadline(deadline_s) as starting:
                    async with _client(domain, target, self.headers, errors) as client:
                        self.tools = await _list_tools(client)
                        starting.pause()
                        self.client = client
                        self._opened_or_failed.set()
                        await self._stop.wait()
                if not self._stop.is_set():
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
            if connection.headers and (status := connection.headers.last_status) in (401, 403):
                raise VakraError(
                    f"The MCP server attached to {self._domain!r} refused the connection: HTTP {status}.",
                    f"Set {_headers_variable(self._domain)} to the header that it needs, "
                    "such as 'Authorization: Bearer TOKEN'.",
                )
            raise VakraError(
                f"The MCP server attached to {self._domain!r} did not start: {connection.problem}",
                "Check the command or URL given to --attach.",
            )
        return connection.tools

    async def call(self, name: str, arguments: dict[str, Any]) -> Reply:
        for _ in range(_MAX_NEW_SESSIONS + 1):
            if reply := await self._call_once(name, arguments):
                return reply
        raise VakraError(
            f"The MCP server attached to {self._domain!r} forgets each session as soon as it is opened.",
            "If it runs as several processes, send all of a session's requests to the same one.",
        )

    async def _call_once(self, name: str, arguments: dict[str, Any]) -> Reply | None:
        """The reply, or None if the session had expired and the call is to be made in a new one."""
        connection = await self._connect()
        if connection.client is None:
            return refusal("The tool server is down, and could not be started again.")
        try:
            with time_limit(self._call_deadline_s):
                result = await connection.client.call_tool(name, arguments)
        except TimeoutError:
            text = f"The tool server gave no reply within {self._call_deadline_s:g} s."
            return Reply(text, is_error=True, failed=True, over_budget=True)
        except SessionNotFoundError:
            connection.expired = True
        except Exception as error:  # whatever the server does wrong is this call's failure, not the run's
            closed = isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED
            if not closed and not connection.expired:
                return refusal(f"Error: {_describe(error)}")
        else:
            return _reply(name, result)
        if connection.expired:
            connection.end()
            return None
        if connection.client is not None:
            _log.warning(
                "The MCP server attached to %r died in a call. The next call restarts it.", self._domain
            )
            connection.end()
        return refusal("The tool server closed the connection before it replied.")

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


def _client(domain: str, target: str | list[str], headers: _Headers | None, errors: IO[bytes]) -> Client:
    if isinstance(target, str):
        return Client(target, auth=headers, validate_tool_results=False, keep_open_on_network_error=True)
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


def _reply(name: str, result: types.CallToolResult) -> Reply:
    parts = [_text_of(item) for item in result.content]
    structured = result.structured_content
    # A server should repeat its structured content as text, but need not.
    if structured is not None and not any(part and part.strip() for part in parts):
        text = json.dumps(structured, indent=2, ensure_ascii=False)
    else:
        pairs = zip(parts, result.content, strict=True)
        text = "\n".join(_placeholder(item) if part is None else part for part, item in pairs)
    if len(text) > MAX_REPLY_CHARACTERS:
        raise TaskTooLarge(f"The result of {name} is over the limit of {MAX_REPLY_CHARACTERS:,} characters.")
    if result.is_error:
        return refusal(text)
    if not result.content and structured is None:
        return Reply(text)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return Reply(text, value=text)
    return Reply(text, value=text if is_too_deep(value) else value)


def _text_of(item: types.ContentBlock) -> str | None:
    """The text of a content block or of the resource embedded in it, if it has any."""
    content = item.resource if isinstance(item, types.EmbeddedResource) else item
    if isinstance(content, types.TextContent | types.TextResourceContents):
        return content.text
    if isinstance(content, types.BlobResourceContents) and _TEXT_TYPE.match(content.mime_type or ""):
        with suppress(ValueError):
            return base64.b64decode(content.blob).decode()
    return None


def _placeholder(item: types.ContentBlock) -> str:
    """What the model is shown for a link, an image or other binary content."""
    content = item.resource if isinstance(item, types.EmbeddedResource) else item
    uri = getattr(content, "uri", None)
    return f"[{item.type} {uri}]" if uri else f"[{item.type}]"


def _describe(error: BaseException) -> str:
    error = first_error(error)
    return printable(str(error).rstrip(".")[:500]) or type(error).__name__


def _tail(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 2000))
    lines = errors.read().decode(errors="replace").strip().splitlines()
    return "\n".join(f"  {printable(line)}" for line in lines[-6:])
