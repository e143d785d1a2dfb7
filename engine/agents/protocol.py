"""What an agent is, and all that it is given."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, Protocol

from msgspec import Struct

from vakra_engine.data.records import Task
from vakra_engine.store.records import ModelTurn, Step
from vakra_engine.tool_runtime.protocol import Tool


class PromptMessage(Struct, frozen=True):
    role: Literal["system", "user", "assistant"]
    content: str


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

    def record(self, turn: ModelTurn) -> None:
        """Keep a model's reply, with its tokens and cost. Later calls are taken to be that turn's."""


Agent = Callable[[Episode], Awaitable[str]]
"""Works on an episode and returns its answer: an async function, or an object with an async `__call__`."""
