"""What an agent is, all that it is given, and the environment that scores it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from vakra_engine.data.records import Task, TaskKey
from vakra_engine.models import ModelReply
from vakra_engine.store.records import Cause, ModelTurn, Outcome, Step, Trajectory, Verdict
from vakra_engine.store.records import PromptMessage as PromptMessage
from vakra_engine.tool_runtime.protocol import Tool

Messages = str | Sequence[PromptMessage | ModelReply | Mapping[str, Any]]
"""One question, or a history of the prompt's messages, the model's replies and dicts in OpenAI's form."""
Tools = Sequence[Tool | Mapping[str, Any]]
"""Tools of an episode, or an agent's own as dicts in OpenAI's form."""


class Episode(Protocol):
    """One try at one task. It never holds gold."""

    @property
    def task(self) -> Task: ...

    @property
    def trial(self) -> int: ...

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools on offer, after shortlisting. No other can be called."""

    @property
    def prompt(self) -> tuple[PromptMessage, ...]:
        """What the built-in agent sends first: instructions and policy, earlier turns, the question."""

    @property
    def table(self) -> dict[str, Any] | None:
        """In capability 1, the starting table's preview: `handle`, `num_records` and `key_details`."""

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Step:
        """Run a tool and record the call. A bad call gives a step that has `failed`, never an exception."""

    async def ask(self, messages: Messages, tools: Tools | None = None) -> ModelReply:
        """Ask the run's model, and record its reply as a turn. The calls in the reply are not run.

        Args:
            tools: What the model may call. By default, all of the episode's.

        Raises:
            ModelFailure: The reply cannot be used, or the messages do not fit the model's context.
        """

    def record(self, turn: ModelTurn) -> None:
        """Keep a reply of a model of your own, with its cost. Later calls are taken to be that turn's."""


Agent = Callable[[Episode], Awaitable[str]]
"""Works on an episode and returns its answer: an async function, or an object with an async `__call__`."""


class EpisodeResult(Struct, frozen=True):
    """How an episode was scored."""

    reward: float  # 1 for a pass; 0 for a failure, an error and an undecided answer
    matched: bool  # whether the calls gave gold's results
    policy: Outcome | None  # None where no policy was checked
    cause: Cause | None
    verdict: Verdict
    trajectory: Trajectory


class AsyncEpisode(Episode, Protocol):
    """An episode that its caller steps and finishes."""

    @property
    def done(self) -> bool:
        """Whether it has met a limit or been finished. Past a limit, calls fail and are not recorded."""

    async def finish(self, answer: str) -> EpisodeResult:
        """Score the calls and the answer. An episode is finished once."""

    async def play(self, agent: Agent) -> EpisodeResult:
        """Let an agent work under the deadline, then finish with its answer or with what went wrong."""


class AsyncEnvironment(Protocol):
    """Opens episodes of a suite's tasks. Any number may be open at once, on the loop that opened it."""

    @property
    def tasks(self) -> tuple[TaskKey, ...]:
        """The chosen tasks, in the suite's order."""

    async def open(self, task: TaskKey, trial: int = 0) -> AsyncEpisode:
        """Start a try at a task. One that is never finished needs no closing.

        Raises:
            VakraError: There is no such task, its tools are not available, or it is too large.
        """
