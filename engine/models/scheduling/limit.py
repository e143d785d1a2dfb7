"""Adapts the number of requests in flight to one server. It reads no clock, so tests can simulate it."""

import math

MAX_ADAPTIVE = 1024
_FIRST_LIMIT = 2
_RAMP_UP_FACTOR = 4
_HEADROOM = 1.5  # a short queue keeps the server busy while the engine runs tools
_MIN_WINDOW = 8
_WINDOWS_BETWEEN_REMEASURES = 12
_SUCCESSES_TO_RESET = 500
_MAX_INEFFECTIVE_CUTS = 3
_TOLERATED_REJECTIONS = 0.5


class AdaptiveLimit:
    """Finds a server's capacity from its latency, and lowers the limit when it answers 429.

    Once a server is full, latency grows in proportion to the requests in flight. Its capacity is therefore
    `limit * unloaded latency / present latency`, and the limit is kept a little above that.
    With `fixed`, the limit starts there, and drops only when the server refuses or requests time out.
    """

    def __init__(self, fixed: int | None = None) -> None:
        self.value = fixed or _FIRST_LIMIT
        self._fixed = fixed
        self._ramping_up = True
        self._window = _ReplyWindow(-math.inf)
        self._windows = 0
        self._baseline = _LatencyBaseline()
        self._rejections = _RejectionLimit()

    def succeeded(self, sent: float, now: float, in_flight: int, work_s: float | None = None) -> None:
        """Record a reply. `in_flight` includes its request. `work_s` is the time the server reported."""
        self._rejections.succeeded(now - sent)
        window = self._window
        window.add(sent, now, in_flight, work_s)
        if window.replies >= (self.value if self._ramping_up else max(self.value, _MIN_WINDOW)):
            self._set(self._adjusted(now), now)

    def rejected(self, sent: float, now: float, in_flight: int, pause_s: float) -> None:
        """Record a 429. `in_flight` is the count when the request was sent, including it."""
        if self._rejections.is_overload(sent, now, self.value):
            self._cut(min(self.value, max(in_flight - 1, self.value // 2)), now, pause_s)
        elif self._rejections.clear():
            self._ramping_up = True
            self._set(self._fixed or self.value, now)

    def timed_out_in_queue(self, sent: float, now: float) -> None:
        if sent >= self._rejections.found_at:
            self._cut(self.value // 2, now, now - sent)

    def _cut(self, value: int, now: float, cost_s: float) -> None:
        self._ramping_up = False
        self._set(value, now)
        self._rejections.set(self.value, now, cost_s)

    def _set(self, value: int, now: float) -> None:
        self.value = max(1, value)
        self._window = _ReplyWindow(now)

    def _adjusted(self, now: float) -> int:
        slowdown = 1.0 if self._fixed else self._baseline.slowdown(self._window, self.value)
        self._ramping_up &= slowdown <= 1.3
        self._windows += 1
        if slowdown > 1.2 and not self._window.work_s and self._windows % _WINDOWS_BETWEEN_REMEASURES == 0:
            return self.value // 2  # measure the unloaded latency again, in case it included a queue
        wanted = self.value * _RAMP_UP_FACTOR if self._ramping_up else self.value * _HEADROOM / slowdown + 1
        # A limit that was not reached says nothing about a higher one.
        most = self._rejections.allowed(self.value, now) if self._window.peak >= self.value else self.value
        return max(self.value // 2, int(min(wanted, most, self._fixed or MAX_ADAPTIVE)))


class _ReplyWindow:
    """Totals for the replies to requests that were sent since the limit was last set."""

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


class _LatencyBaseline:
    """Estimates the latency that the server would have if requests did not queue there."""

    def __init__(self) -> None:
        self._unloaded_s = math.inf
        self._overhead_s = math.inf
        self._last_limit = _FIRST_LIMIT
        self._before_cuts = (0, 0.0)  # the limit and latency before the present run of cuts

    def slowdown(self, window: _ReplyWindow, limit: int) -> float:
        """Return the window's mean latency divided by the unloaded latency."""
        latency = max(window.latency_s / window.replies, 1e-9)
        if window.work_s:
            self._overhead_s = min(self._overhead_s, window.least_overhead_s)
            return max(1.0, latency / max(window.work_s / window.replies + self._overhead_s, 1e-9))
        limit_before, latency_before = self._before_cuts
        if limit >= limit_before:
            # After a rise the queue takes time to build, so this latency belongs to a lower limit.
            self._before_cuts = (min(limit, (self._last_limit + limit) // 2), latency)
        elif limit <= 0.8 * limit_before:
            if latency > latency_before * math.sqrt(limit / limit_before):
                # Fewer requests were no faster, so the cause is heavier requests and not a queue.
                self._unloaded_s = latency
            self._before_cuts = (limit, latency)
        self._last_limit = limit
        self._unloaded_s = min(self._unloaded_s, latency)
        return latency / self._unloaded_s


class _RejectionLimit:
    """Tracks the number of requests in flight past which a server answers 429, if there is one."""

    def __init__(self) -> None:
        self.found_at = -math.inf
        self._maximum = math.inf
        self._next_try = 0.0
        self._confirmed = 0
        self._ineffective_cuts = 0
        self._successes_in_a_row = 0
        self._rejection_rate = 0.0
        self._reply_s = 0.0

    def succeeded(self, reply_s: float) -> None:
        self._reply_s += 0.1 * (reply_s - self._reply_s)
        self._rejection_rate *= 0.99
        self._successes_in_a_row += 1
        if self._successes_in_a_row > _SUCCESSES_TO_RESET:
            self._ineffective_cuts = 0

    def is_overload(self, sent: float, now: float, limit: int) -> bool:
        """Record a 429, and return whether it was caused by too many requests in flight.

        It was not if several cuts have failed to stop the 429s, while most requests still succeed.
        """
        self._rejection_rate += 0.01 * (1 - self._rejection_rate)
        self._successes_in_a_row = 0
        if sent >= self.found_at:
            self._ineffective_cuts += limit <= self._maximum < math.inf
            self._confirmed = self._confirmed + 1 if self._maximum < limit <= 1.25 * self._maximum + 1 else 0
        return self._ineffective_cuts < _MAX_INEFFECTIVE_CUTS or self._rejection_rate > _TOLERATED_REJECTIONS

    def set(self, maximum: int, now: float, cost_s: float) -> None:
        """Set the maximum, and the time at which to try for more.

        A failed try costs a 429 and its pause, so tries get rarer each time the maximum is confirmed.
        """
        self._maximum, self.found_at = maximum, now
        self._next_try = now + max(30 * cost_s, self._reply_s * 4 ** min(self._confirmed + 1, 4))

    def clear(self) -> bool:
        """Drop the maximum, and return whether there was one."""
        was_set, self._maximum = self._maximum < math.inf, math.inf
        return was_set

    def allowed(self, limit: int, now: float) -> float:
        """Return the highest limit to use now. It is above the maximum only when a try is due."""
        if limit < self._maximum or now < self._next_try:
            return self._maximum
        return limit + max(1, self._maximum // 10, 2 * (limit - self._maximum))
