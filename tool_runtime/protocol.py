"""What every kind of tool offers to its callers."""

import sys
from collections.abc import Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import Struct

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.data.records import StartingTable

if TYPE_CHECKING:
    from vakra_engine._core.table import Table

PREVIEW_ROWS = 3  # of a table, in the reply that gives its handle
# `control` tools belong to a fault profile and never yield data.
ToolKind = Literal["chaining", "endpoint", "retriever", "external", "control"]


class Tool(Struct, frozen=True, eq=False):
    """A tool as it is offered to an agent.

    Tools are compared by identity: a source builds each once, so callers can memoise its encodings.
    """

    name: str
    description: str
    input_schema: dict[str, Any]
    kind: ToolKind


class Reply(Struct, frozen=True):
    """The answer to one tool call.

    `text` and `value` may be huge, so the engine reads `head`, `length` and `columns` where it can.
    """

    text: str = ""  # what the agent sees
    is_error: bool = False  # MCP's flag, which upstream leaves off for many failures
    failed: bool = False  # the call gave no result, whatever the flag says
    value: Any = None  # the whole result: a `_core` table, a number, a list, or the reply's JSON value
    handle: str | None = None  # where a chaining session stored a table
    fault: str | None = None  # the fault injected into this call
    over_budget: bool = False  # it failed by running past its budget of steps, CPU time or memory

    def head(self, limit: int) -> str:
        """The first `limit` characters of `text`."""
        return self.text[:limit]

    def length(self) -> int:
        """The number of characters in `text`."""
        return len(self.text)

    def weight(self) -> int:
        """Roughly the work of reading the result, counted in characters. It takes no time to find."""
        return self.length()

    def columns(self) -> "Table | None":
        """The rows of `value` as core columns, named by their keys, if the reply holds them that way."""
        return None


def refusal(text: str) -> Reply:
    """The reply to a call that gave no result, with MCP's error flag."""
    return Reply(text, is_error=True, failed=True)


class LazyReply(Reply, frozen=True, dict=True):
    """A reply whose `text` and `value` are made only if they are read.

    A subclass adds the fields that hold its result, and overrides `head` and `_value`. If the result can be
    large, it also overrides `length` and `columns`.
    """

    @lazy  # type: ignore[misc]
    def text(self) -> str:
        return self.head(sys.maxsize)

    @lazy  # type: ignore[misc]
    def value(self) -> Any:
        return self._value()

    def head(self, limit: int) -> str:
        raise NotImplementedError

    def _value(self) -> Any:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        fields = attrgetter(*Reply.__struct_fields__)
        return isinstance(other, Reply) and fields(self) == fields(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class ToolSession(Protocol):
    """The tools of one trajectory.

    Bad names and arguments give a failed reply. Only a fault of the suite or the machine raises `VakraError`.
    """

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The same tuple object for every session that has the same tools."""

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Run a call on this thread, which may block."""

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Run a call without holding up the event loop."""


class ToolSource(Protocol):
    """Holds what the sessions of one kind of tool share. Safe to use from several threads."""

    def session(self, domain: str, start: StartingTable | None = None) -> ToolSession:
        """A fresh session. It may block while a domain or table loads, and raises `VakraError`."""

    def is_loaded(self, domain: str, start: StartingTable | None = None) -> bool:
        """Whether `session` would return at once, and so may be called on the event loop."""

    def close(self) -> None: ...
