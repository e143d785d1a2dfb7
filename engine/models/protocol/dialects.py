"""The differences between Ollama's and OpenAI's chat protocols, in requests and in replies."""

import math
import re
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from vakra_engine.models.protocol import responses_api, wire
from vakra_engine.models.protocol.wire import count, mapping, text
from vakra_engine.models.providers import provider_named
from vakra_engine.models.settings import ModelSettings, extra_fields

# `failed` is any reason that is not known to be the model's doing, such as a filter or a lack of resources.
Finish = Literal["done", "calls", "cut", "context_full", "malformed_call", "failed"]
_FINISHES: dict[Finish, str] = {
    "done": "|stop(ped|sequence|word|token)?|(end|eos|eot)(token|turn|of(turn|text|sequence))?|completed?"
    "|finish(ed)?|normal|null",
    "calls": "(tool|function)(calls?|use)",
    "cut": "length|max(output|new|completion)?tokens|tokenlimit|repetition",
    "context_full": "modellength|.*context(window|length|size).*",
    "malformed_call": ".*((malformed|invalid|unexpected|toomany)(function|tool)(call|use)|toolusefailed).*",
}
# Ollama reads these only under `options`, and ignores them elsewhere without a word.
_OLLAMA_SAMPLING = re.compile(
    r"(top|min|typical)_[pk]|\w+_penalty|repeat_last_n|stop|seed|temperature|num_\w+"
)
LOAD_THRESHOLD_S = 0.5  # Ollama reports a shorter "load" for every request to a model that is loaded


class Completion(Struct, frozen=True):
    """The parts of a reply that the engine uses, from either protocol."""

    message: dict[str, Any] | None  # None where the server answered without one
    reason: str = ""  # why the reply ended, as the server spells it
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0  # of `output_tokens`
    prompt_s: float = 0.0
    generation_s: float = 0.0
    load_s: float = 0.0
    cost: float | None = None  # what the server says that it charged, in US dollars
    from_ollama: bool = False
    is_timed_whole: bool = False  # as by Ollama and llama.cpp; a hosted service leaves much out
    generated: str = ""  # the model's tokens before the server parsed them, where they were asked for

    @property
    def finish(self) -> Finish:
        return _finish(self.reason)

    @property
    def is_usable(self) -> bool:
        return self.message is not None and self.finish != "failed"

    @property
    def work_s(self) -> float | None:
        """The time that the server says it worked, without time in its queue."""
        return self.prompt_s + self.generation_s or None if self.is_timed_whole else None


@lru_cache(maxsize=64)
def _finish(reason: str) -> Finish:
    letters = re.sub("[^a-z]", "", reason.lower())
    return next((finish for finish, spelt in _FINISHES.items() if re.fullmatch(spelt, letters)), "failed")


class Dialect(ABC):
    is_ollama = False
    schema_field: str  # the field of a request that constrains the reply to a JSON schema

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._extra = extra_fields(settings)

    @abstractmethod
    def options(self, trial: int) -> dict[str, Any]:
        """Return the fields of a request, other than its tools and messages."""

    @abstractmethod
    def constraint(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that ask for a reply in this JSON schema."""

    @abstractmethod
    def completion(self, document: dict[str, Any]) -> Completion:
        """Pick the message and token counts out of a reply."""

    def arguments(self, arguments: dict[str, Any]) -> Any:
        """Write a call's arguments for the history: an object for Ollama, a JSON string for OpenAI."""
        return arguments if self.is_ollama else wire.encode(arguments).decode()

    def result(self, call_id: str, name: str, text: str) -> dict[str, Any]:
        """Write a tool's result as a message."""
        named = {"tool_name": name} if self.is_ollama else {}
        return {"role": "tool", "tool_call_id": call_id, **named, "content": text}


def _without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _seed(settings: ModelSettings, trial: int) -> int | None:
    return None if settings.seed is None else settings.seed + trial


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and math.isfinite(value) and value >= 0 else None


def _tokens_as_text(logprobs: Any) -> str:
    return (
        "".join(text(mapping(each).get("token")) for each in logprobs) if isinstance(logprobs, list) else ""
    )


class OllamaDialect(Dialect):
    is_ollama = True
    schema_field = "format"

    def options(self, trial: int) -> dict[str, Any]:
        settings, extra = self._settings, self._extra
        think = {"on": True, "off": False, "none": False}.get(settings.reasoning or "", settings.reasoning)
        sampling = _without_none(
            temperature=settings.temperature,
            num_ctx=settings.context_size,
            num_predict=settings.max_output_tokens,
            seed=_seed(settings, trial),
        )
        sampling |= {name: value for name, value in extra.items() if _OLLAMA_SAMPLING.fullmatch(name)}
        # By default Ollama drops the start of a prompt or reply that outgrows the context.
        fields = _without_none(model=settings.model, stream=False, truncate=False, shift=False, think=think)
        return fields | extra | {"options": sampling | mapping(extra.get("options"))}

    def constraint(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {self.schema_field: schema}

    def completion(self, document: dict[str, Any]) -> Completion:
        message = document.get("message")
        load_s = count(document.get("load_duration")) / 1e9
        return Completion(
            message if isinstance(message, dict) else None,
            # Ollama stops a model that repeats one token, and leaves `done` false.
            "repetition" if document.get("done") is False else text(document.get("done_reason"))[:100],
            count(document.get("prompt_eval_count")),
            count(document.get("eval_count")),
            count(document.get("prompt_eval_cached_count")),
            prompt_s=count(document.get("prompt_eval_duration")) / 1e9,
            generation_s=count(document.get("eval_duration")) / 1e9,
            load_s=load_s if load_s >= LOAD_THRESHOLD_S else 0.0,
            from_ollama=True,
            is_timed_whole=True,
            generated=_tokens_as_text(document.get("logprobs")),
        )


class OpenAIDialect(Dialect):
    schema_field = "response_format"

    def options(self, trial: int) -> dict[str, Any]:
        settings = self._settings
        provider = provider_named(settings.provider)
        limit = provider.output_limit_field if settings.is_at_provider else "max_tokens"
        fields = _without_none(
            model=settings.model,
            stream=False,
            temperature=settings.temperature,
            seed=_seed(settings, trial),
            reasoning_effort={"on": "medium", "off": "none"}.get(
                settings.reasoning or "", settings.reasoning
            ),
            **{limit: settings.max_output_tokens or provider.max_output_tokens},
        )
        # LiteLLM would take a field such as `api_base` or `metadata` for an argument of its own.
        return fields | (
            {"extra_body": self._extra} if self._extra and provider.client == "litellm" else self._extra
        )

    def constraint(self, schema: dict[str, Any]) -> dict[str, Any]:
        described = {"name": "reply", "strict": True, "schema": schema}
        return {self.schema_field: {"type": "json_schema", "json_schema": described}}

    def completion(self, document: dict[str, Any]) -> Completion:
        if "choices" not in document and isinstance(document.get("output"), list):
            document = responses_api.as_chat_reply(document)
        choices = document.get("choices")
        choice = mapping(choices[0]) if isinstance(choices, list) and choices else {}
        message, reason = choice.get("message"), _finish_reason(choice)
        if message is None and _finish(reason) in ("malformed_call", "cut", "context_full"):
            message = {}
        usage = mapping(document.get("usage"))
        prompt, output = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
        # Gemini and xAI count thinking, which is paid for as output, only in the total.
        uncounted = max(0, count(usage.get("total_tokens")) - prompt - output) if prompt else 0
        details, timings = mapping(usage.get("prompt_tokens_details")), mapping(document.get("timings"))
        reasoning = mapping(usage.get("completion_tokens_details")).get("reasoning_tokens")
        spans = mapping(document.get("time_info")) or usage  # Cerebras's, or Groq's
        logprobs = choice.get("logprobs")
        return Completion(
            message if isinstance(message, dict) else None,
            reason,
            prompt,
            output + uncounted,
            count(
                details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or timings.get("cache_n")
            ),
            count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")),
            count(reasoning or usage.get("reasoning_tokens")) or uncounted,
            _seconds(timings.get("prompt_ms"), spans.get("prompt_time")),
            _seconds(timings.get("predicted_ms"), spans.get("completion_time")),
            cost=_charged(usage) if "cost" in usage else None,
            from_ollama=document.get("system_fingerprint") == "fp_ollama",
            is_timed_whole=bool(timings),
            generated=_tokens_as_text(mapping(logprobs).get("content")) if logprobs else "",
        )


def _finish_reason(choice: dict[str, Any]) -> str:
    """Return why a reply ended. A gateway rounds that to one of OpenAI's reasons, and notes the first."""
    if choice.get("error"):
        return "error"
    if behind_litellm := text(mapping(choice.get("provider_specific_fields")).get("native_finish_reason")):
        return behind_litellm[:100]
    native = text(choice.get("native_finish_reason"))[:100]
    is_specific = _finish(native) in ("malformed_call", "context_full")
    return native if is_specific else text(choice.get("finish_reason"))[:100]


def _seconds(milliseconds: Any, seconds: Any) -> float:
    if milliseconds is None and seconds is None:
        return 0.0
    return (_amount(milliseconds) or 0.0) / 1000 or _amount(seconds) or 0.0


def _charged(usage: dict[str, Any]) -> float | None:
    cost = _amount(mapping(usage.get("cost")).get("total_cost", usage.get("cost")))
    if cost is None or not usage.get("is_byok"):
        return cost
    # With the user's own key at the provider, OpenRouter's cost is only its fee.
    return cost + (_amount(mapping(usage.get("cost_details")).get("upstream_inference_cost")) or 0.0)
