"""How many requests one server should have in flight. No I/O and no clock, so it can be simulated."""

import math

MAX_ADAPTIVE = 1024
_FIRST_LIMIT = 2
_OPENING_GROWTH = 4
_HEADROOM = 1.5  # a short queue keeps the server busy while the engine runs tools
_MIN_WINDOW = 8
_WINDOWS_BETWEEN_DIPS = 12
_CALM_STREAK = 500
_FUTILE_CUTS = 3
_TOLERATED_REJECTIONS = 0.5


class AdaptiveLimit:
    """Follows latency up to a server's capacity, and 429s down to what it accepts.

    Once a server is full, latency rises in step with the requests in flight. So the limit times the
    unloaded latency over the present one is its capacity, and the limit is kept a little above that.
    With `fixed`, the limit starts there, and leaves it only when the server refuses or requests time out.
    """

    def __init__(self, fixed: int | None = None) -> None:
        self.value = fixed or _FIRST_LIMIT
        self._fixed = fixed
        self._opening = True
        self._window = _ReplyWindow(-math.inf)
        self._windows = 0
        self._queue = _QueueGauge()
        self._wall = _RejectionLimit()

    def succeeded(self, sent: float, now: float, in_flight: int, work_s: float | None = None) -> None:
        """`in_flight` includes this request. `work_s` is the server's time on it, where it says."""
        self._wall.passed(now - sent)
        window = self._window
        window.add(sent, now, in_flight, work_s)
        if window.replies >= (self.value if self._opening else max(self.value, _MIN_WINDOW)):
            self._set(self._adjusted(now), now)

    def rejected(self, sent: float, now: float, in_flight: int, pause_s: float) -> None:
        """The server turned a request away. `in_flight` is as it was sent, and includes it."""
        if self._wall.is_real(sent, now, self.value):
            self._cut(min(self.value, max(in_flight - 1, self.value // 2)), now, pause_s)
        elif self._wall.remove():
            self._opening = True
            self._set(self._fixed or self.value, now)

    def timed_out_in_queue(self, sent: float, now: float) -> None:
        if sent >= self._wall.found_at:
            self._cut(self.value // 2, now, now - sent)

    def _cut(self, value: int, now: float, cost_s: float) -> None:
        self._opening = False
        self._set(value, now)
        self._wall.place(self.value, now, cost_s)

    def _set(self, value: int, now: float) -> None:
        self.value = max(1, value)
        self._window = _ReplyWindow(now)

    def _adjusted(self, now: float) -> int:
        slowdown = 1.0 if self._fixed else self._queue.slowdown(self._window, self.value)
        self._opening &= slowdown <= 1.3
        self._windows += 1
        if slowdown > 1.2 and not self._window.work_s and self._windows % _WINDOWS_BETWEEN_DIPS == 0:
            return self.value // 2  # the unloaded latency may have been measured behind a queue
        wanted = self.value * _OPENING_GROWTH if self._opening else self.value * _HEADROOM / slowdown + 1
        # A limit that was not reached says nothing about a higher one.
        most = self._wall.allowed(self.value, now) if self._window.peak >= self.value else self.value
        return max(self.value // 2, int(min(wanted, most, self._fixed or MAX_ADAPTIVE)))


class _ReplyWindow:
    """The replies to requests that were sent under one limit."""

    def __init__(self, opened: float) -> None:
        self._opened = opened
        self.replies = 0
        self.peak = 0
        self.latency_s = 0.0
        self.work_s = 0.0
        self.least_overhead_s = math.inf

    def add(self, sent: float, now: float, in_flight: int, work_s: float | None) -> None:
        self.peak = max(self.peak, in_flight)
        if sent >= self._opened:
            self.replies += 1
            self.latency_s += now - sent
            if work_s is not None:
                self.work_s += work_s
                self.least_overhead_s = min(self.least_overhead_s, now - sent - work_s)


class _QueueGauge:
    def __init__(self) -> None:
        self._unloaded_s = math.inf
        self._overhead_s = math.inf
        self._last_limit = _FIRST_LIMIT
        self._anchor = (0, 0.0)  # the limit and latency before the present run of cuts

    def slowdown(self, window: _ReplyWindow, limit: int) -> float:
        """The window's latency, over what it would have been with no queue."""
        latency = max(window.latency_s / window.replies, 1e-9)
        if window.work_s:
            self._overhead_s = min(self._overhead_s, window.least_overhead_s)
            return max(1.0, latency / max(window.work_s / window.replies + self._overhead_s, 1e-9))
        limit_before, latency_before = self._anchor
        if limit >= limit_before:
            # After a rise, the window saw the queue only as it built up.
            self._anchor = (min(limit, (self._last_limit + limit) // 2), latency)
        elif limit <= 0.8 * limit_before:
            if latency > latency_before * math.sqrt(limit / limit_before):
                # Fewer requests were no faster: the work got heavier, not the queue longer.
                self._unloaded_s = latency
            self._anchor = (limit, latency)
        self._last_limit = limit
        self._unloaded_s = min(self._unloaded_s, latency)
        return latency / self._unloaded_s


class _RejectionLimit:
    """The number of requests past which a server refuses, if its refusals are about that at all."""

    def __init__(self) -> None:
        self.found_at = -math.inf
        self._height = math.inf
        self._next_try = 0.0
        self._confirmed = 0
        self._futile_cuts = 0
        self._streak = 0
        self._rejection_rate = 0.0
        self._reply_s = 0.0

    def passed(self, reply_s: float) -> None:
        self._reply_s += 0.1 * (reply_s - self._reply_s)
        self._rejection_rate *= 0.99
        self._streak += 1
        if self._streak > _CALM_STREAK:
            self._futile_cuts = 0

    def is_real(self, sent: float, now: float, limit: int) -> bool:
        """Take in a refusal. Refusals that go on below the wall, while most requests pass, are noise."""
        self._rejection_rate += 0.01 * (1 - self._rejection_rate)
        self._streak = 0
        if sent >= self.found_at:
            self._futile_cuts += limit <= self._height < math.inf
            self._confirmed = self._confirmed + 1 if self._height < limit <= 1.25 * self._height + 1 else 0
        return self._futile_cuts < _FUTILE_CUTS or self._rejection_rate > _TOLERATED_REJECTIONS

    def place(self, height: int, now: float, cost_s: float) -> None:
        """Each try past the wall costs a refusal and its pause, so tries get rarer."""
        self._height, self.found_at = height, now
        self._next_try = now + max(30 * cost_s, self._reply_s * 4 ** min(self._confirmed + 1, 4))

    def remove(self) -> bool:
        stood, self._height = self._height < math.inf, math.inf
        return stood

    def allowed(self, limit: int, now: float) -> float:
        if limit < self._height or now < self._next_try:
            return self._height
        return limit + max(1, self._height // 10, 2 * (limit - self._height))
