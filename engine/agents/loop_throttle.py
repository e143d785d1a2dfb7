"""Keeps each pass of the event loop short when replies come faster than they can be worked on."""

import asyncio
from collections import deque

TASKS_IN_A_PASS = 8


class LoopThrottle:
    """Lets a few tasks go on in each pass, in the order they came.

    Without it, one pass would work on every reply that had arrived. Timers, Ctrl-C and the reading of
    later replies would wait for that, and the wait would be taken for the server's.
    """

    def __init__(self) -> None:
        self._admitted = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    def admit(self) -> asyncio.Future[None] | None:
        """What the task has to wait for, if it cannot go on in this pass."""
        loop = asyncio.get_running_loop()
        if self._admitted >= TASKS_IN_A_PASS:
            self._waiting.append(turn := loop.create_future())
            return turn
        if not self._admitted:
            loop.call_soon(self._next_pass)
        self._admitted += 1
        return None

    def _next_pass(self) -> None:
        self._admitted = 0
        while self._waiting and self._admitted < TASKS_IN_A_PASS:
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
                self._admitted += 1
        if self._admitted:
            asyncio.get_running_loop().call_soon(self._next_pass)
