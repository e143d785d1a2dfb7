"""The HTTP client against a server that sends exact bytes."""

import asyncio
import random
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest

from tests.support.model_server import ModelServer
from vakra_engine.models.backends.base import MAX_REPLY_BYTES, Response
from vakra_engine.models.backends.http import LONG_REPLIES_AT_ONCE, USUAL_REPLY_BYTES, HttpClient
from vakra_engine.models.failures import Interrupted, Oversized, Unreachable

pytestmark = pytest.mark.anyio

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3;note\r\nllo\r\n"
LONG = b"x" * (5 * USUAL_REPLY_BYTES)


@asynccontextmanager
async def serving(answer, address="127.0.0.1:{}"):
    """Start a server that gives each request to `answer`. Yields a way to ask it, and what it received."""
    connections, handlers = [], []

    async def handle(reader, writer):
        connections.append(requests := [])
        handlers.append(asyncio.current_task())
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while not writer.is_closing():
                    head = (await reader.readuntil(b"\r\n\r\n")).decode()
                    length = int(head.partition("Content-Length: ")[2].partition("\r")[0] or 0)
                    requests.append((head, await reader.readexactly(length)))
                    await answer(reader, writer)
        finally:
            writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1") as server:
        url = "http://" + address.format(server.sockets[0].getsockname()[1])
        client = HttpClient({"Authorization": "Bearer k"})
        try:
            yield partial(client.request, url), connections
        finally:
            await client.close()
            for handler in handlers:
                handler.cancel()
            await asyncio.gather(*handlers)


def sending(data, *, close=False):
    """Answer with `data`, in pieces that end at random places."""
    generator = random.Random(3)

    async def answer(_reader, writer):
        cuts = sorted(generator.choices(range(len(data) + 1), k=4))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            writer.write(data[start:end])
            await asyncio.sleep(0.001)
        if close:
            writer.close()

    return answer


@pytest.mark.parametrize(
    ("data", "close", "expected"),
    [
        (HELLO, False, Response(200, b"hello")),
        (CHUNKED + b"0\r\n\r\n", False, Response(200, b"hello")),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + HELLO, False, Response(200, b"hello")),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", True, Response(200, b"hello")),
        (OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", True, Response(200, b"hello")),
        (b"HTTP/1.1 204 No Content\r\n\r\n", False, Response(204, b"")),
        (b"HTTP/1.1 429 Slow\r\nRETRY-AFTER: 3\r\nContent-Length: 0\r\n\r\n", False, Response(429, b"", 3)),
        (b"HTTP/1.1 307 Go\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n", False, Response(307, b"")),
        (OK + b"Content-Length: %d\r\n\r\n" % len(LONG) + LONG, False, Response(200, LONG)),
        (OK + b"\r\n" + LONG, True, Response(200, LONG)),
    ],
    ids=range(10),
)
async def test_every_way_to_frame_a_reply_reads_alike(data, close, expected):
    async with serving(sending(data, close=close)) as (request, connections):
        assert [await request("/chat", [[b"{", b"}"]]) for _ in range(3)] == [expected] * 3
    assert len(connections) == (3 if close else 1)


@pytest.mark.parametrize("data", [b"", OK, HELLO[:-1], CHUNKED, b"SSH-2.0-OpenSSH\r\n\r\n"])
async def test_part_of_a_reply_is_never_taken_for_all_of_it(data):
    async with serving(sending(data, close=True)) as (request, _):
        with pytest.raises(Interrupted):
            await request("/chat", [[b"{}"]])


@pytest.mark.parametrize(("user", "authorization"), [("", "Bearer k"), ("me:pw@", "Basic bWU6cHc=")])
async def test_the_request_keeps_the_address_s_path_and_query(user, authorization):
    async with serving(sending(HELLO), user + "localhost:{}/é/v1/?version=2") as (request, connections):
        await request("/models", None)
        await request("/chat", [[b"["], [b"1", b"]"]])
    [[(got, nothing), (posted, body)]] = connections
    assert got.startswith("GET /%C3%A9/v1/models?version=2 HTTP/1.1\r\n") and (nothing, body) == (b"", b"[1]")
    assert posted.startswith("POST /%C3%A9/v1/chat?version=2 ") and "pw" not in posted
    assert all(each in posted for each in ("Host: localhost:", "application/json"))
    assert f"Authorization: {authorization}" in posted


async def test_a_connection_that_the_server_closed_while_idle_is_not_used():
    gone = asyncio.Event()

    async def answer(reader, writer):
        writer.write(HELLO)
        writer.write_eof()
        await reader.read()
        gone.set()

    async with serving(answer) as (request, connections):
        for _ in range(2):
            assert await request("/chat", [[b"{}"]]) == Response(200, b"hello")
            await gone.wait()
    assert len(connections) == 2


async def test_a_cancelled_request_disconnects_so_that_the_server_stops_working():
    asked, gone = asyncio.Event(), asyncio.Event()

    async def answer(reader, _writer):
        asked.set()
        await reader.read()
        gone.set()

    async with serving(answer) as (request, _), asyncio.timeout(120):
        task = asyncio.create_task(request("/chat", [[b"{}"]]))
        await asked.wait()
        task.cancel()
        await gone.wait()


async def test_endless_replies_are_cut_off_also_when_they_wait_their_turn():
    async def answer(_reader, writer):
        writer.write(OK + b"\r\n")
        for _ in range(4 * MAX_REPLY_BYTES // len(LONG)):
            writer.write(LONG)
            await writer.drain()

    async with serving(answer) as (request, _):
        requests = (request("/chat", [[b"{}"]]) for _ in range(LONG_REPLIES_AT_ONCE + 2))
        assert set(map(type, await asyncio.gather(*requests, return_exceptions=True))) == {Oversized}


async def test_a_server_that_has_gone_is_unreachable():
    with ModelServer() as server:
        client = HttpClient({})
    with pytest.raises(Unreachable, match="connection refused"):
        await client.request(server.url, "/chat")
    await client.close()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_proxy_is_never_used_for_this_machine(monkeypatch, host):
    with ModelServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with serving(sending(HELLO), host + ":{}") as (request, _):
            assert await request("/api/chat", [[b"{}"]]) == Response(200, b"hello")
    assert not proxy.received
