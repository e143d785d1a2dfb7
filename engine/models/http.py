"""HTTP to model servers, at as little CPU a request as aiohttp allows."""

import asyncio
import math
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from itertools import chain

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from msgspec import Struct
from yarl import URL

from vakra_engine.models.backend import MAX_REPLY_BYTES, Parts
from vakra_engine.models.credentials import basic_token, restore_credentials
from vakra_engine.models.failures import Interrupted, Oversized, Unreachable
from vakra_engine.models.records import Response
from vakra_engine.models.settings import is_loopback

_CONNECT_TIMEOUT_S = 30
_LOOK_UP_ATTEMPTS = 8
_USUAL_REPLY_BYTES = 128 * 2**10
_LONG_REPLIES_AT_ONCE = 16


class _Target(Struct, frozen=True):
    url: URL
    headers: dict[str, str]
    proxy: str | None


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


class HttpClient:
    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers
        self._targets: dict[tuple[str, str], _Target] = {}
        self._long_replies = asyncio.Semaphore(_LONG_REPLIES_AT_ONCE)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT_S),
        )

    async def request(self, base_url: str, path: str, parts: Parts | None = None) -> Response:
        """POST `parts`, or GET without them. A redirect is not followed: keys go to one address only."""
        target = self._targets.get((base_url, path)) or self._target(base_url, path)
        try:
            async with self._session.request(
                "GET" if parts is None else "POST",
                target.url,
                data=None if parts is None else _JoinedLate(parts),
                headers=target.headers,
                proxy=target.proxy,
                allow_redirects=False,
            ) as response:
                body = await self._read(response.content)
                pause = None if response.status == 200 else retry_after(response.headers)
                return Response(response.status, body, pause)
        except aiohttp.ClientConnectorError as error:
            refused = isinstance(error.os_error, ConnectionRefusedError)
            raise Unreachable("connection refused" if refused else str(error.os_error)) from None
        except aiohttp.ConnectionTimeoutError:
            raise Unreachable(f"no connection in {_CONNECT_TIMEOUT_S} s") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise Interrupted(f"the connection broke: {type(error).__name__}") from None

    async def look_up(self, base_url: str, path: str, parts: Parts | None = None) -> Response:
        """A quick question about the server, put again if it fails or hangs."""
        for attempt in range(1, _LOOK_UP_ATTEMPTS):
            with suppress(Interrupted, TimeoutError):
                async with asyncio.timeout(2 * attempt):
                    response = await self.request(base_url, path, parts)
                if response.status not in (429, 500, 502, 503, 504):
                    return response
            await asyncio.sleep(0.01 * attempt)
        return await self.request(base_url, path, parts)

    async def close(self) -> None:
        await self._session.close()

    async def _read(self, stream: aiohttp.StreamReader) -> bytes:
        body = bytearray()
        if not await _read_up_to(_USUAL_REPLY_BYTES, stream, body):
            # A server that answers every request without end would otherwise fill memory with all at once.
            async with self._long_replies:
                if not await _read_up_to(MAX_REPLY_BYTES, stream, body):
                    body.clear()  # the error's traceback outlives the request
                    raise Oversized
        return bytes(body)

    def _target(self, base_url: str, path: str) -> _Target:
        private = restore_credentials(base_url)
        base = URL(private).with_user(None)
        url = base.with_path(base.path.rstrip("/") + path).with_query(base.query)
        token = basic_token(private)
        headers = {**self._headers, "Authorization": f"Basic {token}"} if token else self._headers
        # Looked up once here; aiohttp's `trust_env` would do it in a thread for every request.
        direct = is_loopback(base_url) or urllib.request.proxy_bypass(url.host or "")
        target = _Target(url, headers, None if direct else urllib.request.getproxies().get(url.scheme))
        self._targets[base_url, path] = target
        return target


async def _read_up_to(limit: int, stream: aiohttp.StreamReader, body: bytearray) -> bool:
    """Whether the stream ended within the limit."""
    while len(body) <= limit and not stream.at_eof():
        body += await stream.readany()
    return len(body) <= limit


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a server asks for, in seconds, milliseconds or as a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        return max(0.0, seconds) if math.isfinite(seconds) else None
    if (until := _timestamp(headers.get("retry-after", ""))) is None:
        return None
    # By the server's clock, where it gives it: ours may differ by minutes.
    return max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
