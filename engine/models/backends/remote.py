"""HTTP through aiohttp, for every server that needs TLS, a name looked up or a proxy."""

import asyncio
import urllib.request
from itertools import chain

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from vakra_engine.models.backends.base import MAX_REPLY_BYTES, Parts
from vakra_engine.models.backends.transport import (
    CONNECT_TIMEOUT_S,
    LONG_REPLIES_AT_ONCE,
    USUAL_REPLY_BYTES,
    retry_after,
)
from vakra_engine.models.failures import Interrupted, Oversized, Unreachable
from vakra_engine.models.records import Response
from vakra_engine.models.settings import is_loopback


class RemoteTransport:
    def __init__(self, base_url: str, headers: dict[str, str]) -> None:
        self._base = URL(base_url).with_user(None)
        self._urls: dict[str, URL] = {}
        self._headers = headers
        # Looked up once here; aiohttp's `trust_env` would do it in a thread for every request.
        direct = is_loopback(base_url) or urllib.request.proxy_bypass(self._base.host or "")
        self._proxy = None if direct else urllib.request.getproxies().get(self._base.scheme)
        self._long_replies = asyncio.Semaphore(LONG_REPLIES_AT_ONCE)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT_S),
        )

    async def request(self, path: str, parts: Parts | None) -> Response:
        if path not in self._urls:
            base = self._base
            self._urls[path] = base.with_path(base.path.rstrip("/") + path).with_query(base.query)
        try:
            async with self._session.request(
                "GET" if parts is None else "POST",
                self._urls[path],
                data=None if parts is None else _JoinedLate(parts),
                headers=self._headers,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                body = await self._read(response.content)
                pause = None if response.status == 200 else retry_after(response.headers)
                return Response(response.status, body, pause)
        except aiohttp.ClientConnectorError as error:
            refused = isinstance(error.os_error, ConnectionRefusedError)
            raise Unreachable("connection refused" if refused else str(error.os_error)) from None
        except aiohttp.ConnectionTimeoutError:
            raise Unreachable(f"no connection in {CONNECT_TIMEOUT_S} s") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise Interrupted(f"the connection broke: {type(error).__name__}") from None

    async def close(self) -> None:
        await self._session.close()

    async def _read(self, stream: aiohttp.StreamReader) -> bytes:
        body = bytearray()
        if not await _read_up_to(USUAL_REPLY_BYTES, stream, body):
            async with self._long_replies:
                if not await _read_up_to(MAX_REPLY_BYTES, stream, body):
                    body.clear()  # the error's traceback outlives the request
                    raise Oversized
        return bytes(body)


class _JoinedLate(aiohttp.Payload):
    """A body that exists whole only while it is written, not for as long as the model thinks."""

    _autoclose = True

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, content_type="application/json")
        self._size = sum(map(len, chain.from_iterable(parts)))

    async def write(self, writer: AbstractStreamWriter) -> None:
        await writer.write(b"".join(chain.from_iterable(self._value)))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(chain.from_iterable(self._value)).decode(encoding, errors)


async def _read_up_to(limit: int, stream: aiohttp.StreamReader, body: bytearray) -> bool:
    """Whether the stream ended within the limit."""
    while len(body) <= limit and not stream.at_eof():
        body += await stream.readany()
    return len(body) <= limit
