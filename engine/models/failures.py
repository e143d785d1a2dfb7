"""The errors and warnings of asking a model, and what they tell the user to do."""

import logging
import re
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
    "dropped_call": "model",
    "incomplete_reply": "model",
    "context_overflow": "setup",
    "timeout": "setup",
    "server_error": "server",
}
_PARTS: dict[ServerErrorKind, Part] = {
    "unknown_model": "model",
    "no_memory": "model",
    "no_tools": "tool calling",
}
_FLAG = re.compile(
    r"(?<=[ `]--)(?=provider|model\b|base-url|context-size|temperature|reasoning|key-variable)"
)
_SIGN_IN = re.compile(r'"signin_url": ?"(https://[!#-~]{1,500})"')
_log = logging.getLogger(__name__)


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


class SettingRefused(ModelUnavailable):
    """The server refuses a setting, so it would refuse every request."""

    def __init__(
        self, problem: str, next_step: str = "", part: Part = "model", flags: tuple[str, ...] = ()
    ) -> None:
        super().__init__(problem, next_step, part)
        self.flags = flags


class ModelWarnings:
    """Logs each kind of warning about one open model once, and keeps it for the run's notes."""

    def __init__(self, *, is_judge: bool) -> None:
        self.is_judge = is_judge
        self.by_topic: dict[str, str] = {}

    def add(self, topic: str, message: str) -> None:
        if topic not in self.by_topic:
            self.by_topic[topic] = self._with_own_flags(message)
            _log.warning("%s", self.by_topic[topic])

    def flag(self, name: str) -> str:
        return f"--judge-{name}" if self.is_judge else f"--{name}"

    def reword(self, error: ModelUnavailable) -> ModelUnavailable:
        """Make an error's next step name this model's flags, and return the error."""
        error.next_step = self._with_own_flags(error.next_step)
        return error

    def _with_own_flags(self, advice: str) -> str:
        return _FLAG.sub("judge-", advice) if self.is_judge else advice


class Loading(Exception):
    """The server is up, but still loading its model."""


class Unreachable(Exception):
    """No connection could be made."""


class Interrupted(Exception):
    """The connection broke before the whole reply came."""


class Oversized(Exception):
    """The reply went past the size limit."""


CONNECTION_ERRORS = (Unreachable, Interrupted, Oversized, TimeoutError)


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


def not_loaded_error(settings: ModelSettings, url: str, reason: str) -> ModelUnavailable:
    return ModelUnavailable(
        f"{server_name(settings, url)} did not load '{settings.model}' ({reason}).",
        "Lower --context-size, or choose a smaller model." if settings.is_local else "See the server's log.",
        "model",
    )


def fatal_error(
    settings: ModelSettings, url: str, kind: ServerErrorKind, detail: str, raw: str
) -> ModelUnavailable | None:
    """Build the error that stops the run, if the server would refuse every request in this way."""
    model, ollama = settings.model, settings.is_local
    variable = key_variable(settings) or "the provider's key"
    get_access = f"Set {variable} in the environment or in .env."
    if sign_in := _SIGN_IN.search(raw):
        address = sign_in[1].replace("\\u0026", "&")  # as Go writes `&` in JSON
        get_access = f"Run `ollama signin`, or sign in at {address}"
    messages: dict[ServerErrorKind, tuple[str, str]] = {
        "key": ("needs you to sign in" if sign_in else "refused the key", get_access),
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
        "no_memory": (f"cannot load '{model}'", "Lower --context-size, or choose a smaller model."),
    }
    if kind not in messages:
        return None
    problem, next_step = messages[kind]
    return ModelUnavailable(
        f"{server_name(settings, url)} {problem} ({detail}).", next_step, _PARTS.get(kind, "server")
    )
