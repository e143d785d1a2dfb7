"""Keeps requests and tokens within the rates that the user set."""

import asyncio
import time


class RateLimiter:
    """Spaces requests evenly, since providers enforce a minute's allowance over much shorter spans."""

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._request_s = 60 / requests_per_minute if requests_per_minute else 0.0
        self._token_s = 60 / tokens_per_minute if tokens_per_minute else 0.0
        self._next_request = 0.0
        self._next_token = 0.0
        self._turn = asyncio.Lock()

    async def wait(self, estimated_tokens: int) -> None:
        if not self._request_s and not self._token_s:
            return
        async with self._turn:
            while (left := max(self._next_request, self._next_token) - time.monotonic()) > 0:
                await asyncio.sleep(min(left, 1.0))  # a correction may shorten the wait
            now = time.monotonic()
            self._next_request = now + self._request_s
            self._next_token = now + estimated_tokens * self._token_s

    def correct(self, extra_tokens: int) -> None:
        """Account for what a request really took, beyond its estimate."""
        self._next_token += extra_tokens * self._token_s
