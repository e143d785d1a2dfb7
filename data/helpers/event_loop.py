"""Starts the event loop of a command, and stops it on a signal."""

import asyncio
import gc
import signal
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.from_thread import start_blocking_portal

from vakra_engine.data.helpers.errors import first_error

T = TypeVar("T")

LOOP_OPTIONS = {"use_uvloop": sys.platform != "win32"}
# The middle generation is kept small, because the loop stands still while one is collected.
_COLLECTION_THRESHOLDS = (8_000, 1, 100)
_CLEAN_STOP_S = 1.5
_exit_timer: ContextVar[threading.Timer | None] = ContextVar("exit_timer", default=None)


def run_to_end(main: Callable[[], Awaitable[T]]) -> T:
    """Run `main` on a new loop. Ctrl-C and SIGTERM cancel it, and then raise `KeyboardInterrupt`."""
    if _in_event_loop():  # as in a notebook
        with start_blocking_portal(backend_options=LOOP_OPTIONS) as portal:
            return portal.call(main)
    with _fewer_collections():
        return anyio.run(_until_signalled, main, backend_options=LOOP_OPTIONS)


@contextmanager
def exit_after_signal(exit_now: Callable[[], None]) -> Iterator[None]:
    """Call `exit_now` on another thread if the process still lives shortly after a signal cancelled its loop.

    This is for commands: a thread in a library's code, or in a user's, cannot be cancelled.
    """
    timer = threading.Timer(_CLEAN_STOP_S, exit_now)
    timer.daemon = True
    token = _exit_timer.set(timer)
    try:
        yield
    finally:
        _exit_timer.reset(token)


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises its first error as it is: the others are mostly the same fault again."""
    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as errors:
        error = first_error(errors)
        raise error from error.__cause__


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def _until_signalled(main: Callable[[], Awaitable[T]]) -> T:
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        return await main()

    loop, timer, scope = asyncio.get_running_loop(), _exit_timer.get(), anyio.CancelScope()

    # Not one of the loop's handlers, which would wait for an agent that blocks the loop.
    def on_signal(*_: object) -> None:
        # A second signal ends the process the usual way.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        loop.call_soon_threadsafe(scope.cancel)
        if timer:
            timer.start()

    earlier = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with scope:
            return await main()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
    raise KeyboardInterrupt


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Collect garbage less often. With thousands of tasks in flight, it would take a fifth of the time."""
    before = gc.get_threshold()
    gc.set_threshold(*_COLLECTION_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
