"""Starts jobs and passes on their results. Runs, sweeps and scoring again all go through this loop."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

import anyio
from anyio import to_thread

from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.data.records import TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.models import Model
from vakra_engine.runs.progress import TaskCounts
from vakra_engine.runs.settings import RunOptions, RunSettings
from vakra_engine.runs.task_runner import Executor, Job, TaskResult, open_task_runner

_STARTS_BETWEEN_PAUSES = 16
_CAPACITY_TICK_S = 0.05  # capacity can also grow while no task ends


def open_executor(
    settings: RunSettings, options: RunOptions, suite: Suite, model: Model | None = None
) -> AbstractAsyncContextManager[Executor]:
    if options.executor == "local" and not options.workers:
        return open_task_runner(settings, suite, model, options.concurrency)
    from vakra_engine.runs.workers.pool import open_workers

    return open_workers(settings, options, suite)


class TaskLoop:
    """Keeps as many jobs in flight as the executor has use for.

    `read` gives the jobs of a block of tasks, and is called on a thread. `keep` stores a result.
    """

    def __init__(
        self,
        executor: Executor,
        progress: TaskCounts,
        read: Callable[[list[TaskKey]], list[Job]],
        keep: Callable[[TaskResult], Awaitable[None]],
    ) -> None:
        self._executor = executor
        self._progress = progress
        self._read = read
        self._keep = keep
        self._in_flight = 0
        self._room = anyio.Event()

    async def run(self, blocks: Sequence[list[TaskKey]]) -> None:
        """Do every job. If `progress` says to stop, only those in flight are finished."""
        async with task_group() as group:
            for block in blocks:
                for started, job in enumerate(await to_thread.run_sync(self._read, block), 1):
                    if not await self._wait_for_room():
                        return
                    self._in_flight += 1
                    group.start_soon(self._do, job)
                    if started % _STARTS_BETWEEN_PAUSES == 0:
                        await anyio.lowlevel.checkpoint()

    async def _wait_for_room(self) -> bool:
        while self._progress.stop is None:
            if self._in_flight < self._executor.capacity and self._progress.can_afford(self._in_flight):
                return True
            self._room = anyio.Event()
            with anyio.move_on_after(_CAPACITY_TICK_S):
                await self._room.wait()
        return False

    async def _do(self, job: Job) -> None:
        result = await self._executor.run(job)
        acting = None if job.trajectory else result.trajectory.usage.cost
        self._progress.add(result, (acting or 0.0) + (result.verdict.judge_usage.cost or 0.0))
        await self._keep(result)
        self._in_flight -= 1
        self._room.set()
