"""Offers tool sessions as an MCP server."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from anyio import to_thread
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.tool_runtime.protocol import Tool, ToolSession

_Context = ServerRequestContext[Any, Any]


class _ClientSession:
    """One client's tool session, opened on first use."""

    def __init__(self, open_session: Callable[[], ToolSession]) -> None:
        self._open_session = open_session
        self._session: ToolSession | None = None
        self.lock = asyncio.Lock()

    async def session(self) -> ToolSession:
        async with self.lock:
            if self._session is None:
                try:
                    self._session = await to_thread.run_sync(self._open_session)
                except VakraError as error:
                    raise MCPError(types.INTERNAL_ERROR, str(error)) from None
            return self._session


class ToolServer(Server[Any]):
    """Gives each client a session of its own. `stateful` says that a session's calls build on each other."""

    def __init__(self, open_session: Callable[[], ToolSession], *, stateful: bool) -> None:
        self._open_session = open_session
        self._stateful = stateful
        self._clients: dict[str | None, _ClientSession] = {}
        self._changes = InMemorySubscriptionBus()
        super().__init__(
            "vakra-engine",
            version=version("vakra-engine"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._changes),
            get_tool_input_schema=lambda _name: None,  # no argument travels in a header
        )
        self.middleware = [self._require_a_session]

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def _require_a_session(self, ctx: _Context, call_next: Any) -> Any:
        """Sends clients back to a protocol version with sessions, which HTTP lacks from 2026-07-28."""
        sessionless = ctx.request is not None and ctx.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS
        if sessionless and self._stateful:
            raise MCPError(
                types.UNSUPPORTED_PROTOCOL_VERSION,
                "These tools keep state between calls, so they need a protocol version with sessions.",
                {"supported": list(HANDSHAKE_PROTOCOL_VERSIONS), "requested": ctx.protocol_version},
            )
        return await call_next(ctx)

    def _client(self, context: _Context) -> _ClientSession:
        """Finds a request's client: the only one over stdio, and by id over HTTP until it disconnects."""
        handshake = context.session.client_params
        request = context.request
        key = request.headers.get("mcp-session-id") if self._stateful and request is not None else None
        if key not in self._clients:
            self._clients[key] = _ClientSession(self._open_session)
            if key is not None and handshake is not None:
                weakref.finalize(handshake, self._clients.pop, key, None)
        return self._clients[key]

    async def _list_tools(
        self, context: _Context, _: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        session = await self._client(context).session()
        return types.ListToolsResult(tools=listing(session.tools))

    async def _call_tool(
        self, context: _Context, request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        client = self._client(context)
        session = await client.session()
        async with client.lock if self._stateful else contextlib.nullcontext():
            before = session.tools
            try:
                reply = await session.acall(request.name, request.arguments or {})
            except VakraError as error:
                raise MCPError(types.INTERNAL_ERROR, str(error)) from None
            changed = session.tools is not before and listing(session.tools) != listing(before)
        if changed:
            await self._announce_change(context)
        return types.CallToolResult(content=[types.TextContent(text=reply.text)], is_error=reply.is_error)

    async def _announce_change(self, context: _Context) -> None:
        if context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            # On the call's own stream, so that it arrives before the result.
            await context.session.send_notification(types.ToolListChangedNotification(), context.request_id)
        else:
            await self._changes.publish(ToolsListChanged())


@lru_cache(maxsize=64)
def listing(tools: tuple[Tool, ...]) -> list[types.Tool]:
    return [
        types.Tool(name=each.name, description=each.description, input_schema=each.input_schema)
        for each in tools
    ]
