"""How many requests one server should have in flight. No I/O and no clock, so it can be simulated."""

import math

MAX_ADAPTIVE = 1024
_FIRST_LIMIT = 2
_OPENING_GROWTH = 4
_HEADROOM = 1.5  # a short queue keeps the server busy while the engine runs tools
_MIN_WINDOW = 8
_CALM_STREAK = 50
_FUTILE_CUTS = 5
_TOLERATED_REJECTIONS = 0.45


class AdaptiveLimit:
    """Follows latency up to a server's capacity, and 429s down to what it accepts.

    Once a server is full, latency rises in step with the requests in flight. So the limit times the
    unloaded latency over the present one is its capacity, and the limit is kept a little above that.
    With `fixed`, the limit starts there, and leaves it only when the server refuses or requests time out.
    """

    def __init__(self, fixed: int | None = None) -> None:
        self.value = fixed or _FIRST_LIMIT
        self._fixed = fixed
        self._growth: float = _OPENING_GROWTH
        self._grow_after = 0.0
        self._unloaded_s = math.inf
        self._overhead_s = math.inf
        self._anchor = (0, 0.0)  # the limit and latency before the present run of cuts
        self._last_cut = -math.inf
        self._cuts = 0
        self._streak = 0
        self._rejection_rate = 0.0
        self._open_window(-math.inf)

    def _open_window(self, now: float) -> None:
        self._opened = now
        self._replies = 0
        self._latency_s = 0.0
        self._work_s = 0.0
        self._peak = 0

    def succeeded(self, sent: float, now: float, in_flight: int, work_s: float | None = None) -> None:
        """`in_flight` includes this request. `work_s` is the server's time on it, where it says."""
        self._rejection_rate *= 0.98
        self._streak += 1
        if self._streak > max(_CALM_STREAK, 2 * self.value):
            self._cuts = 0
        self._peak = max(self._peak, in_flight)
        if sent < self._opened:
            return
        self._replies += 1
        self._latency_s += now - sent
        if work_s is not None:
            self._overhead_s = min(self._overhead_s, now - sent - work_s)
            self._work_s += work_s
        opening = self._growth == _OPENING_GROWTH
        if self._replies >= (self.value if opening else max(self.value, _MIN_WINDOW)):
            self._adjust(now)
            self._open_window(now)

    def rejected(self, sent: float, now: float, in_flight: int, pause_s: float) -> None:
        """The server turned a request away. `in_flight` includes it."""
        self._rejection_rate += 0.02 * (1 - self._rejection_rate)
        self._streak = 0
        if self._cuts >= _FUTILE_CUTS and self._rejection_rate < _TOLERATED_REJECTIONS:
            return
        if sent >= self._last_cut:
            self._cuts += 1
            self._last_cut = now
            if self._cuts == _FUTILE_CUTS:
                # Sending less has not helped, so these refusals are not about concurrency.
                self.value = self._fixed or self.value
                self._growth, self._grow_after = _HEADROOM, 0.0
                return
        # What the server still holds is what it accepts. Each try past that costs a pause, so tries are rare.
        self._cut(now, min(self.value, max(in_flight - 1, self.value // 2)), max(1.0, 30 * pause_s))

    def timed_out_in_queue(self, sent: float, now: float) -> None:
        if sent >= self._last_cut:
            self._last_cut = now
            self._cut(now, self.value // 2, 10 * (now - sent))

    def _cut(self, now: float, value: int, hold_s: float) -> None:
        self.value = max(1, value)
        self._growth, self._grow_after = 1.1, now + hold_s
        self._open_window(now)

    def _adjust(self, now: float) -> None:
        slowdown = 1.0 if self._fixed else self._slowdown()
        if self._growth == _OPENING_GROWTH and slowdown > 1.3:
            self._growth = _HEADROOM
        wanted = self.value * max(self._growth, _HEADROOM) / slowdown + (self._growth != _OPENING_GROWTH)
        # A limit that was not reached says nothing about a higher one.
        may_grow = self._peak >= self.value and now >= self._grow_after
        most = math.ceil(self.value * self._growth) if may_grow else self.value
        self.value = max(1, self.value // 2, min(int(wanted), most, self._fixed or MAX_ADAPTIVE))

    def _slowdown(self) -> float:
        """The window's latency, over what it would have been with no queue."""
        latency = max(self._latency_s / self._replies, 1e-9)
        if self._work_s:
            return max(1.0, latency / max(self._work_s / self._replies + self._overhead_s, 1e-9))
        limit_before, latency_before = self._anchor
        if self.value >= limit_before:
            self._anchor = (self.value, latency)
        elif self.value <= 0.8 * limit_before:
            if latency > latency_before * math.sqrt(self.value / limit_before):
                # Fewer requests were no faster: the work got heavier, not the queue longer.
                self._unloaded_s = latency
            self._anchor = (self.value, latency)
        self._unloaded_s = min(self._unloaded_s, latency)
        return latency / self._unloaded_s
