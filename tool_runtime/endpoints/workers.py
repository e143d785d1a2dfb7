"""Threads that run blocking calls for an event loop, at a fraction of an executor's cost for each."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

_T = TypeVar("_T")
_Job = tuple["asyncio.Future[Any]", Callable[[], Any]]


class Workers:
    """Starts a thread only when all the others are busy, so slow queries do not hold up quick ones."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def run(self, work: Callable[[], _T]) -> "asyncio.Future[_T]":
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        with self._lock:
            self._unfinished += 1
            if self._threads < min(self._unfinished, self._limit):
                threading.Thread(target=self._work, name="endpoint-worker", daemon=True).start()
                self._threads += 1
        self._jobs.put((future, work))
        return future

    def close(self) -> None:
        with self._lock:
            for _ in range(self._threads):
                self._jobs.put(None)
            self._threads = 0

    def _work(self) -> None:
        while job := self._jobs.get():
            self._do(*job)

    def _do(self, future: "asyncio.Future[Any]", work: Callable[[], Any]) -> None:
        result = error = None
        try:
            if not future.cancelled():
                result = work()
        except Exception as raised:
            error = raised
        with self._lock:
            self._unfinished -= 1
        with contextlib.suppress(RuntimeError):  # the loop has closed, and nobody is waiting
            future.get_loop().call_soon_threadsafe(_settle, future, result, error)


def _settle(future: "asyncio.Future[Any]", result: Any, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
