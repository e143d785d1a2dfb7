"""The two ways in which asking a model fails: for one task, or for the whole run."""

from typing import Literal

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.store.records import Ending, ModelTurn

Fault = Literal["model", "server", "setup"]
Part = Literal["server", "model", "tool calling"]
_FAULTS: dict[Ending, Fault] = {
    "malformed_call": "model",
    "incomplete_reply": "model",
    "context_overflow": "setup",
    "timeout": "setup",
    "server_error": "server",
}


class ModelFailure(Exception):
    """This request has no usable reply. Other tasks may still succeed."""

    def __init__(self, ending: Ending, message: str, turn: ModelTurn | None = None) -> None:
        super().__init__(ending, message, turn)
        self.ending: Ending = ending
        self.message = message
        self.turn = turn  # what the server last sent, if anything

    @property
    def fault(self) -> Fault:
        return _FAULTS[self.ending]

    def __str__(self) -> str:
        return self.message


class ModelUnavailable(VakraError):
    """No request can succeed: a refused key, an unknown model or a dead server."""

    def __init__(self, problem: str, next_step: str = "", part: Part = "server") -> None:
        super().__init__(problem, next_step)
        self.part = part


class Unreachable(Exception):
    """No connection could be made."""


class Interrupted(Exception):
    """The connection broke before the whole reply came."""


class Oversized(Exception):
    """The reply went past the size limit."""
