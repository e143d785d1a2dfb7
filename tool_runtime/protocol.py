"""What every kind of tool offers to its callers."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from msgspec import Struct

from vakra_engine.data.records import StartingTable

# `control` tools belong to a fault profile and never yield data.
ToolKind = Literal["chaining", "endpoint", "retriever", "external", "control"]


class Tool(Struct, frozen=True, eq=False):
    """Compared by identity: a source builds each tool once, so callers can memoise its encodings."""

    name: str
    description: str
    input_schema: dict[str, Any]
    kind: ToolKind


class Reply(Struct, frozen=True):
    text: str  # what the agent sees
    is_error: bool = False  # MCP's flag, which upstream leaves off for many failures
    failed: bool = False  # the call gave no result, whatever the flag says
    value: Any = None  # the whole result: a `_core` table, a number, a list, or the reply's JSON value
    handle: str | None = None  # where a chaining session stored a table
    fault: str | None = None  # the fault injected into this call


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
