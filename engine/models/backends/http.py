"""The HTTP client for model servers, on aiohttp."""

import asyncio
import errno
import ipaddress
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
from yarl import URL

from vakra_engine.data.helpers.deadline import loop_clock, time_limit
from vakra_engine.models.backends.base import MAX_REPLY_BYTES, Parts, Response
from vakra_engine.models.credentials import basic_token, restore_credentials
from vakra_engine.models.failures import Interrupted, Oversized, Unreachable

CONNECT_TIMEOUT_S = 30
# Replies past this size are read only a few at a time. Otherwise a server that sends endless replies
# would fill memory with all of them at once.
USUAL_REPLY_BYTES = 128 * 2**10
LONG_REPLIES_AT_ONCE = 16
_LOOK_UP_ATTEMPTS = 8


class HttpClient:
    """Sends requests to any number of servers. Redirects are not followed, so a key goes nowhere else."""

    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers
        self._routes: dict[tuple[str, str], _Route] = {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT_S),
        )

    async def request(
        self, base_url: str, path: str, parts: Parts | None = None, base_path: str | None = None
    ) -> Response:
        """POST `parts`, or GET without them. Raises `Unreachable`, `Interrupted` or `Oversized`.

        `path` follows the path of `base_url`, or `base_path` in its place.
        """
        if (route := self._routes.get((base_url, path))) is None:
            route = self._routes[base_url, path] = _Route(base_url, base_path, path, self._headers)
        began = time.monotonic()
        try:
            async with self._session.request(
                "GET" if parts is None else "POST",
                route.url,
                data=None if parts is None else _LazyBody(parts),
                headers=route.headers,
                proxy=route.proxy,
                allow_redirects=False,
            ) as response:
                body = await _read_body(response.content, route.long_replies)
                pause = None if response.status == 200 else retry_after(response.headers)
                return Response(response.status, body, pause)
        except aiohttp.ClientConnectorError as error:
            # For a name with several addresses, such as localhost, the errors are joined into one message.
            refused = error.errno == errno.ECONNREFUSED or f"[Errno {errno.ECONNREFUSED}]" in str(
                error.os_error
            )
            raise Unreachable("connection refused" if refused else str(error.os_error)) from None
        except aiohttp.ConnectionTimeoutError:
            if loop_clock().stalled_since(began):  # aiohttp counts wall time, so the server may be fine
                raise Interrupted("the process was held up while it connected") from None
            raise Unreachable(f"no connection in {CONNECT_TIMEOUT_S} s") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise Interrupted(f"the connection broke: {type(error).__name__}") from None

    async def look_up(
        self, base_url: str, path: str, parts: Parts | None = None, base_path: str | None = None
    ) -> Response:
        """Send a request that should be answered at once, and retry it if it fails or hangs."""
        for attempt in range(1, _LOOK_UP_ATTEMPTS):
            with suppress(Interrupted, TimeoutError):
                with time_limit(2 * attempt):
                    response = await self.request(base_url, path, parts, base_path)
                if response.status not in (429, 500, 502, 503, 504):
                    return response
            await asyncio.sleep(0.01 * attempt)
        return await self.request(base_url, path, parts, base_path)

    async def close(self) -> None:
        await self._session.close()


class _Route:
    """The URL, headers and proxy for one path on one server, worked out once for all its requests."""

    def __init__(self, base_url: str, base_path: str | None, path: str, headers: dict[str, str]) -> None:
        private_url = restore_credentials(base_url)
        base = URL(private_url).with_user(None)
        self.url = base.with_path((base_path or base.path).rstrip("/") + path).with_query(base.query)
        token = basic_token(private_url)
        self.headers = {**headers, "Authorization": f"Basic {token}"} if token else headers
        # aiohttp's `trust_env` would look the proxy up in a thread for every request.
        direct = _is_loopback(base.host or "") or urllib.request.proxy_bypass(base.host or "")
        self.proxy = None if direct else urllib.request.getproxies().get(base.scheme)
        self.long_replies = asyncio.Semaphore(LONG_REPLIES_AT_ONCE)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _LazyBody(aiohttp.Payload):
    """A request body that is joined as it is sent, so that no copy is held while the model works."""

    _autoclose = True

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, content_type="application/json")
        self._size = sum(map(len, chain.from_iterable(parts)))

    async def write(self, writer: AbstractStreamWriter) -> None:
        await writer.write(b"".join(chain.from_iterable(self._value)))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(chain.from_iterable(self._value)).decode(encoding, errors)


async def _read_body(stream: aiohttp.StreamReader, long_replies: asyncio.Semaphore) -> bytes:
    body = bytearray()

    async def ends_within(limit: int) -> bool:
        while len(body) <= limit and not stream.at_eof():
            body.extend(await stream.readany())
        return len(body) <= limit

    if not await ends_within(USUAL_REPLY_BYTES):
        async with long_replies:
            if not await ends_within(MAX_REPLY_BYTES):
                body.clear()  # the error's traceback would keep it in memory
                raise Oversized
    return bytes(body)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Read how many seconds a server asks us to wait. It may give seconds, milliseconds or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        return max(0.0, seconds) if math.isfinite(seconds) else None
    if (until := _timestamp(headers.get("retry-after", ""))) is None:
        return None
    # Compare with the server's own clock if it sent that, since ours may differ by minutes.
    return max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
