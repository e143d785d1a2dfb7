"""Decides which of a model's servers gets a request, and makes it wait for a slot and for rate limits."""

import asyncio
import math
import time
from collections import OrderedDict, deque
from collections.abc import Sequence

from vakra_engine.data.helpers.open_files import sockets_allowed
from vakra_engine.models.scheduling.limit import MAX_ADAPTIVE, AdaptiveLimit

_FAILURES_BEFORE_PAUSE = 3
_ENOUGH_REPLIES = 20
_MAX_OVERDUE = 512


class QueueEntry:
    began: float | None = None  # the time by which the server must have started on the request


class ServerQueue:
    """Infers when a server started work on each request.

    The server starts requests in order, but does not say how many it runs at once. So a request is known
    to have begun once all those before it have ended, or once a later one has been answered.
    """

    def __init__(self) -> None:
        self._waiting: OrderedDict[QueueEntry, None] = OrderedDict()
        self._begun = 0

    def join(self, now: float) -> QueueEntry:
        entry = QueueEntry()
        self._waiting[entry] = None
        if not self._begun:
            self._begin_next(now)
        return entry

    def leave(self, entry: QueueEntry, now: float, *, answered: bool) -> None:
        while answered and entry.began is None:
            self._begin_next(now)
        if entry.began is None:
            del self._waiting[entry]
        else:
            self._begun -= 1
        if self._waiting and not self._begun:
            self._begin_next(now)

    def _begin_next(self, now: float) -> None:
        entry, _ = self._waiting.popitem(last=False)
        entry.began = now
        self._begun += 1


class Server:
    """The state of one server: its load, its limit, and how it has been replying."""

    def __init__(self, url: str, concurrency: int | None) -> None:
        self.url = url
        self.limit = AdaptiveLimit(concurrency)
        self.queue = ServerQueue()
        self.in_flight = 0
        self.overdue = 0  # of those in flight, how many have probably hung
        self.paused_until = 0.0
        self.failures = 0  # in a row
        self.warm = False
        self.loading_since: float | None = None  # while it answers that it is loading its model
        self._replies = 0
        self._slowest_s = 0.0
        self._last_reply = (math.inf, 0.0)  # when the latest reply was asked for, and when it came

    def replied(self, sent: float, now: float) -> None:
        """Record a reply. Times here and in `was_queued` are by the `LoopClock`."""
        self.failures = 0
        self.loading_since = None
        self._replies += 1
        self._slowest_s = max(self._slowest_s, now - sent)
        self._last_reply = (sent, now)

    @property
    def active(self) -> int:
        """The requests that count against the limit. Overdue ones do not, or hangs could fill every slot."""
        return self.in_flight - min(self.overdue, _MAX_OVERDUE)

    @property
    def has_enough_replies(self) -> bool:
        """Whether there have been enough replies to know how long one usually takes."""
        return self._replies >= _ENOUGH_REPLIES

    @property
    def unusual_wait_s(self) -> float:
        """Ten times the slowest reply so far, and more while there have been only a few replies."""
        if not self._replies:
            return math.inf
        return 10 * self._slowest_s * max(1.0, _ENOUGH_REPLIES / self._replies)

    def is_free(self, now: float) -> bool:
        return self.active < self.limit.value and self.paused_until <= now

    def was_queued(self, sent: float, now: float) -> bool:
        """Whether a request that timed out was probably just waiting in the server's queue.

        It was if another request, sent at about the same time or earlier, was answered near the end.
        """
        other_sent, other_came = self._last_reply
        return other_sent <= sent + (now - sent) / 4 and other_came > now - (now - sent) / 3


class ServerPool:
    """Hands out slots on the servers, first come, first served."""

    def __init__(self, urls: Sequence[str], concurrency: int | None) -> None:
        self.servers = [Server(url, concurrency) for url in urls]
        self._max_in_flight = concurrency or sockets_allowed(MAX_ADAPTIVE * len(urls) + _MAX_OVERDUE)
        self._in_flight = 0
        self._waiting: deque[tuple[asyncio.Future[Server], Server | None]] = deque()

    async def acquire(self, preferred: Server | None) -> Server:
        """Wait for a slot. `preferred` is used if it has one, since it has cached the prompt's start."""
        if not self._waiting and (server := self._take(preferred)):
            return server
        slot: asyncio.Future[Server] = asyncio.get_running_loop().create_future()
        self._waiting.append((slot, preferred))
        self._wake()
        try:
            return await slot
        except asyncio.CancelledError:
            if not slot.cancelled():
                self.release(slot.result())
            raise

    def release(self, server: Server) -> None:
        server.in_flight -= 1
        self._in_flight -= 1
        self._wake()

    def mark_overdue(self, server: Server) -> None:
        server.overdue += 1
        self._wake()

    def pause(self, server: Server, seconds: float) -> None:
        """Send the server nothing for this long. This replaces any earlier pause."""
        server.paused_until = time.monotonic() + seconds
        self._wake_after_pause(server, server.paused_until)

    def resume_all(self) -> None:
        for server in self.servers:
            self.pause(server, 0)

    def failed(self, server: Server) -> None:
        """Count a failure. A server that keeps failing is paused, as long as another one works."""
        server.failures += 1
        excess = server.failures - _FAILURES_BEFORE_PAUSE
        if any(other.failures < _FAILURES_BEFORE_PAUSE for other in self.servers):
            if excess >= 0:
                self.pause(server, 0.5 * 2 ** min(excess, 6))
        elif excess == 0:
            self.resume_all()

    def _wake_after_pause(self, server: Server, until: float) -> None:
        if until != server.paused_until:
            return
        if (left := until - time.monotonic()) > 0:  # a loop's timer can fire a little early
            asyncio.get_running_loop().call_later(max(left, 0.001), self._wake_after_pause, server, until)
        else:
            self._wake()

    def _take(self, preferred: Server | None) -> Server | None:
        if self._in_flight >= self._max_in_flight:
            return None
        now = time.monotonic()
        if not (preferred and preferred.is_free(now)):
            free = [each for each in self.servers if each.is_free(now)]
            if not free:
                return None
            preferred = min(free, key=lambda each: each.active / each.limit.value)
        preferred.in_flight += 1
        self._in_flight += 1
        return preferred

    def _wake(self) -> None:
        while self._waiting:
            slot, preferred = self._waiting[0]
            if not slot.done():
                if not (server := self._take(preferred)):
                    return
                slot.set_result(server)
            self._waiting.popleft()


class RateLimiter:
    """Keeps to the user's rate limits. It spaces requests evenly, since providers also refuse bursts."""

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._request_s = 60 / requests_per_minute if requests_per_minute else 0.0
        self._token_s = 60 / tokens_per_minute if tokens_per_minute else 0.0
        self._next_request = 0.0
        self._next_token = 0.0
        self._lock = asyncio.Lock()

    async def wait(self, estimated_tokens: int) -> None:
        if not self._request_s and not self._token_s:
            return
        async with self._lock:
            while (left := max(self._next_request, self._next_token) - time.monotonic()) > 0:
                await asyncio.sleep(min(left, 1.0))  # a correction may shorten the wait
            now = time.monotonic()
            self._next_request = now + self._request_s
            self._next_token = now + estimated_tokens * self._token_s

    def correct(self, extra_tokens: int) -> None:
        """Account for the tokens that a request used beyond its estimate."""
        self._next_token += extra_tokens * self._token_s
