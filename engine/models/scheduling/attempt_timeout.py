"""How long one attempt is waited for, and whether giving up means a hang or a task out of time."""

import asyncio
import math
import time
from types import TracebackType

from vakra_engine.models.scheduling.pool import Server, ServerPool
from vakra_engine.models.settings import ModelSettings

MIN_TIMEOUT_S = 30.0
_OVERDUE_AFTER_S = 1.0
_WITHOUT_DEADLINE_S = 600.0
_HANGS_WITHIN_DEADLINE = 7
_HANGS_AT_MIN_TIMEOUT = 3
_PROBES = 2


class AttemptTimeout:
    """Raises `TimeoutError` from its block. The limit follows what the endpoint shows meanwhile."""

    def __init__(
        self, pool: ServerPool, server: Server, settings: ModelSettings, budget_s: float, hangs: int
    ) -> None:
        request_timeout_s = settings.request_timeout_s
        self.sent = 0.0
        self.in_flight = server.active  # as it is sent
        self.queued_s = 0.0
        self.hung = False
        self._overdue = False
        self._pool = pool
        self._server = server
        self._request_timeout_s = request_timeout_s
        self._budget_s = budget_s if request_timeout_s or budget_s < math.inf else _WITHOUT_DEADLINE_S
        self._hangs = hangs
        # Only a server that reports its own working time can be charged for that alone afterwards.
        self._line = server.line if settings.is_local else None
        self._timeout = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self.sent = time.monotonic()
        self._place = self._line.join(self.sent) if self._line else None
        self._check()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        self._server.overdue -= self._overdue
        if self._line and self._place:
            self._line.leave(self._place, time.monotonic(), answered=kind is None)
        await self._timeout.__aexit__(kind, error, traceback)

    def _check(self) -> None:
        loop = asyncio.get_running_loop()
        now, unusual = time.monotonic(), self._server.unusual_s
        waited = now - self.sent
        # A task must not run out of time behind another whose model rambles.
        self.queued_s = (self._place.began or now) - self.sent if self._place else 0.0
        allowance = self._request_timeout_s or self._allowance_s(unusual)
        left = min(allowance, self.queued_s + self._budget_s) - waited
        until_overdue = self._overdue_after_s(unusual) - waited
        if until_overdue <= 0 and not self._overdue:
            self._overdue = True
            self._pool.mark_overdue(self._server)
        # While nothing is known, one reply to another request can show that this one has hung.
        next_look = min(left, MIN_TIMEOUT_S if self._server.is_known else _OVERDUE_AFTER_S)
        next_look = next_look if self._overdue else min(next_look, until_overdue)
        self._timer = loop.call_later(max(next_look, 0.001), self._check)
        if left <= 0:
            self._timer.cancel()
            self._timeout.reschedule(loop.time())
            cut_short = unusual < self._budget_s <= MIN_TIMEOUT_S and self._hangs < _HANGS_WITHIN_DEADLINE
            self.hung = allowance < self.queued_s + self._budget_s or cut_short

    def _allowance_s(self, unusual: float) -> float:
        """Doubling lets a reply that is only slow get through in the end."""
        first = max(unusual, MIN_TIMEOUT_S / 2.0**_HANGS_AT_MIN_TIMEOUT)
        return max(MIN_TIMEOUT_S, first * 2.0**self._hangs)

    def _overdue_after_s(self, unusual: float) -> float:
        """When to give this request's slot to another."""
        if self._server.is_known or self._server.overdue >= _PROBES:
            return max(_OVERDUE_AFTER_S, unusual)
        # The first few requests may all hang, and then only a further one can show that the server works.
        return min(max(_OVERDUE_AFTER_S, unusual), MIN_TIMEOUT_S, self._budget_s / 2)
