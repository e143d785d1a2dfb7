"""What passes between a run and its workers, and what every worker does with it."""

import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import Task
from vakra_engine.data.suite import Suite
from vakra_engine.models import load_environment, open_model
from vakra_engine.runs.settings import RunSettings
from vakra_engine.runs.task_runner import TaskResult, TaskRunner, open_task_runner

MAX_LOSSES = 3  # of the worker that holds one task


class WorkerSetup(Struct, frozen=True):
    settings: RunSettings
    concurrency: int | None
    import_path: list[str]  # so that a worker finds the user's agent where the parent did


class WorkerReply(Struct, frozen=True):
    capacity: int = 1
    played: TaskResult | None = None
    error: VakraError | None = None


class Worker(Protocol):
    async def start(self) -> WorkerReply: ...

    async def play(self, task: Task, trial: int) -> WorkerReply:
        """A task whose worker dies is played again by its replacement."""


@asynccontextmanager
async def open_worker_runner(setup: WorkerSetup) -> AsyncIterator[TaskRunner]:
    sys.path.extend(folder for folder in setup.import_path if folder not in sys.path)
    load_environment()
    settings = setup.settings
    suite = Suite(settings.suite, settings.split, settings.upstream)
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(open_model(settings.model)) if settings.model else None
        yield await stack.enter_async_context(open_task_runner(settings, suite, model, setup.concurrency))


async def respond(runner: TaskRunner, task: Task, trial: int) -> WorkerReply:
    try:
        played = await runner.play(task, trial)
    except VakraError as error:
        return failure(error)
    return WorkerReply(runner.capacity, played)


def failure(error: VakraError) -> WorkerReply:
    # A plain copy, since a subclass need not survive pickling.
    return WorkerReply(error=VakraError(error.problem, error.next_step))


def keeps_dying(what: str) -> VakraError:
    return VakraError(
        f"A worker died {MAX_LOSSES + 1} times while {what}.",
        "Check the machine's memory, or repeat the command without workers to see the cause.",
    )
