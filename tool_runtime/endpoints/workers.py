"""The threads that run one database's queries for an event loop."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

SLOW_AT_ONCE = min(os.cpu_count() or 1, 8)
QUICK_AT_ONCE = 4
_IDLE_S = 5.0

# It returns what to do once its thread counts as free, so that a caller's next job finds the same thread.
Job = Callable[[], Callable[[], object]]


class Workers:
    """Two queues of jobs, arranged so that slow queries never take the threads that quick ones need.

    Every query starts in `quick`. One that proves slow goes on there if it can take one of `slow_slots`.
    Otherwise it is stopped, and waits its turn in `slow`.
    """

    def __init__(self) -> None:
        self.slow_slots = threading.Semaphore(SLOW_AT_ONCE)
        self.quick = _ThreadPool(SLOW_AT_ONCE + QUICK_AT_ONCE)
        self.slow = _ThreadPool(SLOW_AT_ONCE)

    def close(self) -> None:
        self.quick.close()
        self.slow.close()


class _ThreadPool:
    """Runs jobs in order, at a fraction of an executor's cost for each. An idle thread ends by itself."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def submit(self, job: Job) -> None:
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._limit:
                threading.Thread(target=self._work, name="endpoint-worker", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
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
                if self._threads > self._unfinished:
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
            self._unfinished -= 1
        with suppress(RuntimeError):  # the caller's loop has closed, and nobody is waiting
            afterwards()
        return True
