"""The messages between a run and its workers, and how a worker answers them."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.suite import Suite
from vakra_engine.models import load_environment, open_model
from vakra_engine.runs.settings import RunSettings
from vakra_engine.runs.task_runner import Job, TaskResult, TaskRunner, open_task_runner

MAX_LOSSES = 3  # of the worker that holds one task


class WorkerSetup(Struct, frozen=True):
    settings: RunSettings
    gold_folders: dict[int, Path]
    concurrency: int | None
    import_path: list[str]  # so that a worker finds the user's agent where the parent did


class WorkerReply(Struct, frozen=True):
    capacity: int = 1
    result: TaskResult | None = None
    error: VakraError | None = None


class Worker(Protocol):
    async def ask(self, job: Job | None) -> WorkerReply:
        """Have a job done, by a replacement if the worker dies. Without a job, only start the worker."""


@asynccontextmanager
async def open_worker_runner(setup: WorkerSetup) -> AsyncIterator[TaskRunner]:
    sys.path.extend(folder for folder in setup.import_path if folder not in sys.path)
    load_environment()
    settings = setup.settings
    suite = Suite(settings.suite, settings.split, settings.upstream, gold_folders=setup.gold_folders)
    async with (
        open_model(settings.model) if settings.model else nullcontext() as model,
        open_task_runner(settings, suite, model, setup.concurrency) as runner,
    ):
        yield runner


async def respond(runner: TaskRunner, job: Job | None) -> WorkerReply:
    try:
        result = await runner.run(job) if job else None
    except VakraError as error:
        return failure(error)
    return WorkerReply(runner.capacity, result)


def failure(error: VakraError) -> WorkerReply:
    # A plain copy, since a subclass need not survive pickling.
    return WorkerReply(error=VakraError(error.problem, error.next_step))


def activity(job: Job | None) -> str:
    """What a worker was doing, for the message about its loss."""
    return f"it held task {job.key.uuid!r}" if job else "starting"
