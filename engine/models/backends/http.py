"""HTTP to model servers."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from vakra_engine.models.backends.base import Parts
from vakra_engine.models.backends.transport import Transport
from vakra_engine.models.credentials import basic_token, restore_credentials
from vakra_engine.models.failures import Interrupted
from vakra_engine.models.records import Response
from vakra_engine.models.settings import is_loopback

_LOOK_UP_ATTEMPTS = 8


class HttpClient:
    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers
        self._transports: dict[str, Transport] = {}

    def request(self, base_url: str, path: str, parts: Parts | None = None) -> Awaitable[Response]:
        """POST `parts`, or GET without them."""
        if base_url not in self._transports:
            self._transports[base_url] = self._open(base_url)
        return self._transports[base_url].request(path, parts)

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
        for transport in self._transports.values():
            await transport.close()

    def _open(self, base_url: str) -> Transport:
        private = restore_credentials(base_url)
        token = basic_token(private)
        headers = {**self._headers, "Authorization": f"Basic {token}"} if token else self._headers
        if base_url.startswith("http://") and is_loopback(base_url):
            from vakra_engine.models.backends.loopback import LoopbackTransport

            return LoopbackTransport(private, headers)
        from vakra_engine.models.backends.remote import RemoteTransport

        return RemoteTransport(private, headers)
