"""Shares tasks among workers by domain, so that each loads only part of the suite."""

import math
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from msgspec import Struct, structs

from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.data.suite import Suite
from vakra_engine.runs.settings import RunOptions, RunSettings
from vakra_engine.runs.task_runner import Job, TaskResult
from vakra_engine.runs.workers import cluster, processes
from vakra_engine.runs.workers.messages import Worker, WorkerSetup
from vakra_engine.store.records import Usage


class _WorkerLoad(Struct, eq=False):
    worker: Worker
    capacity: int = 1
    in_flight: int = 0
    domains: int = 0

    @property
    def has_room(self) -> bool:
        return self.in_flight < self.capacity

    async def ask(self, job: Job | None) -> TaskResult | None:
        self.in_flight += 1
        reply = await self.worker.ask(job)
        self.in_flight -= 1
        if reply.error:
            raise reply.error
        self.capacity = reply.capacity
        return reply.result


class WorkerPool:
    """Sends a domain's jobs to that domain's worker, and to another only when that one is full."""

    abandoned = Usage()

    def __init__(self, workers: Sequence[Worker], most: int | None) -> None:
        self.loads = [_WorkerLoad(worker) for worker in workers]
        self._most = most or sys.maxsize
        self._by_domain: dict[str, list[_WorkerLoad]] = {}

    @property
    def capacity(self) -> int:
        return min(self._most, sum(load.capacity for load in self.loads))

    async def run(self, job: Job) -> TaskResult:
        result = await self._place(job.key.domain).ask(job)
        assert result is not None
        return result

    def _place(self, domain: str) -> _WorkerLoad:
        assigned = self._by_domain.setdefault(domain, [])
        if ready := next((load for load in assigned if load.has_room), None):
            return ready
        load = min(self.loads, key=lambda each: (not each.has_room, each.domains, each.in_flight))
        if load not in assigned:
            assigned.append(load)
            load.domains += 1
        return load


@asynccontextmanager
async def open_workers(settings: RunSettings, options: RunOptions, suite: Suite) -> AsyncIterator[WorkerPool]:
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
    settings = structs.replace(settings, scoring=scoring)
    gold_folders = {number: folder.resolve() for number, folder in suite.gold_folders.items()}
    setup = WorkerSetup(settings, gold_folders, most and math.ceil(most / count), list(sys.path))
    async with open_all(setup, count) as workers:
        pool = WorkerPool(workers, most)
        async with task_group() as group:
            for load in pool.loads:
                group.start_soon(load.ask, None)
        yield pool
