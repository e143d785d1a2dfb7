"""A task's time limit, which stands still while the task waits its turn."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

import anyio


class Deadline:
    """Cancels the block that it guards once `seconds` have been used; None never does."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._scope = anyio.CancelScope()
        self._used = 0.0
        self._running_since = 0.0
        self._pauses = 1
        self._timer: asyncio.TimerHandle | None = None
        self._next_check = math.inf

    def __enter__(self) -> Self:
        self._scope.__enter__()
        self.resume()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        self.pause()
        self._stop_timer()
        return self._scope.__exit__(kind, error, traceback)

    @property
    def elapsed_s(self) -> float:
        return self._used + (0.0 if self._pauses else time.monotonic() - self._running_since)

    @property
    def remaining_s(self) -> float:
        return self._seconds - self.elapsed_s

    def pause(self) -> None:
        self._used = self.elapsed_s
        self._pauses += 1

    def resume(self, charge_s: float = 0.0) -> None:
        """End a pause, of which `charge_s` was the task's own time after all."""
        self._used += charge_s
        self._pauses -= 1
        if not self._pauses:
            self._running_since = time.monotonic()
            if self._running_since + self._seconds - self._used < self._next_check:
                self._check()

    def _check(self) -> None:
        """Pauses only put the end off, so one timer that looks again is cheaper than moving it each time."""
        self._stop_timer()
        if self._pauses:
            return
        if (left := self.remaining_s) <= 0:
            self._scope.cancel()
        else:
            self._next_check = time.monotonic() + left
            self._timer = asyncio.get_running_loop().call_later(max(left, 0.001), self._check)

    def _stop_timer(self) -> None:
        self._next_check = math.inf
        if self._timer:
            self._timer.cancel()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()
