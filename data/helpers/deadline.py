"""Time limits that count only a task's own time.

Wall time would make a verdict depend on load: it goes on while the process is suspended, and while the event
loop is held up by other tasks. These limits use clocks that leave such time out.
"""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

import anyio

T = TypeVar("T")

_LOOP_TICK_S = 0.02
_PROCESS_TICK_S = 0.1
_TICK_SLACK = 1.5  # a tick that comes within this many intervals is on time
_STALL_S = 0.5


class _TickingClock:
    """A clock that runs only as long as `tick` is called on time. While a tick is late, it stands still."""

    def __init__(self, interval_s: float) -> None:
        self._longest_gap_s = interval_s * _TICK_SLACK
        # The reading, and the wall times between which it advances. One tuple, so that threads can share it.
        self._state = (0.0, 0.0, 0.0)

    def now(self) -> float:
        reading, since, until = self._state
        wall = time.monotonic()
        advance = (wall if wall < until else until) - since  # `min` and `max` would double the cost
        return reading + advance if advance > 0 else reading

    def tick(self) -> None:
        reading, wall = self.now(), time.monotonic()
        self._state = (reading, wall, wall + self._longest_gap_s)


class _ProcessClock(_TickingClock):
    """Stands still while the process is suspended. A thread ticks it, so it runs on in a blocked loop."""

    def __init__(self) -> None:
        super().__init__(_PROCESS_TICK_S)
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def start(self) -> None:
        with self._starting:
            if not (self._thread and self._thread.is_alive()):  # a forked process has lost it
                self.tick()
                self._thread = threading.Thread(target=self._keep_ticking, name="process-clock", daemon=True)
                self._thread.start()

    def _keep_ticking(self) -> None:
        while True:
            time.sleep(_PROCESS_TICK_S)
            self.tick()


class LoopClock(_TickingClock):
    """Measures waits. It stands still while the event loop is suspended, blocked or far behind.

    One timer ticks it for the whole loop, and only between `acquire` and `release`.
    """

    def __init__(self) -> None:
        super().__init__(_LOOP_TICK_S)
        self._users = 0
        self._ticked_at = math.inf  # infinite while there is no timer
        self._stall_ended_at = -math.inf

    def acquire(self) -> None:
        self._users += 1
        if self._ticked_at == math.inf:
            self._on_timer()

    def release(self) -> None:
        self._users -= 1

    def stalled_since(self, wall_time: float) -> bool:
        """Whether the loop has stood still for long since this `time.monotonic()`, as in a suspension."""
        return self._stall_ended_at > wall_time or time.monotonic() - self._ticked_at > _STALL_S

    def stop(self) -> None:
        """Stand still until `restart`, which must come before the loop runs anything else."""
        self._state = (self.now(), math.inf, self._state[2])

    def restart(self) -> None:
        self._state = (self._state[0], time.monotonic(), self._state[2])

    def _on_timer(self) -> None:
        self.tick()
        wall = time.monotonic()
        if wall - self._ticked_at > _STALL_S:
            self._stall_ended_at = wall
        self._ticked_at = wall if self._users else math.inf
        if self._users:
            asyncio.get_running_loop().call_later(_LOOP_TICK_S, self._on_timer)


_process_clock = _ProcessClock()
_loop_clocks: WeakKeyDictionary[asyncio.AbstractEventLoop, LoopClock] = WeakKeyDictionary()
_charged_to: ContextVar["Deadline | None"] = ContextVar("charged_to", default=None)


def loop_clock() -> LoopClock:
    """Return the clock of the running event loop."""
    loop = asyncio.get_running_loop()
    return _loop_clocks.get(loop) or _loop_clocks.setdefault(loop, LoopClock())


class Deadline:
    """Cancels the block that it guards once that has used `seconds`. With None it only measures.

    It counts waiting, by the `LoopClock`, and the execution of the code that is given to `run`.
    Pauses can nest and overlap: it counts only while there is none.
    """

    def __init__(self, seconds: float | None) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._scope = anyio.CancelScope()
        self._used = 0.0
        self._running_since = 0.0
        self._pauses = 1
        self._open = False
        self._executed_s = 0.0
        self._step_began: tuple[float, float] | None = None  # by the process clock, and in CPU time
        self._timer: asyncio.TimerHandle | None = None
        self._next_check = math.inf

    def __enter__(self) -> Self:
        self._clock = loop_clock()
        self._clock.acquire()
        self._scope.__enter__()
        self._open = True
        self.resume()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        self.pause()
        self._open = False
        self._stop_timer()
        self._clock.release()
        return self._scope.__exit__(kind, error, traceback)

    @property
    def elapsed_s(self) -> float:
        return self._used + (0.0 if self._pauses else self._now() - self._running_since)

    @property
    def remaining_s(self) -> float:
        return self._seconds - self.elapsed_s

    def pause(self) -> None:
        self._used = self.elapsed_s
        self._pauses += 1

    def resume(self, charge_s: float = 0.0) -> None:
        """End a pause, and count `charge_s` of it as the task's own time."""
        self._used += charge_s
        self._pauses -= 1
        if not self._pauses:
            self._running_since = self._now()
            if time.monotonic() + self._seconds - self._used < self._next_check:
                self._check()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()

    async def run(self, work: Awaitable[T]) -> T:
        """Await code that may block the loop, such as a user's agent, inside this deadline's block.

        The time for which it and the tasks that it starts hold the loop is charged to this deadline alone.
        """
        _process_clock.start()
        loop = asyncio.get_running_loop()
        if getattr(factory := loop.get_task_factory(), "func", None) is not _create_task:
            loop.set_task_factory(partial(_create_task, factory))
        token = _charged_to.set(self)
        try:
            result: T = await _TimedCoroutine(work.__await__(), self)
            return result
        finally:
            _charged_to.reset(token)

    def _run_step(self, step: Callable[..., T], *arguments: Any) -> T:
        """Run a coroutine up to its next wait, on this deadline's time and nobody else's."""
        if self._step_began or not self._open:
            return step(*arguments)
        self._clock.stop()
        self._step_began = (_process_clock.now(), time.thread_time())
        try:
            return step(*arguments)
        finally:
            self._executed_s += self._step_s()
            self._step_began = None
            self._clock.restart()
            if self.remaining_s <= 0:
                self._scope.cancel()

    def _step_s(self) -> float:
        if not self._step_began:
            return 0.0
        # Compiled code that keeps the GIL stops the process clock's thread too, but shows in CPU time.
        return max(_process_clock.now() - self._step_began[0], time.thread_time() - self._step_began[1])

    def _now(self) -> float:
        return self._clock.now() + self._executed_s + (self._step_s() if self._step_began else 0.0)

    def _check(self) -> None:
        """Cancel the block if its time is used up, or else check again at the earliest time that it can be.

        That is cheaper than moving the timer at each pause.
        """
        self._stop_timer()
        if self._pauses:
            return
        if (left := self.remaining_s) <= 0:
            self._scope.cancel()
        elif left < math.inf:
            self._next_check = time.monotonic() + left
            self._timer = asyncio.get_running_loop().call_later(max(left, 0.001), self._check)

    def _stop_timer(self) -> None:
        self._next_check = math.inf
        if self._timer:
            self._timer.cancel()


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TimeoutError` once the block has waited this long by the `LoopClock`."""
    with Deadline(seconds):
        yield
        return
    raise TimeoutError


class _TimedCoroutine(Coroutine[Any, Any, Any]):
    """Wraps a coroutine so that each of its steps is charged to a deadline."""

    def __init__(self, inner: Any, deadline: Deadline) -> None:
        self._inner = inner
        self._deadline = deadline

    def send(self, value: Any = None) -> Any:
        return self._deadline._run_step(self._inner.send, value)

    __next__ = send

    def throw(self, *error: Any) -> Any:
        return self._deadline._run_step(self._inner.throw, *error)

    def close(self) -> None:
        self._inner.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)  # asyncio and anyio inspect a task's coroutine


def _create_task(
    earlier_factory: Any, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
) -> "asyncio.Future[Any]":
    """Create a task. One that is started under `Deadline.run` is timed like the code that started it."""
    # A task that starts during a pause does the engine's work, such as a tool call's.
    if (deadline := _charged_to.get()) and not deadline._pauses and asyncio.iscoroutine(coroutine):
        coroutine = _TimedCoroutine(coroutine, deadline)
    if earlier_factory:
        task: asyncio.Future[Any] = earlier_factory(loop, coroutine, **options)
        return task
    return asyncio.Task(coroutine, loop=loop, **options)
