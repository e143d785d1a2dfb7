"""Serves each running command its own episode on loopback: the tools over MCP, and the model's replies."""

import asyncio
import contextvars
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
import uvicorn
from anyio.abc import TaskGroup
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from vakra_engine.agents.command import chat
from vakra_engine.agents.protocol import Episode
from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.models import ModelFailure, ModelReply
from vakra_engine.models.protocol import wire
from vakra_engine.tool_runtime.mcp.server import listing
from vakra_engine.tool_runtime.mcp.transports import listen, local_pages_only

T = TypeVar("T")

MAX_REQUEST_BYTES = 32 * 2**20
_HOST = "127.0.0.1"
_KEEP_ALIVE_S = 86_400  # a connection ends with its command, and one closed sooner could lose a request
_OVER = "There is no task at this address, or it is over."
_Context = ServerRequestContext[Any, Any]


class _EpisodeOver(Exception):
    pass


class _ServedEpisode:
    """Does a command's requests in its episode's own task group.

    The episode's end then cancels them, and a client that goes away does not: a call that was cut short
    could use up a handle without being recorded.
    """

    def __init__(self, episode: Episode, notes: list[str], group: TaskGroup) -> None:
        self.episode = episode
        self.notes = notes
        self._group = group
        self._context = contextvars.copy_context()  # which holds the task's place on its model's server

    async def do(self, work: Callable[[], Awaitable[T]]) -> T:
        results: list[T] = []
        ended = anyio.Event()

        async def run() -> None:
            try:
                results.append(await work())
            finally:
                ended.set()

        self._context.run(self._group.start_soon, run)
        await ended.wait()
        if not results:
            raise _EpisodeOver
        return results[0]


class EpisodeServer:
    """Gives each episode an address that cannot be guessed.

    The address holds the state, not an MCP session, so a client keeps its handles when it connects again.
    """

    def __init__(self, port: int, model_name: str | None) -> None:
        self._port = port
        self._model_name = model_name
        self._episodes: dict[str, _ServedEpisode] = {}
        self.mcp: Server[Any] = Server(
            "vakra-engine",
            version=version("vakra-engine"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda _name: None,  # no argument travels in a header
        )
        self._app = self.mcp.streamable_http_app(
            streamable_http_path="/{token}/mcp",
            json_response=True,
            stateless_http=True,
            transport_security=local_pages_only(_HOST),
            custom_starlette_routes=[Route("/{token}/v1/{path:path}", self._chat, methods=["GET", "POST"])],
        )

    @asynccontextmanager
    async def serving(self, episode: Episode, notes: list[str]) -> AsyncIterator[str]:
        """Serve an episode within the block, under the address that is given to it."""
        token = secrets.token_hex(16)
        async with task_group() as group:
            self._episodes[token] = _ServedEpisode(episode, notes, group)
            try:
                yield f"http://{_HOST}:{self._port}/{token}"
            finally:
                del self._episodes[token]
                group.cancel_scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a request once it has all come. The SDK logs a traceback for one whose sender was killed."""
        body = bytearray()
        try:
            async for chunk in Request(scope, receive).stream():
                body += chunk
                if len(body) > MAX_REQUEST_BYTES:
                    too_large = chat.refusal(f"A request may have {MAX_REQUEST_BYTES:,} bytes.", 413)
                    return await too_large(scope, receive, send)
        except ClientDisconnect:
            return None
        whole: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def receive_whole() -> Message:
            return whole.pop() if whole else await receive()

        return await self._app(scope, receive_whole, send)

    def _served(self, context: _Context) -> _ServedEpisode:
        assert context.request is not None
        if served := self._episodes.get(context.request.path_params["token"]):
            return served
        raise MCPError(types.INVALID_REQUEST, _OVER)

    async def _list_tools(self, context: _Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listing(self._served(context).episode.tools))

    async def _call_tool(self, context: _Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        served = self._served(context)
        try:
            step = await served.do(lambda: served.episode.call(call.name, call.arguments or {}))
        except _EpisodeOver:
            raise MCPError(types.INVALID_REQUEST, _OVER) from None
        text = step.response.encode(errors="replace").decode()  # half a surrogate pair cannot be sent
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=step.failed)

    async def _chat(self, request: Request) -> Response:
        body = await request.body()
        if (served := self._episodes.get(request.path_params["token"])) is None or not self._model_name:
            return chat.refusal(_OVER, 404)
        if (request.method, request.path_params["path"]) != ("POST", "chat/completions"):
            return chat.refusal("Only chat/completions is served. Set the client to use that API.", 404)
        try:
            asked = wire.mapping(wire.decode(body))
        except ValueError as error:
            return chat.refusal(f"The request is not JSON: {error}")
        if unused := chat.unused_fields(asked):
            note = f"The model has the run's settings, so these were not passed on: {', '.join(unused[:20])}."
            served.notes += [] if note in served.notes else [note]

        async def ask() -> ModelReply | Exception:
            try:
                return await served.episode.ask(asked.get("messages", ()), asked.get("tools") or ())
            except (ModelFailure, TypeError, ValueError) as error:
                return error

        try:
            reply = await served.do(ask)
        except _EpisodeOver:
            return chat.refusal(_OVER, 404)
        if isinstance(reply, Exception):
            return chat.refusal(reply)
        return chat.completion(reply, self._model_name, stream=bool(asked.get("stream")))


class _EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the run."""
        yield


@asynccontextmanager
async def open_episode_server(model_name: str | None) -> AsyncIterator[EpisodeServer]:
    with listen(_HOST, 0) as listener:
        server = EpisodeServer(listener.getsockname()[1], model_name)
        http = _EmbeddedServer(
            uvicorn.Config(
                server,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="error",
                access_log=False,
                timeout_keep_alive=_KEEP_ALIVE_S,
            )
        )

        async def serve() -> None:
            async with server.mcp.session_manager.run():
                await http.serve([listener])

        # Not in a task group: uvicorn closes its sockets only if it is asked to stop, not if it is cancelled.
        serving = asyncio.create_task(serve())
        try:
            yield server
        finally:
            http.should_exit = http.force_exit = True
            with anyio.CancelScope(shield=True):
                await serving
