"""Attaches a server of the official SDK, over HTTP on loopback."""

import asyncio
import base64
import json
import socket
import threading
import time
from contextlib import closing

import pytest
import uvicorn
from mcp import types
from starlette.responses import Response

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.tool_runtime.mcp.attached import AttachedServer
from vakra_engine.tool_runtime.mcp.server import ToolServer

ROWS = {"boats": ["Tern", "Skua"]}
VARIABLE = "VAKRA_MCP_HEADERS_MY_PORT"


def embedded(**content):
    kind = types.TextResourceContents if "text" in content else types.BlobResourceContents
    return types.EmbeddedResource(resource=kind(uri="boats://all", **content))


RESULTS = {
    "structured": {"content": [], "structured_content": ROWS},
    "blank": {"content": [types.TextContent(text="")], "structured_content": ROWS},
    "resource": {"content": [embedded(text=json.dumps(ROWS))]},
    "blob": {
        "content": [
            embedded(blob=base64.b64encode(json.dumps(ROWS).encode()).decode(), mime_type="application/json")
        ]
    },
    "binary": {"content": [types.TextContent(text="A chart:"), embedded(blob="AAAA", mime_type="image/png")]},
    "error": {"content": [], "structured_content": {"reason": "no such port"}, "is_error": True},
}


class Results(ToolServer):
    """Being stateful, it keeps clients to protocol versions that have sessions."""

    async def _list_tools(self, context, params):
        return types.ListToolsResult(
            tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in RESULTS]
        )

    async def _call_tool(self, context, request):
        return types.CallToolResult(**RESULTS[request.name])


class Gateway:
    """Asks for a key, and can make the server behind it see a session as one that it does not have."""

    def __init__(self):
        self.app = Results(None, stateful=True).streamable_http_app()
        self.sessions, self.expired = set(), set()
        self.forgets_every_call = False

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if (headers.get(b"authorization"), headers.get(b"x-team")) != (b"Bearer s3cret", b"a: b"):
                return await Response(status_code=401)(scope, receive, send)
            if session := headers.get(b"mcp-session-id"):
                self.sessions.add(session)
                first, receive_rest = [await receive()], receive
                is_call = b"tools/call" in first[0].get("body", b"")
                if session in self.expired or (is_call and self.forgets_every_call):
                    scope["headers"] = list((headers | {b"mcp-session-id": b"0" * 32}).items())

                async def receive():
                    return first.pop() if first else await receive_rest()

        return await self.app(scope, receive, send)


@pytest.fixture(scope="module")
def gateway():
    gateway = Gateway()
    server = uvicorn.Server(
        uvicorn.Config(gateway, log_config=None, timeout_graceful_shutdown=1, interface="asgi3")
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gateway.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        while not server.started and thread.is_alive():
            time.sleep(0.01)
        yield gateway
        server.should_exit = True
        thread.join()


@pytest.fixture
def attached(gateway, monkeypatch):
    monkeypatch.setenv(VARIABLE, "Authorization: Bearer s3cret\r\n\r\n  X-Team:a: b\n")
    with closing(AttachedServer("my-port", gateway.url)) as server:
        yield server


def test_every_kind_of_content_reaches_the_model(attached):
    session = attached.session("my-port")
    for name in ("structured", "blank", "resource", "blob"):
        reply = session.call(name, {})
        assert json.loads(reply.text) == reply.value == ROWS
    assert session.call("binary", {}).text == "A chart:\n[resource boats://all]"
    error = session.call("error", {})
    assert error.failed
    assert "no such port" in error.text


@pytest.mark.anyio
async def test_calls_in_an_expired_session_are_made_again_in_one_new_session(gateway, attached):
    session = attached.session("my-port")
    for _ in range(2):
        gateway.expired |= gateway.sessions
        replies = await asyncio.gather(*(session.acall("resource", {}) for _ in range(8)))
        assert [reply.value for reply in replies] == [ROWS] * 8
        assert len(gateway.sessions - gateway.expired) == 1


def test_a_server_that_keeps_no_session_is_not_the_agents_fault(gateway, attached, monkeypatch):
    monkeypatch.setattr(gateway, "forgets_every_call", True)
    with pytest.raises(VakraError, match="forgets each session"):
        attached.session("my-port").call("resource", {})


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ("", f"HTTP 401.*Set {VARIABLE}"),
        ("Authorization: Bearer old-s3cret", "HTTP 401"),
        ("X-Team: a\nBearer s3cret", f"Line 2 of {VARIABLE} is not an HTTP header"),
        ("Authorization: s3creté", "Line 1"),
    ],
)
def test_says_which_header_is_wanted_without_quoting_any(attached, monkeypatch, caplog, headers, message):
    monkeypatch.setenv("VAKRA_MCP_HEADERS_OTHER", "Authorization: Bearer s3cret\nX-Team: a: b")
    monkeypatch.setenv(VARIABLE, headers)
    with pytest.raises(VakraError, match=message) as raised:
        attached.session("my-port")
    assert "s3cret" not in str(raised.value) + caplog.text
