"""Plain HTTP to a server on this machine, where the engine takes its CPU from the model.

There is no TLS, name, proxy or compression to deal with, so llhttp on a bare connection is enough. It costs
a fraction of a general client for each request, and nothing to import.
"""

import asyncio
from itertools import chain
from typing import cast
from urllib.parse import quote, urlsplit

import httptools

from vakra_engine.models.backends.base import MAX_REPLY_BYTES, Parts
from vakra_engine.models.backends.transport import (
    CONNECT_TIMEOUT_S,
    LONG_REPLIES_AT_ONCE,
    USUAL_REPLY_BYTES,
    retry_after,
)
from vakra_engine.models.failures import Interrupted, Oversized, Unreachable
from vakra_engine.models.records import Response

_CLOSED = "the server closed it"
_GET = b"GET %b\r\n"
_POST = b"POST %bContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
_KEPT_IN_URLS = "/?:@!$&'()*+,;=%"


class LoopbackTransport:
    def __init__(self, base_url: str, headers: dict[str, str]) -> None:
        self._base = base = urlsplit(base_url)
        self._hosts = ("127.0.0.1", "::1") if base.hostname == "localhost" else (base.hostname or "",)
        headers = {"Host": base.netloc.rpartition("@")[2], "Accept-Encoding": "identity", **headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._heads: dict[str, bytes] = {}
        self._idle: dict[_Connection, None] = {}  # in order: the latest is least likely to be closing
        self._long_replies = asyncio.Semaphore(LONG_REPLIES_AT_ONCE)

    async def request(self, path: str, parts: Parts | None) -> Response:
        connection = self._idle.popitem()[0] if self._idle else await self._connect()
        try:
            if (response := await connection.send(self._heads.get(path) or self._head(path), parts)) is None:
                async with self._long_replies:
                    response = await connection.read_on()
        except BaseException:
            connection.close()  # which also tells the server to stop generating
            raise
        if connection.is_reusable:
            self._idle[connection] = None
        else:
            connection.close()
        return cast(Response, response)

    async def close(self) -> None:
        while self._idle:
            self._idle.popitem()[0].close()
        await asyncio.sleep(0)  # a socket closes in the loop's next pass

    def _head(self, path: str) -> bytes:
        target = self._base.path.rstrip("/") + path + (f"?{self._base.query}" if self._base.query else "")
        self._heads[path] = f"{quote(target, _KEPT_IN_URLS)} HTTP/1.1\r\n{self._headers}".encode()
        return self._heads[path]

    async def _connect(self) -> "_Connection":
        loop, errors = asyncio.get_running_loop(), []
        for host in self._hosts:
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT_S):
                    made = await loop.create_connection(
                        lambda: _Connection(self._idle), host, self._base.port or 80
                    )
                return made[1]
            except ConnectionRefusedError:
                errors.append("connection refused")
            except OSError as error:
                errors.append(str(error) or f"no connection in {CONNECT_TIMEOUT_S} s")
        raise Unreachable(errors[0])


class _Connection(asyncio.Protocol):
    """One exchange at a time. The parser calls the `on_` methods."""

    def __init__(self, idle: dict["_Connection", None]) -> None:
        self._idle = idle
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Response | None] = asyncio.get_running_loop().create_future()
        self._reply.cancel()  # nothing has been asked
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._status = self._received = self._limit = 0
        self._keeps_alive = False

    @property
    def is_reusable(self) -> bool:
        # A server may refuse a request before it has read all of it.
        transport = self._transport
        return self._keeps_alive and not transport.is_closing() and not transport.get_write_buffer_size()

    def send(self, head: bytes, parts: Parts | None) -> "asyncio.Future[Response | None]":
        """The reply, or None for a long one, which stands still until `read_on`."""
        self._status = self._received = 0
        reply = self._expect(USUAL_REPLY_BYTES)
        if reply.done():
            return reply
        if parts is None:
            self._transport.write(_GET % head)
        else:
            body = b"".join(chain.from_iterable(parts))
            self._transport.writelines((_POST % (head, len(body)), body))
        return reply

    def read_on(self) -> "asyncio.Future[Response | None]":
        reply = self._expect(MAX_REPLY_BYTES)
        if not reply.done():
            self._transport.resume_reading()
        return reply

    def close(self) -> None:
        self._idle.pop(self, None)
        self._body.clear()
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._reply.done():
            self.close()  # such as a 408 on an idle connection, which is no answer to the next request
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(Interrupted("the connection broke: the reply is not HTTP"))
            return
        self._received += len(data)
        if self._received > MAX_REPLY_BYTES:
            self._fail(Oversized())
        elif self._received > self._limit and not self._reply.done():
            self._transport.pause_reading()
            self._reply.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        has_length = b"content-length" in self._headers or b"transfer-encoding" in self._headers
        if error is None and not has_length:
            self.on_message_complete()
        self._fail(Interrupted(f"the connection broke: {type(error).__name__ if error else _CLOSED}"))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self._body.append(chunk)

    def on_message_complete(self) -> None:
        status, headers, body = self._status, self._headers, b"".join(self._body)
        self._status, self._headers, self._body = 0, {}, []
        if self._reply.done():
            self._keeps_alive = False
        elif status >= 200:  # a lower one only comes before the reply
            self._keeps_alive = self._parser.should_keep_alive()
            self._reply.set_result(Response(status, body, None if status == 200 else _pause(headers)))

    def _expect(self, limit: int) -> "asyncio.Future[Response | None]":
        self._limit = limit
        self._reply = asyncio.get_running_loop().create_future()
        if self._transport.is_closing():
            self._fail(Interrupted(f"the connection broke: {_CLOSED}"))
        return self._reply

    def _fail(self, error: Exception) -> None:
        if not self._reply.done():
            self._reply.set_exception(error)
        self.close()


def _pause(headers: dict[bytes, bytes]) -> float | None:
    return retry_after({name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()})
