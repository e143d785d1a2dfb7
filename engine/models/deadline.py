"""A task's time limit, which stands still while the task waits its turn."""

import math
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

    def __enter__(self) -> Self:
        self._scope.__enter__()
        self.resume()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        self.pause()
        return self._scope.__exit__(kind, error, traceback)

    @property
    def expired(self) -> bool:
        return self._scope.cancelled_caught

    @property
    def elapsed_s(self) -> float:
        return self._used + (0.0 if self._pauses else anyio.current_time() - self._running_since)

    @property
    def remaining_s(self) -> float:
        return self._seconds - self.elapsed_s

    def pause(self) -> None:
        self._used = self.elapsed_s
        self._pauses += 1
        self._scope.deadline = math.inf

    def resume(self, charge_s: float = 0.0) -> None:
        """End a pause, of which `charge_s` was the task's own time after all."""
        self._used += charge_s
        self._pauses -= 1
        if not self._pauses:
            self._running_since = anyio.current_time()
            self._scope.deadline = self._running_since + self._seconds - self._used

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()
