"""The errors of asking a model, for one task or for the whole run, and what they tell the user to do."""

from typing import Literal

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.models.protocol.server_errors import ServerErrorKind
from vakra_engine.models.providers import provider_named
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import Ending, ModelTurn

Party = Literal["model", "server", "setup"]
Part = Literal["server", "model", "tool calling"]  # the check of `vakra doctor` that an error fails
_FAULTS: dict[Ending, Party] = {
    "malformed_call": "model",
    "incomplete_reply": "model",
    "context_overflow": "setup",
    "timeout": "setup",
    "server_error": "server",
}
_PARTS: dict[ServerErrorKind, Part] = {
    "unknown_model": "model",
    "no_memory": "model",
    "unsupported_setting": "model",
    "no_tools": "tool calling",
}


class ModelFailure(Exception):
    """This request has no usable reply. Other tasks may still succeed."""

    def __init__(self, ending: Ending, message: str, turn: ModelTurn | None = None) -> None:
        super().__init__(ending, message, turn)
        self.ending: Ending = ending
        self.message = message
        self.turn = turn  # what the server last sent, if anything

    @property
    def fault(self) -> Party:
        """Who caused the failure."""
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


def key_variable(settings: ModelSettings) -> str:
    return settings.key_variable or provider_named(settings.provider).key_variable


def server_name(settings: ModelSettings, url: str) -> str:
    return f"The server at {url}" if url else f"Provider '{settings.provider}'"


def unreachable_error(settings: ModelSettings, reason: str) -> ModelUnavailable:
    start = "Start it with `ollama serve`" if settings.is_local else "Start it"
    place = " or ".join(settings.urls) or f"provider '{settings.provider}'"
    return ModelUnavailable(
        f"Cannot reach the model server at {place} ({reason}).",
        f"{start}, or give its address with --base-url.",
    )


def fatal_error(
    settings: ModelSettings, url: str, kind: ServerErrorKind, detail: str
) -> ModelUnavailable | None:
    """Build the error that stops the run, if the server would refuse every request in this way."""
    model, ollama = settings.model, settings.is_local
    variable = key_variable(settings) or "the provider's key"
    messages: dict[ServerErrorKind, tuple[str, str]] = {
        "key": ("refused the key", f"Set {variable} in the environment or in .env."),
        "quota": ("has no credit left for this key", "Add credit, then repeat the command."),
        "unknown_model": (
            f"has no model '{model}'",
            f"Get it with `ollama pull {model}`." if ollama else "Check --model.",
        ),
        "wrong_address": (
            f"does not serve '{model}' at this address",
            "Check --base-url and --provider. An OpenAI-compatible address usually ends in /v1.",
        ),
        "no_tools": (
            f"cannot call tools with '{model}'",
            "Choose a model with tool support, or turn tool calling on in the server.",
        ),
        "too_many_tools": ("refused this many tools", "Shortlist them with --top-k-tools 128 or fewer."),
        "unsupported_setting": (
            f"refused a setting for '{model}'",
            "Change the flag that it names. Some reasoning models take only --temperature 1.",
        ),
        "no_memory": (f"cannot load '{model}'", "Lower --context-size, or choose a smaller model."),
    }
    if kind not in messages:
        return None
    problem, next_step = messages[kind]
    return ModelUnavailable(
        f"{server_name(settings, url)} {problem} ({detail}).", next_step, _PARTS.get(kind, "server")
    )
