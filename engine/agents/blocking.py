"""The environment for programs without asyncio. Its event loop runs on a thread of its own."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from vakra_engine.agents.protocol import (
    Agent,
    AsyncEnvironment,
    AsyncEpisode,
    EpisodeResult,
    Messages,
    PromptMessage,
    Tools,
)
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import Task, TaskKey
from vakra_engine.models import ModelReply
from vakra_engine.store.records import ModelTurn, Step
from vakra_engine.tool_runtime.protocol import Tool

T = TypeVar("T")


class Environment:
    """Opens episodes of a suite's tasks. Any number may be open at once, from any threads."""

    def __init__(self, environment: AsyncEnvironment, loop: asyncio.AbstractEventLoop) -> None:
        self._environment = environment
        self._loop = loop

    @property
    def tasks(self) -> tuple[TaskKey, ...]:
        """The chosen tasks, in the suite's order."""
        return self._environment.tasks

    def open(self, task: TaskKey, trial: int = 0) -> "SyncEpisode":
        """Start a try at a task. One that is never finished needs no closing."""
        return SyncEpisode(_wait(self._environment.open(task, trial), self._loop), self._loop)


class SyncEpisode:
    """An `AsyncEpisode` whose methods block."""

    task: Task
    trial: int
    tools: tuple[Tool, ...]

    def __init__(self, episode: AsyncEpisode, loop: asyncio.AbstractEventLoop) -> None:
        self.task, self.trial, self.tools = episode.task, episode.trial, episode.tools
        self._episode = episode
        self._loop = loop

    @property
    def prompt(self) -> tuple[PromptMessage, ...]:
        return self._episode.prompt

    @property
    def table(self) -> dict[str, Any] | None:
        return self._episode.table

    @property
    def done(self) -> bool:
        return self._episode.done

    def call(self, name: str, arguments: Mapping[str, Any]) -> Step:
        return _wait(self._episode.call(name, arguments), self._loop)

    def ask(self, messages: Messages, tools: Tools | None = None) -> ModelReply:
        return _wait(self._episode.ask(messages, tools), self._loop)

    def record(self, turn: ModelTurn) -> None:
        self._episode.record(turn)

    def finish(self, answer: str) -> EpisodeResult:
        return _wait(self._episode.finish(answer), self._loop)

    def play(self, agent: Agent) -> EpisodeResult:
        return _wait(self._episode.play(agent), self._loop)


def _wait(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    if loop.is_closed():
        work.close()
        raise VakraError("The environment is closed.", "Use it and its episodes inside its `with` block.")
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        raise
