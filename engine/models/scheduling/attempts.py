"""Decides how long to wait for one attempt at a request, and whether and when to try again."""

import asyncio
import math
import time
from types import TracebackType
from typing import Literal

from msgspec import Struct

from vakra_engine.data.helpers.deadline import loop_clock
from vakra_engine.models.scheduling.pool import Server, ServerPool
from vakra_engine.models.settings import ModelSettings

MIN_TIMEOUT_S = 30.0
_OVERDUE_AFTER_S = 1.0
_BUDGET_WITHOUT_DEADLINE_S = 600.0
_HANGS_WITHIN_DEADLINE = 7  # the retries of a hang, where the task's deadline comes before MIN_TIMEOUT_S
_HANGS_AT_MIN_TIMEOUT = 3  # the hangs after which a fast server's timeout starts to double
_PROBES = 2  # the extra requests that a server gets while it is unknown whether it works
_EMPTY_RETRIES = 3  # few, since an empty reply is paid for
_MAX_ATTEMPTS_WHILE_BUSY = 200


class AttemptTimeout:
    """Raises `TimeoutError` if its block takes too long.

    The block ends at the earlier of two limits. One is the time after which the request seems to have hung,
    which adapts to the server's other replies; then `hung` is set, and the request can be retried. The other
    is `budget_s`, the time that the task has left. Before either, an unusually slow request is marked
    overdue, which lets another request take its slot.

    Times are by the `LoopClock`, so a reply that came while the process was suspended is read as usual.
    """

    def __init__(
        self, pool: ServerPool, server: Server, settings: ModelSettings, budget_s: float, hangs: int
    ) -> None:
        request_timeout_s = settings.request_timeout_s
        self.sent = self.ended = 0.0
        self.sent_wall = self.ended_wall = 0.0  # by `time.monotonic`, which the adaptive limit uses
        self.in_flight = server.active  # at the time of sending
        self.queued_s = 0.0
        self.hung = False
        self._overdue = False
        self._clock = loop_clock()
        self._pool = pool
        self._server = server
        self._request_timeout_s = request_timeout_s
        self._budget_s = budget_s if request_timeout_s or budget_s < math.inf else _BUDGET_WITHOUT_DEADLINE_S
        self._hangs = hangs
        # Time in the server's queue can be left out only for Ollama, which reports its working time.
        self._queue = server.queue if settings.is_local else None
        self._timeout = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._clock.acquire()
        self.sent, self.sent_wall = self._clock.now(), time.monotonic()
        self._entry = self._queue.join(self.sent) if self._queue else None
        self._check()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.ended, self.ended_wall = self._clock.now(), time.monotonic()
        self._clock.release()
        self._timer.cancel()
        self._server.overdue -= self._overdue
        if self._queue and self._entry:
            self._queue.leave(self._entry, self.ended, answered=kind is None)
        await self._timeout.__aexit__(kind, error, traceback)

    @property
    def elapsed_s(self) -> float:
        return self.ended - self.sent

    @property
    def stalled(self) -> bool:
        """Whether the loop stood still for so much of the attempt that the server's latency is unknown."""
        wall_s = self.ended_wall - self.sent_wall
        return self.elapsed_s < 0.9 * wall_s and self._clock.stalled_since(self.sent_wall)

    def _check(self) -> None:
        loop = asyncio.get_running_loop()
        now, unusual = self._clock.now(), self._server.unusual_wait_s
        waited = now - self.sent
        # Waiting behind another task's long reply must not use up this task's time.
        self.queued_s = (self._entry.began or now) - self.sent if self._entry else 0.0
        hang_after = self._request_timeout_s or self._hang_after_s(unusual)
        left = min(hang_after, self.queued_s + self._budget_s) - waited
        until_overdue = self._overdue_after_s(unusual) - waited
        if until_overdue <= 0 and not self._overdue:
            self._overdue = True
            self._pool.mark_overdue(self._server)
        # Check often while the server is new: one reply to another request can show that this one hung.
        next_check = min(left, MIN_TIMEOUT_S if self._server.has_enough_replies else _OVERDUE_AFTER_S)
        next_check = next_check if self._overdue else min(next_check, until_overdue)
        self._timer = loop.call_later(max(next_check, 0.001), self._check)
        if left <= 0:
            self._timer.cancel()
            self._timeout.reschedule(loop.time())
            # A short deadline comes before any hang is declared, so there an unusual wait counts as one.
            cut_short = unusual < self._budget_s <= MIN_TIMEOUT_S and self._hangs < _HANGS_WITHIN_DEADLINE
            self.hung = hang_after < self.queued_s + self._budget_s or cut_short

    def _hang_after_s(self, unusual: float) -> float:
        """Return the wait that counts as a hang. It doubles each time, in case the reply is just slow."""
        first = max(unusual, MIN_TIMEOUT_S / 2.0**_HANGS_AT_MIN_TIMEOUT)
        return max(MIN_TIMEOUT_S, first * 2.0**self._hangs)

    def _overdue_after_s(self, unusual: float) -> float:
        """Return the wait after which this request's slot is given to another."""
        if self._server.has_enough_replies or self._server.overdue >= _PROBES:
            return max(_OVERDUE_AFTER_S, unusual)
        # The first few requests may all hang, and then only a further one can show that the server works.
        return min(max(_OVERDUE_AFTER_S, unusual), MIN_TIMEOUT_S, self._budget_s / 2)


class RetryableFailure(Struct, frozen=True):
    """The failure of an attempt that may succeed if it is repeated.

    After `changed`, the request or the server will be different, so the next attempt uses no retry.
    """

    kind: Literal["busy", "transient", "empty", "hung", "unreachable", "changed"]
    detail: str
    raw: str = ""
    paused: bool = False  # the server sent Retry-After, so all requests to it are already waiting


class Retries:
    """Counts one request's retries. `answers` is the number of replies to all requests so far."""

    def __init__(self, allowed: int, answers: int) -> None:
        self.attempts = 0
        self.hangs = 0
        self._allowed = allowed
        self._answers = answers
        self._used = 0
        self._empty = 0

    def delay_after(self, failure: RetryableFailure, answers: int) -> float | None:
        """Count a failed attempt. Return the wait before the next one, or None to give up."""
        if failure.kind == "changed":
            return 0.0
        self.attempts += 1
        self.hangs += failure.kind == "hung"
        self._empty += failure.kind == "empty"
        # A 429 from a server that is answering other requests only means waiting, so it uses no retry.
        queued = (
            failure.kind == "busy" and answers > self._answers and self.attempts < _MAX_ATTEMPTS_WHILE_BUSY
        )
        self._answers = answers
        self._used += not queued
        if self._used > self._allowed or self._empty > _EMPTY_RETRIES:
            return None
        if failure.kind == "busy" and not failure.paused:
            return min(0.05 * 2.0**self._used, 20.0)  # in all, long enough to outlast a minute's quota
        return min(0.03 * 1.55**self._used, 4.0)
