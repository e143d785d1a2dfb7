"""The differences between Ollama's and OpenAI's chat protocols, in requests and in replies."""

from abc import ABC, abstractmethod
from typing import Any

from msgspec import Struct

from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.wire import count, mapping
from vakra_engine.models.providers import provider_named
from vakra_engine.models.settings import ModelSettings


class Completion(Struct, frozen=True):
    """The parts of a reply that the engine uses, from either protocol."""

    message: dict[str, Any] | None  # None where the server answered without one
    cut: bool = False  # stopped at a token limit
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    work_s: float | None = None  # the time that the server says it worked, without time in its queue


class Dialect(ABC):
    is_ollama = False

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings

    @abstractmethod
    def options(self, trial: int) -> dict[str, Any]:
        """Return the fields of a request, other than its tools and messages."""

    @abstractmethod
    def completion(self, document: dict[str, Any]) -> Completion:
        """Pick the message and token counts out of a reply."""

    def arguments(self, arguments: dict[str, Any]) -> Any:
        """Write a call's arguments for the history: an object for Ollama, a JSON string for OpenAI."""
        return arguments if self.is_ollama else wire.encode(arguments).decode()

    def result(self, call_id: str, name: str, text: str) -> dict[str, Any]:
        """Write a tool's result as a message."""
        tool_name = name if self.is_ollama else None
        return _without_none(role="tool", tool_call_id=call_id, tool_name=tool_name, content=text)


def _without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _seed(settings: ModelSettings, trial: int) -> int | None:
    return None if settings.seed is None else settings.seed + trial


class OllamaDialect(Dialect):
    is_ollama = True

    def options(self, trial: int) -> dict[str, Any]:
        settings = self._settings
        think = {"on": True, "off": False}.get(settings.reasoning or "", settings.reasoning)
        sampling = _without_none(
            temperature=settings.temperature,
            num_ctx=settings.context_size,
            num_predict=settings.max_output_tokens,
            seed=_seed(settings, trial),
        )
        # By default Ollama drops the start of a prompt or reply that outgrows the context.
        return _without_none(
            model=settings.model, stream=False, truncate=False, shift=False, think=think, options=sampling
        )

    def completion(self, document: dict[str, Any]) -> Completion:
        message = document.get("message")
        work = count(document.get("prompt_eval_duration")) + count(document.get("eval_duration"))
        return Completion(
            message if isinstance(message, dict) else None,
            # Ollama stops a model that repeats one token, and leaves `done` false.
            document.get("done_reason") == "length" or document.get("done") is False,
            count(document.get("prompt_eval_count")),
            count(document.get("eval_count")),
            work_s=work / 1e9 if work else None,
        )


class OpenAIDialect(Dialect):
    def options(self, trial: int) -> dict[str, Any]:
        settings = self._settings
        provider = provider_named(settings.provider)
        limit = provider.output_limit_field if settings.is_at_provider else "max_tokens"
        return _without_none(
            model=settings.model,
            stream=False,
            temperature=settings.temperature,
            seed=_seed(settings, trial),
            reasoning_effort={"on": "medium", "off": "none"}.get(
                settings.reasoning or "", settings.reasoning
            ),
            **{limit: settings.max_output_tokens or provider.max_output_tokens},
        )

    def completion(self, document: dict[str, Any]) -> Completion:
        choices = document.get("choices")
        choice = mapping(choices[0]) if isinstance(choices, list) and choices else {}
        message = choice.get("message")
        reason = choice.get("finish_reason")
        usage = mapping(document.get("usage"))
        details = mapping(usage.get("prompt_tokens_details"))
        return Completion(
            message if isinstance(message, dict) and reason not in ("error", "abort") else None,
            reason in ("length", "content_filter"),
            count(usage.get("prompt_tokens")),
            count(usage.get("completion_tokens")),
            count(details.get("cached_tokens")),
            count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")),
        )
