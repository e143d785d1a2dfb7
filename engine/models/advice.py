"""What to tell the user when a model cannot be used at all."""

from vakra_engine.models.failures import ModelUnavailable, Part
from vakra_engine.models.protocol.server_errors import ServerErrorKind
from vakra_engine.models.providers import provider_named
from vakra_engine.models.settings import ModelSettings

_PARTS: dict[ServerErrorKind, Part] = {
    "unknown_model": "model",
    "no_memory": "model",
    "unsupported_setting": "model",
    "no_tools": "tool calling",
}


def key_variable(settings: ModelSettings) -> str:
    return settings.key_variable or provider_named(settings.provider).key_variable


def server_name(settings: ModelSettings, url: str) -> str:
    return f"The server at {url}" if url else f"Provider '{settings.provider}'"


def unreachable(settings: ModelSettings, reason: str) -> ModelUnavailable:
    start = "Start it with `ollama serve`" if settings.is_local else "Start it"
    place = " or ".join(settings.urls) or f"provider '{settings.provider}'"
    return ModelUnavailable(
        f"Cannot reach the model server at {place} ({reason}).",
        f"{start}, or give its address with --base-url.",
    )


def fatal_refusal(
    settings: ModelSettings, url: str, kind: ServerErrorKind, words: str
) -> ModelUnavailable | None:
    """The error that stops a run, if this refusal would meet every request."""
    model, ollama = settings.model, settings.is_local
    variable = key_variable(settings) or "the provider's key"
    advice: dict[ServerErrorKind, tuple[str, str]] = {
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
    if kind not in advice:
        return None
    problem, next_step = advice[kind]
    return ModelUnavailable(
        f"{server_name(settings, url)} {problem} ({words}).", next_step, _PARTS.get(kind, "server")
    )
