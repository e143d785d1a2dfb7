"""Starts jobs and passes on their results. Runs, sweeps and scoring again all go through this loop."""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from operator import attrgetter

import anyio
from anyio import to_thread
from msgspec import Struct, field

from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.data.records import TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.models import Model
from vakra_engine.models.scheduling.lanes import Lanes
from vakra_engine.runs.plan import Plan
from vakra_engine.runs.progress import TaskCounts, keeps_first_order
from vakra_engine.runs.schedule import tool_group
from vakra_engine.runs.settings import RunOptions, RunSettings
from vakra_engine.runs.task_runner import Executor, Job, TaskResult, open_task_runner

MAX_BYTES_IN_FLIGHT = 128 * 2**20  # of large tasks' records; one that is larger still goes alone
MIN_SLOTS = 4  # for a domain, however small its share: its tasks reuse the server's prefix cache
_LARGE_RECORD_BYTES = 256 * 2**10
_STARTS_BETWEEN_PAUSES = 16
_CAPACITY_TICK_S = 0.05  # capacity can also grow while no task ends


def open_executor(
    settings: RunSettings, options: RunOptions, suite: Suite, model: Model | None = None
) -> AbstractAsyncContextManager[Executor]:
    if options.executor == "local" and not options.workers:
        return open_task_runner(settings, suite, model, options.concurrency)
    from vakra_engine.runs.workers.pool import open_workers

    return open_workers(settings, options, suite)


def lanes_of(plan: Plan, model: Model | None) -> Lanes | None:
    """The lanes that the run's tasks start in. Workers have models of their own, and so none."""
    in_this_process = plan.options.executor == "local" and not plan.options.workers
    return model.lanes if model and in_this_process and not keeps_first_order(plan) else None


def large_bytes(suite: Suite, key: TaskKey) -> int:
    """The size of a task's records, or 0 if they are too small to matter for memory."""
    size = suite.record_bytes(key)
    return size if size > _LARGE_RECORD_BYTES else 0


def database_check(suite: Suite, keys: Iterable[TaskKey]) -> Callable[[], None]:
    """Make a function that raises `InputChanged` once the database of any of these tasks has changed."""
    one_of_each = list({key.domain: key for key in keys}.values())

    def check() -> None:
        for key in one_of_each:
            suite.check_unchanged(key)

    return check


class _DomainQueue(Struct):
    """The work of one domain that has not started yet."""

    group: Hashable
    blocks: deque[tuple[int, list[TaskKey]]] = field(default_factory=deque)  # each with its planned place
    jobs: deque[Job] = field(default_factory=deque)  # those left of the first block, once it is read
    share: float = 0.0  # of all tasks
    unstarted: int = 0  # jobs, counting one for each task that has not been read
    in_flight: int = 0


class TaskLoop:
    """Keeps as many jobs in flight as the executor has use for.

    Jobs start in the planned order, except that a domain is passed over while it holds its share of the
    slots, or while its next task is too large to hold beside those in flight. On a small server, `lanes`
    choose the domain in place of the shares.
    `read` gives the jobs of a block of tasks, and is called on a thread. `keep` stores a result.
    """

    def __init__(
        self,
        executor: Executor,
        progress: TaskCounts,
        read: Callable[[list[TaskKey]], list[Job]],
        keep: Callable[[TaskResult], Awaitable[None]],
        lanes: Lanes | None = None,
    ) -> None:
        self._executor = executor
        self._progress = progress
        self._read = read
        self._keep = keep
        self._lanes = lanes
        self._in_flight = 0
        self._bytes_in_flight = 0
        self._room = anyio.Event()

    async def run(self, blocks: Sequence[list[TaskKey]]) -> None:
        """Do every job. If `progress` says to stop, only those in flight are finished."""
        queues, started = _queues(blocks, tool_group if self._lanes else attrgetter("domain")), 0
        own_thread = anyio.CapacityLimiter(1)  # slow tasks may hold all the others
        async with task_group() as group:
            while queues and self._progress.stop is None:
                lanes = self._lanes if self._lanes and self._lanes.are_needed else None
                if (queue := self._next_queue(queues, lanes)) is None:
                    self._room = anyio.Event()
                    with anyio.move_on_after(_CAPACITY_TICK_S):
                        await self._room.wait()
                    continue
                if not queue.jobs:
                    block = queue.blocks[0][1]
                    queue.jobs.extend(await to_thread.run_sync(self._read, block, limiter=own_thread))
                    queue.unstarted += len(queue.jobs) - len(block)
                else:
                    self._count(queue, job := queue.jobs.popleft(), 1)
                    queue.unstarted -= 1
                    place = lanes.reserve(queue.group) if lanes else nullcontext()
                    group.start_soon(self._do, queue, job, place)
                    if (started := started + 1) % _STARTS_BETWEEN_PAUSES == 0:
                        await anyio.lowlevel.checkpoint()
                if not queue.jobs:
                    queue.blocks.popleft()
                    queues = sorted(
                        (each for each in queues if each.blocks), key=lambda each: each.blocks[0][0]
                    )

    def _next_queue(self, queues: list[_DomainQueue], lanes: Lanes | None) -> _DomainQueue | None:
        capacity = self._executor.capacity
        if self._in_flight >= capacity or not self._progress.can_afford(self._in_flight):
            return None
        ready = filter(self._fits_in_memory, queues[:1] if self._progress.needs_planned_order else queues)
        if lanes:
            by_group = {queue.group: queue for queue in ready}
            return by_group.get(lanes.next_group({group: each.unstarted for group, each in by_group.items()}))
        over_share = []
        for queue in ready:
            if queue.in_flight < max(MIN_SLOTS, int(capacity * queue.share)):
                return queue
            over_share.append(queue)
        return min(over_share, key=lambda queue: queue.in_flight / queue.share, default=None)

    def _fits_in_memory(self, queue: _DomainQueue) -> bool:
        size = queue.jobs[0].large_bytes if queue.jobs else 0
        return not size or not self._bytes_in_flight or size + self._bytes_in_flight <= MAX_BYTES_IN_FLIGHT

    def _count(self, queue: _DomainQueue, job: Job, change: int) -> None:
        queue.in_flight += change
        self._in_flight += change
        self._bytes_in_flight += change * job.large_bytes

    async def _do(self, queue: _DomainQueue, job: Job, place: AbstractContextManager[None]) -> None:
        with place:
            result = await self._executor.run(job)
        acting = None if job.trajectory else result.trajectory.usage.cost
        self._progress.add(result, (acting or 0.0) + (result.verdict.judge_usage.cost or 0.0))
        await self._keep(result)
        self._count(queue, job, -1)
        self._room.set()


def _queues(blocks: Sequence[list[TaskKey]], group_of: Callable[[TaskKey], Hashable]) -> list[_DomainQueue]:
    queues: dict[Hashable, _DomainQueue] = {}
    tasks = sum(map(len, blocks))
    for place, block in enumerate(blocks):
        group = group_of(block[0])
        queue = queues.setdefault(group, _DomainQueue(group))
        queue.unstarted += len(block)
        queue.blocks.append((place, block))
        queue.share += len(block) / tasks
    return list(queues.values())
