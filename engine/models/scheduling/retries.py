"""When a failed attempt is made again, and after how long."""

from typing import Literal

from msgspec import Struct

_EMPTY_RETRIES = 3  # each is paid for
_MAX_ATTEMPTS_WHILE_BUSY = 200


class RetryableFailure(Struct, frozen=True):
    """An attempt that failed in a way that may pass."""

    kind: Literal["busy", "transient", "empty", "hung", "unreachable"]
    words: str
    raw: str = ""
    paused: bool = False  # the server named a wait, which holds for the whole endpoint


class Retries:
    """One request's allowance. `answers` counts what the model has answered for anyone."""

    def __init__(self, allowed: int, answers: int) -> None:
        self.attempts = 0
        self.hangs = 0
        self._allowed = allowed
        self._answers = answers
        self._used = 0
        self._empty = 0

    def delay_after(self, retryable: RetryableFailure, answers: int) -> float | None:
        """The wait before the next attempt, or None if there is to be none."""
        self.attempts += 1
        self.hangs += retryable.kind == "hung"
        self._empty += retryable.kind == "empty"
        # Being turned away by a server that is serving others is a queue, not a failure.
        queued = (
            retryable.kind == "busy" and answers > self._answers and self.attempts < _MAX_ATTEMPTS_WHILE_BUSY
        )
        self._answers = answers
        self._used += not queued
        if self._used > self._allowed or self._empty > _EMPTY_RETRIES:
            return None
        if retryable.kind == "busy" and not retryable.paused:
            return min(0.05 * 2.0**self._used, 20.0)  # in all, long enough to outlast a minute's quota
        return min(0.03 * 1.55**self._used, 4.0)
