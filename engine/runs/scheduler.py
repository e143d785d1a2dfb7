"""Starts tasks in their scheduled order, as many at once as the executor has use for."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import islice

import anyio
from anyio import to_thread

from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.data.records import Task
from vakra_engine.runs import schedule
from vakra_engine.runs.plan import Plan
from vakra_engine.runs.progress import RunProgress
from vakra_engine.runs.task_runner import Executor, TaskResult

_READ_AHEAD = 64
_STARTS_BETWEEN_PAUSES = 16
_CAPACITY_TICK_S = 0.05  # capacity can also grow while no task ends


class TaskScheduler:
    def __init__(
        self,
        plan: Plan,
        progress: RunProgress,
        executor: Executor,
        keep: Callable[[TaskResult], Awaitable[None]],
    ) -> None:
        self._plan = plan
        self._progress = progress
        self._executor = executor
        self._keep = keep
        self._in_flight = 0
        self._room = anyio.Event()

    async def play_pending(self) -> None:
        """Ends once every task is played, or the ledger says to stop and those in flight have finished."""
        jobs = self._jobs()
        async with task_group() as group:
            while batch := await to_thread.run_sync(lambda: list(islice(jobs, _READ_AHEAD))):
                for started, (task, trial) in enumerate(batch, 1):
                    if not await self._wait_for_room():
                        return
                    self._in_flight += 1
                    group.start_soon(self._play, task, trial)
                    if started % _STARTS_BETWEEN_PAUSES == 0:
                        await anyio.lowlevel.checkpoint()

    def _jobs(self) -> Iterator[tuple[Task, int]]:
        plan, pending = self._plan, self._progress.pending_trials
        for block in schedule.blocks(plan.order, plan.round_size, plan.settings.seed):
            tasks = [plan.suite.task(key) for key in block if pending(key)]
            for task in schedule.by_shared_prefix(tasks):
                yield from ((task, trial) for trial in pending(task.key))

    async def _wait_for_room(self) -> bool:
        while self._progress.stop is None:
            if self._in_flight < self._executor.capacity and self._progress.can_afford(self._in_flight):
                return True
            self._room = anyio.Event()
            with anyio.move_on_after(_CAPACITY_TICK_S):
                await self._room.wait()
        return False

    async def _play(self, task: Task, trial: int) -> None:
        played = await self._executor.play(task, trial)
        self._progress.add(played)
        await self._keep(played)
        self._in_flight -= 1
        self._room.set()
