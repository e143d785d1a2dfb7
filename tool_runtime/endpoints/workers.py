"""The threads that run one database's queries for an event loop."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

SLOW_AT_ONCE = min(os.cpu_count() or 1, 8)
QUICK_AT_ONCE = 4
_IDLE_S = 5.0
_LONGEST_WAIT_S = 0.01

# It returns what to do once its thread counts as free, so that a caller's next job finds the same thread.
Job = Callable[[], Callable[[], object]]


class Workers:
    """Queues of jobs, arranged so that slow queries never take the threads that quick ones need.

    Every query starts as a quick one. One that proves slow goes on if it can take one of `slow_slots`.
    Otherwise it is stopped, and waits its turn in `slow`.
    """

    def __init__(self) -> None:
        self.slow_slots = threading.Semaphore(SLOW_AT_ONCE)
        self.slow = _ThreadPool(SLOW_AT_ONCE)
        self._first = _ThreadPool(1)
        self._others = _ThreadPool(SLOW_AT_ONCE + QUICK_AT_ONCE - 1)
        self._is_behind = False

    def submit_quick(self, job: Job, loop: asyncio.AbstractEventLoop) -> None:
        """Leave jobs to one thread while it keeps up. On tiny queries, more only pass the GIL around."""
        if not self._first.unfinished:
            self._is_behind = False
            self._first.submit(job)
        elif self._is_behind:
            self._others.submit(job)
        else:
            self._first.submit(partial(_run_if_unstarted, unstarted := [job]))
            loop.call_later(_LONGEST_WAIT_S, self._hurry, unstarted)

    def close(self) -> None:
        for pool in (self._first, self._others, self.slow):
            pool.close()

    def _hurry(self, unstarted: list[Job]) -> None:
        if unstarted:
            self._is_behind = True
            with suppress(RuntimeError):  # no thread could be started, so the first will get to it
                self._others.submit(partial(_run_if_unstarted, unstarted))


def _run_if_unstarted(unstarted: list[Job]) -> Callable[[], object]:
    try:
        job = unstarted.pop()
    except IndexError:
        return lambda: None
    return job()


class _ThreadPool:
    """Runs jobs in order, at a fraction of an executor's cost for each. An idle thread ends by itself."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self.unfinished = 0

    def submit(self, job: Job) -> None:
        with self._lock:
            if self._threads <= self.unfinished and self._threads < self._limit:
                threading.Thread(target=self._work, name="endpoint-worker", daemon=True).start()
                self._threads += 1
            self.unfinished += 1
            self._jobs.put(job)

    def close(self) -> None:
        with self._lock:
            for _ in range(self._threads):
                self._jobs.put(None)

    def _work(self) -> None:
        while True:
            if self._run_next():
                continue
            with self._lock:
                if self._threads > self.unfinished:
                    self._threads -= 1
                    return

    def _run_next(self) -> bool:
        try:
            job = self._jobs.get(timeout=_IDLE_S)
        except Empty:
            return False
        if job is None:
            return False
        afterwards = job()
        with self._lock:
            self.unfinished -= 1
        with suppress(RuntimeError):  # the caller's loop has closed, and nobody is waiting
            afterwards()
        return True
