"""The records that the model client returns."""

from typing import Any

from msgspec import Struct

from vakra_engine.store.records import ModelTurn


class ToolCall(Struct, frozen=True):
    id: str  # unique in its conversation
    name: str  # the tool's own name, whatever alias the server saw
    arguments: dict[str, Any]
    malformed: str | None = None  # the raw arguments, where they could not be read


class ModelReply(Struct, frozen=True):
    turn: ModelTurn
    calls: tuple[ToolCall, ...] = ()
    text_calls: tuple[ToolCall, ...] = ()  # calls that the model wrote as text, which are not to be run

    @property
    def text(self) -> str:
        """What the model said, without its reasoning."""
        return self.turn.content


class ModelInfo(Struct, frozen=True, omit_defaults=True):
    """What the server says about the model. Whatever it does not say is None."""

    digest: str | None = None
    quantisation: str | None = None
    parameter_size: str | None = None
    context_size: int | None = None
    server_version: str | None = None
    supports_tools: bool | None = None
