"""The servers of one model, and the queue for a slot on any of them."""

import asyncio
import math
import time
from collections import OrderedDict, deque
from collections.abc import Sequence

from vakra_engine.data.helpers.open_files import sockets_allowed
from vakra_engine.models.scheduling.limit import MAX_ADAPTIVE, AdaptiveLimit


class QueueEntry:
    began: float | None = None  # a time by which the server was working on it


class ServerQueue:
    """The requests at a server that starts them in order, in a number of slots that it does not tell.

    A request has begun once all those before it have ended, or once a later one has been answered.
    """

    def __init__(self) -> None:
        self._waiting: OrderedDict[QueueEntry, None] = OrderedDict()
        self._begun = 0

    def join(self, now: float) -> QueueEntry:
        place = QueueEntry()
        self._waiting[place] = None
        if not self._begun:
            self._begin_next(now)
        return place

    def leave(self, place: QueueEntry, now: float, *, answered: bool) -> None:
        while answered and place.began is None:
            self._begin_next(now)
        if place.began is None:
            del self._waiting[place]
        else:
            self._begun -= 1
        if self._waiting and not self._begun:
            self._begin_next(now)

    def _begin_next(self, now: float) -> None:
        place, _ = self._waiting.popitem(last=False)
        place.began = now
        self._begun += 1


_FAILURES_BEFORE_REST = 3
_REPLIES_TO_JUDGE_BY = 20
_MAX_OVERDUE = 512


class Server:
    def __init__(self, url: str, concurrency: int | None) -> None:
        self.url = url
        self.limit = AdaptiveLimit(concurrency)
        self.line = ServerQueue()
        self.in_flight = 0
        self.overdue = 0  # of those in flight, how many have probably hung
        self.paused_until = 0.0
        self.failures = 0  # in a row
        self.warm = False
        self._replies = 0
        self._slowest_s = 0.0
        self._last_reply = (math.inf, 0.0)  # when it was sent, and when it came

    def replied(self, sent: float, now: float, work_s: float | None) -> None:
        self.failures = 0
        self._replies += 1
        self._slowest_s = max(self._slowest_s, now - sent)
        self._last_reply = (sent, now)
        self.limit.succeeded(sent, now, self.active, work_s)

    @property
    def active(self) -> int:
        """The requests that count against the limit. Hung ones would otherwise starve a working server."""
        return self.in_flight - min(self.overdue, _MAX_OVERDUE)

    @property
    def is_known(self) -> bool:
        """Whether it has replied often enough to judge a wait by."""
        return self._replies >= _REPLIES_TO_JUDGE_BY

    @property
    def unusual_s(self) -> float:
        """A wait far longer than for any reply so far. The fewer there are to judge by, the longer."""
        if not self._replies:
            return math.inf
        return 10 * self._slowest_s * max(1.0, _REPLIES_TO_JUDGE_BY / self._replies)

    def is_free(self, now: float) -> bool:
        return self.active < self.limit.value and self.paused_until <= now

    def kept_waiting(self, sent: float, now: float) -> bool:
        """Whether the server was still answering requests about as old as this one, late in its time."""
        other_sent, other_came = self._last_reply
        return other_sent <= sent + (now - sent) / 4 and other_came > now - (now - sent) / 3


class ServerPool:
    def __init__(self, urls: Sequence[str], concurrency: int | None) -> None:
        self.servers = [Server(url, concurrency) for url in urls]
        self._most = concurrency or sockets_allowed(MAX_ADAPTIVE * len(urls) + _MAX_OVERDUE)
        self._in_flight = 0
        self._waiting: deque[tuple[asyncio.Future[Server], Server | None]] = deque()

    async def acquire(self, preferred: Server | None) -> Server:
        """A slot, on `preferred` if it has one free, since that server has the prompt's start cached."""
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
        """Send the endpoint nothing for this long, whatever it was told before."""
        server.paused_until = time.monotonic() + seconds
        self._wake_after_pause(server, server.paused_until)

    def resume_all(self) -> None:
        for server in self.servers:
            self.pause(server, 0)

    def failed(self, server: Server) -> None:
        """Rest an endpoint that keeps failing, as long as another works."""
        server.failures += 1
        excess = server.failures - _FAILURES_BEFORE_REST
        if any(other.failures < _FAILURES_BEFORE_REST for other in self.servers):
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
        if self._in_flight >= self._most:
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
