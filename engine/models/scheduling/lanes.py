"""Keeps each slot of a small server on one set of tools, so that the slot's prefix cache is used.

Ollama and llama.cpp cache one prompt for each slot, and a request with other tools makes the slot read them
all. So tasks are started in lanes. A lane belongs to one server, and does the tasks of one group, which share
their tools, until none is left. Large servers cache many prompts, and need no lanes.
"""

import math
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from vakra_engine.models.scheduling.pool import Server, ServerPool

LARGE_SERVER = 16  # requests at once
_MOST_IN_AN_EXCLUSIVE_LANE = 4
_TASKS_WORTH_A_SECOND_LANE = 4
_MIN_ABSENCE_S = 1.0
_SET_UP_S = 10.0
_MIN_REPLIES = 8
_REPLIES_BETWEEN_RECOUNTS = 256

_current: ContextVar["Reservation | None"] = ContextVar("reservation", default=None)


class SlotCount:
    """Counts the requests that a server works on at once, from the working time in its replies.

    The work done in a stretch of time, over its length, cannot exceed the slots, so the count is never too
    high. It is final once requests have had to wait for a slot.
    """

    _began: float
    _replies: int
    _work_s: float
    _waited_s: float

    def __init__(self) -> None:
        self.value = 1
        self.is_final = False
        self._overhead_s = math.inf
        self._restart()

    def replied(self, sent: float, now: float, work_s: float) -> None:
        self._overhead_s = min(self._overhead_s, now - sent - work_s)
        self._began = min(self._began, now - work_s)
        self._replies += 1
        self._work_s += work_s
        self._waited_s += now - sent - work_s - self._overhead_s
        if self.is_final:
            # A busy client can make a server look full. With one lane, counting again costs little.
            if self.value == 1 and self._replies >= _REPLIES_BETWEEN_RECOUNTS:
                self.is_final = False
                self._restart()
        elif self._replies >= max(_MIN_REPLIES, 4 * self.value**2):
            # A stretch misses the requests under way at its ends, so more slots need a longer one.
            busy = self._work_s / (now - self._began)
            counted = math.ceil(busy - 0.25)
            self.is_final = (
                0.8 * self.value <= busy <= self.value + 0.25 and self._waited_s > self._work_s / 4
            )
            self.value = max(self.value, counted)
            self._restart()

    def _restart(self) -> None:
        self._began = math.inf
        self._replies = 0
        self._work_s = 0.0
        self._waited_s = 0.0


class _ServerLanes:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.slots = SlotCount()
        self.groups: list[Hashable] = []  # one for each lane
        self.reservations: set[Reservation] = set()
        # Leaving a lane idle for longer than a reply can take would cost more than reading its tools again.
        self.longest_absence_s = _MIN_ABSENCE_S

    def present(self, now: float) -> Counter[Hashable]:
        return Counter(each.group for each in self.reservations if each.until > now)


class Reservation:
    """A task's place in a lane. The task's requests inside `with` go to that lane's server."""

    def __init__(self, home: _ServerLanes, group: Hashable) -> None:
        self.home = home
        self.group = group
        self.until = time.monotonic() + _SET_UP_S  # after that, others may use its place
        home.reservations.add(self)

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        leave_lane()
        _current.reset(self._token)


def leave_lane() -> None:
    """Give up the current task's place, if it has one, once it will ask its model no more."""
    if reservation := _current.get():
        reservation.home.reservations.discard(reservation)


class Lanes:
    """Chooses the group whose task starts next, and the server that it goes to.

    A server whose slots have been counted has a lane for each, with one task in it. Any other has one lane,
    with as many tasks as it may be sent requests.
    """

    def __init__(self, pool: ServerPool, concurrency: int | None) -> None:
        self._homes = {server: _ServerLanes(server) for server in pool.servers}
        self._concurrency = concurrency

    @property
    def are_needed(self) -> bool:
        return all(math.prod(self._shape(home)) < LARGE_SERVER for home in self._homes.values())

    def next_group(self, waiting: Mapping[Hashable, int]) -> Hashable | None:
        """The group that may start a task now. `waiting` has the tasks left of each, in the planned order."""
        now, homes = time.monotonic(), self._usable()
        # A group whose tasks are held up by slow tools lets others go ahead.
        absent = Counter(each.group for home in homes for each in home.reservations if each.until <= now)
        waiting = {group: left for group, left in waiting.items() if absent[group] < 2} or waiting
        for home in homes:
            staying = home.present(now) if self._is_exclusive(home) else ()
            home.groups = [group for group in home.groups if group in waiting or group in staying]
            del home.groups[self._shape(home)[0] :]
        for home in homes:
            if len(home.groups) < self._shape(home)[0] and (group := _new_group(homes, waiting)) is not None:
                home.groups.append(group)
        with_room = (group for home in homes for group in self._with_room(home, now))
        return next((group for group in with_room if group in waiting), None)

    def reserve(self, group: Hashable) -> Reservation:
        """Take a place for a task of the group that `next_group` has just given."""
        now = time.monotonic()
        home = min(
            self._usable(), key=lambda each: (group not in self._with_room(each, now), len(each.reservations))
        )
        return Reservation(home, group)

    @contextmanager
    def asking(self) -> Iterator[Server | None]:
        """Hold the current task's place during a request. Gives the server of its lane, if it has one."""
        reservation = _current.get()
        if reservation is None or reservation.home.server not in self._homes:
            yield None
            return
        home = reservation.home
        reservation.until = time.monotonic() + max(home.server.unusual_wait_s, _MIN_ABSENCE_S)
        try:
            yield home.server
        finally:
            reservation.until = time.monotonic() + home.longest_absence_s

    def replied(self, server: Server, sent: float, now: float, work_s: float | None) -> None:
        home = self._homes[server]
        home.longest_absence_s = max(home.longest_absence_s, work_s or now - sent)
        if work_s:
            home.slots.replied(sent, now, work_s)

    def _usable(self) -> list[_ServerLanes]:
        homes, now = list(self._homes.values()), time.monotonic()
        return [home for home in homes if home.server.paused_until <= now] or homes

    def _shape(self, home: _ServerLanes) -> tuple[int, int]:
        """A server's number of lanes, and of tasks in each."""
        tasks, slots = home.server.limit.value, home.slots
        if self._concurrency:
            tasks = min(tasks, math.ceil(self._concurrency / len(self._usable())))
        if slots.is_final or (self._concurrency and slots.value >= tasks):
            return min(slots.value, tasks), 1
        return 1, tasks

    def _is_exclusive(self, home: _ServerLanes) -> bool:
        """Whether a lane's last tasks of one group must end before the next group begins.

        On one slot, each switch between two groups has all the tools read again. But waiting would slow a
        server that has many slots, so it is only for one that is not hosted and has shown that it is small.
        """
        server, tasks = home.server, self._shape(home)[1]
        is_known = bool(self._concurrency) or server.has_enough_replies
        is_small = is_known and tasks <= _MOST_IN_AN_EXCLUSIVE_LANE and server.url.startswith("http://")
        return tasks == 1 or is_small

    def _with_room(self, home: _ServerLanes, now: float) -> list[Hashable]:
        (lanes, tasks), present = self._shape(home), home.present(now)
        if present.total() >= lanes * tasks:
            return []
        return [group for group in home.groups if present[group] < tasks * home.groups.count(group)]


def _new_group(homes: list[_ServerLanes], waiting: Mapping[Hashable, int]) -> Hashable | None:
    """The first group that has no lane, or else the one with most to gain from another."""
    lanes = Counter(group for home in homes for group in home.groups)
    if unstarted := [group for group in waiting if not lanes[group]]:
        return unstarted[0]
    worthwhile = [group for group, left in waiting.items() if left >= _TASKS_WORTH_A_SECOND_LANE]
    return max(worthwhile, key=lambda group: waiting[group] / lanes[group], default=None)
