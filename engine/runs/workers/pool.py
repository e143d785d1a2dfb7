"""Shares tasks among workers by domain, so that each loads only part of the suite."""

import math
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from msgspec import Struct, structs

from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.data.records import Task
from vakra_engine.runs.settings import RunOptions, RunSettings
from vakra_engine.runs.task_runner import TaskResult
from vakra_engine.runs.workers import cluster, processes
from vakra_engine.runs.workers.messages import Worker, WorkerReply, WorkerSetup
from vakra_engine.store.records import Usage


class _WorkerLoad(Struct, eq=False):
    worker: Worker
    capacity: int = 1
    in_flight: int = 0
    domains: int = 0

    @property
    def has_room(self) -> bool:
        return self.in_flight < self.capacity

    def read(self, response: WorkerReply) -> None:
        if response.error:
            raise response.error
        self.capacity = response.capacity


class WorkerPool:
    """An `Executor`. A domain's tasks go to its own worker, and to another only when that one is full."""

    abandoned = Usage()

    def __init__(self, workers: Sequence[Worker], most: int | None) -> None:
        self._members = [_WorkerLoad(worker) for worker in workers]
        self._most = most or sys.maxsize
        self._homes: dict[str, list[_WorkerLoad]] = {}

    @property
    def capacity(self) -> int:
        return min(self._most, sum(member.capacity for member in self._members))

    async def start(self) -> None:
        async def start(member: _WorkerLoad) -> None:
            member.read(await member.worker.start())

        async with task_group() as group:
            for member in self._members:
                group.start_soon(start, member)

    async def play(self, task: Task, trial: int) -> TaskResult:
        member = self._place(task.key.domain)
        member.in_flight += 1
        response = await member.worker.play(task, trial)
        member.in_flight -= 1
        member.read(response)
        assert response.played is not None
        return response.played

    def _place(self, domain: str) -> _WorkerLoad:
        homes = self._homes.setdefault(domain, [])
        if ready := next((member for member in homes if member.has_room), None):
            return ready
        member = min(self._members, key=lambda each: (not each.has_room, each.domains, each.in_flight))
        if member not in homes:
            homes.append(member)
            member.domains += 1
        return member


@asynccontextmanager
async def open_workers(settings: RunSettings, options: RunOptions) -> AsyncIterator[WorkerPool]:
    count, open_all = options.workers, processes.open_workers
    if options.executor == "ray":
        cpus = await cluster.connect(options.ray_address)
        count, open_all = count or cpus, cluster.open_workers
    most = settings.model.concurrency if settings.model else options.concurrency
    count = min(count, most or count)
    if model := settings.model:
        # The addresses are fixed here, because another machine's environment may name others.
        settings = structs.replace(settings, model=structs.replace(model.share(count), base_urls=model.urls))
    scoring = structs.replace(
        settings.scoring, judge_concurrency=max(1, settings.scoring.judge_concurrency // count)
    )
    setup = WorkerSetup(
        structs.replace(settings, scoring=scoring), most and math.ceil(most / count), list(sys.path)
    )
    async with open_all(setup, count) as workers:
        pool = WorkerPool(workers, most)
        await pool.start()
        yield pool
