"""Both transports against the same bytes. aiohttp is the reference for the loopback one."""

import asyncio
import random
from contextlib import asynccontextmanager, suppress

import pytest

from tests.support.model_server import ModelServer
from vakra_engine.models.backends.base import MAX_REPLY_BYTES
from vakra_engine.models.backends.loopback import LoopbackTransport
from vakra_engine.models.backends.remote import RemoteTransport
from vakra_engine.models.backends.transport import LONG_REPLIES_AT_ONCE, USUAL_REPLY_BYTES
from vakra_engine.models.failures import Interrupted, Oversized, Unreachable
from vakra_engine.models.records import Response

pytestmark = pytest.mark.anyio

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3;note\r\nllo\r\n"
LONG = b"x" * (5 * USUAL_REPLY_BYTES)


@pytest.fixture(params=[LoopbackTransport, RemoteTransport])
def serving(request):
    """A transport to a server that gives each request to `answer`, and the requests of each connection."""

    @asynccontextmanager
    async def serve(answer, address="127.0.0.1:{}"):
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
            transport = request.param(url, {"Authorization": "Bearer k"})
            try:
                yield transport, connections
            finally:
                await transport.close()
                for handler in handlers:
                    handler.cancel()
                await asyncio.gather(*handlers)

    return serve


def sending(data, *, close=False):
    """In pieces that end at random places."""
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
async def test_every_way_to_frame_a_reply_reads_alike(serving, data, close, expected):
    async with serving(sending(data, close=close)) as (transport, connections):
        assert [await transport.request("/chat", [[b"{", b"}"]]) for _ in range(3)] == [expected] * 3
    assert len(connections) == (3 if close else 1)


@pytest.mark.parametrize("data", [b"", OK, HELLO[:-1], CHUNKED, b"SSH-2.0-OpenSSH\r\n\r\n"])
async def test_part_of_a_reply_is_never_taken_for_all_of_it(serving, data):
    async with serving(sending(data, close=True)) as (transport, _):
        with pytest.raises(Interrupted):
            await transport.request("/chat", [[b"{}"]])


async def test_the_request_keeps_the_address_s_path_and_query(serving):
    async with serving(sending(HELLO), "me:pw@localhost:{}/é/v1/?version=2") as (transport, connections):
        await transport.request("/models", None)
        await transport.request("/chat", [[b"["], [b"1", b"]"]])
    [[(got, nothing), (posted, body)]] = connections
    assert got.startswith("GET /%C3%A9/v1/models?version=2 HTTP/1.1\r\n") and (nothing, body) == (b"", b"[1]")
    assert posted.startswith("POST /%C3%A9/v1/chat?version=2 ") and "pw" not in posted
    assert all(each in posted for each in ("Host: localhost:", "Authorization: Bearer k", "application/json"))


async def test_a_connection_that_the_server_closed_while_idle_is_not_used(serving):
    gone = asyncio.Event()

    async def answer(reader, writer):
        writer.write(HELLO)
        writer.write_eof()
        await reader.read()
        gone.set()

    async with serving(answer) as (transport, connections):
        for _ in range(2):
            assert await transport.request("/chat", [[b"{}"]]) == Response(200, b"hello")
            await gone.wait()
    assert len(connections) == 2


async def test_a_cancelled_request_hangs_up_so_that_the_server_stops_working(serving):
    asked, gone = asyncio.Event(), asyncio.Event()

    async def answer(reader, _writer):
        asked.set()
        await reader.read()
        gone.set()

    async with serving(answer) as (transport, _), asyncio.timeout(120):
        task = asyncio.create_task(transport.request("/chat", [[b"{}"]]))
        await asked.wait()
        task.cancel()
        await gone.wait()


async def test_endless_replies_are_cut_off_also_when_they_wait_their_turn(serving):
    async def answer(_reader, writer):
        writer.write(OK + b"\r\n")
        for _ in range(4 * MAX_REPLY_BYTES // len(LONG)):
            writer.write(LONG)
            await writer.drain()

    async with serving(answer) as (transport, _):
        requests = (transport.request("/chat", [[b"{}"]]) for _ in range(LONG_REPLIES_AT_ONCE + 2))
        assert set(map(type, await asyncio.gather(*requests, return_exceptions=True))) == {Oversized}


@pytest.mark.parametrize("kind", [LoopbackTransport, RemoteTransport])
async def test_a_server_that_has_gone_is_unreachable(kind):
    with ModelServer() as server:
        transport = kind(server.url, {})
    with pytest.raises(Unreachable, match="connection refused"):
        await transport.request("/chat", None)
    await transport.close()
