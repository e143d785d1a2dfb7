"""What passes between a run and its workers, and what every worker does with it."""

import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

from msgspec import Struct

from vakra_engine.data.errors import VakraError
from vakra_engine.data.records import Task
from vakra_engine.data.suite import Suite
from vakra_engine.models import load_environment, open_model
from vakra_engine.runs.player import Played, Player, open_player
from vakra_engine.runs.settings import RunSettings

MAX_LOSSES = 3  # of the worker that holds one task


class Briefing(Struct, frozen=True):
    settings: RunSettings
    concurrency: int | None
    import_path: list[str]  # so that a worker finds the user's agent where the parent did


class Response(Struct, frozen=True):
    capacity: int = 1
    played: Played | None = None
    error: VakraError | None = None


class Worker(Protocol):
    async def start(self) -> Response: ...

    async def play(self, task: Task, trial: int) -> Response:
        """A task whose worker dies is played again by its replacement."""


@asynccontextmanager
async def open_briefed_player(briefing: Briefing) -> AsyncIterator[Player]:
    sys.path.extend(folder for folder in briefing.import_path if folder not in sys.path)
    load_environment()
    settings = briefing.settings
    suite = Suite(settings.suite, settings.split, settings.upstream)
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(open_model(settings.model)) if settings.model else None
        yield await stack.enter_async_context(open_player(settings, suite, model, briefing.concurrency))


async def respond(player: Player, task: Task, trial: int) -> Response:
    try:
        played = await player.play(task, trial)
    except VakraError as error:
        return failure(error)
    return Response(player.capacity, played)


def failure(error: VakraError) -> Response:
    # A plain copy, since a subclass need not survive pickling.
    return Response(error=VakraError(error.problem, error.next_step))


def keeps_dying(what: str) -> VakraError:
    return VakraError(
        f"A worker died {MAX_LOSSES + 1} times while {what}.",
        "Check the machine's memory, or repeat the command without workers to see the cause.",
    )
