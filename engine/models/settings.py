"""The settings of a model, and their validation."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.helpers.field_types import convert_fields
from vakra_engine.models.credentials import withhold_credentials
from vakra_engine.models.providers import PROVIDERS, provider_named

_CHANGES_RESULTS = (
    "provider",
    "model",
    "temperature",
    "context_size",
    "max_output_tokens",
    "reasoning",
    "seed",
    "recover_text_calls",
)
_POSITIVE = (
    "context_size",
    "max_output_tokens",
    "concurrency",
    "requests_per_minute",
    "tokens_per_minute",
    "request_timeout_s",
)
_NOT_NEGATIVE = ("temperature", "retries", "input_price", "output_price")
_PROVIDER_NAME = re.compile(r"[a-z0-9_-]+")
REASONING_LEVELS = ("off", "on", "low", "medium", "high")


class ModelSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which model to ask, and how. It holds no key and no credentials of a URL, so it is safe to store."""

    provider: str = "ollama"
    model: str = ""  # empty for the provider's default
    base_urls: Sequence[str] = ()  # empty for the provider's variable, then its default
    temperature: float = 0.0
    context_size: int | None = None
    max_output_tokens: int | None = None
    reasoning: str | None = None
    seed: int | None = None  # each trial adds its number
    recover_text_calls: bool = False  # run a call that the model wrote as text

    key_variable: str | None = None  # the name of the environment variable that holds the key
    concurrency: int | None = None  # requests in flight; None adapts to each server
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    request_timeout_s: float | None = None  # None adapts to the replies seen
    retries: int = 14
    cache: bool = True
    input_price: float | None = None  # US dollars for a million tokens
    output_price: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.base_urls, str):
            structs.force_setattr(self, "base_urls", (self.base_urls,))
        convert_fields(self)
        name = self.provider.strip().lower()
        provider = provider_named(name)
        resolved = {
            "provider": name,
            "model": self.model.strip() or provider.default_model,
            "base_urls": tuple(dict.fromkeys(map(_checked_url, self.base_urls))),
            "context_size": provider.context_size if self.context_size is None else self.context_size,
        }
        for field, value in resolved.items():
            structs.force_setattr(self, field, value)
        _check(self)

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def urls(self) -> tuple[str, ...]:
        """The servers' addresses. Empty if the address is left to LiteLLM."""
        provider = provider_named(self.provider)
        url = os.environ.get(provider.url_variable, "").strip() or provider.default_url
        return tuple(self.base_urls) or ((_checked_url(url),) if url else ())

    @property
    def is_local(self) -> bool:
        """Whether Ollama serves the model. Such models compete for memory, so a sweep runs one at a time."""
        return provider_named(self.provider).client == "ollama"

    @property
    def is_at_provider(self) -> bool:
        """Whether requests go to the provider itself, and not to a compatible server."""
        return self.urls in ((), (provider_named(self.provider).default_url,))

    def identity(self) -> dict[str, Any]:
        """The settings that can change a result. The others may differ when a run resumes."""
        return {field: getattr(self, field) for field in _CHANGES_RESULTS}

    def share(self, workers: int) -> "ModelSettings":
        """Divide the concurrency and rate limits among `workers` processes."""
        return structs.replace(
            self,
            concurrency=self.concurrency and max(1, self.concurrency // workers),
            requests_per_minute=self.requests_per_minute and self.requests_per_minute / workers,
            tokens_per_minute=self.tokens_per_minute and self.tokens_per_minute / workers,
        )


def _checked_url(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        usable = False
    if not usable:
        shown = url.rpartition("@")[2].partition("?")[0]
        raise VakraError(f"'{shown}' is not a server's address.", "Write it like http://localhost:11434.")
    return withhold_credentials(parts.geturl())


def _check(settings: ModelSettings) -> None:
    if not _PROVIDER_NAME.fullmatch(settings.provider):
        raise VakraError(
            f"There is no provider '{settings.provider}'.", suggest(settings.provider, PROVIDERS)
        )
    if not settings.model:
        raise VakraError(
            f"Provider '{settings.provider}' has no default model.",
            "Check the provider's spelling, and name a model with --model.",
        )
    for field in (*_POSITIVE, *_NOT_NEGATIVE):
        value = getattr(settings, field)
        if value is not None and not (
            math.isfinite(value) and (value > 0 if field in _POSITIVE else value >= 0)
        ):
            bound = "above 0" if field in _POSITIVE else "of 0 or more"
            raise VakraError(f"The setting {field} is {value}.", f"Give a number {bound}.")
    if settings.reasoning not in (None, *REASONING_LEVELS):
        raise VakraError(
            f"There is no reasoning level '{settings.reasoning}'.",
            f"Choose from: {', '.join(REASONING_LEVELS)}.",
        )
    if (settings.input_price is None) != (settings.output_price is None):
        raise VakraError(
            "Only one of the two prices is given.", "Give both --input-price and --output-price."
        )
    if settings.key_variable is not None and not (
        settings.key_variable.isidentifier() and settings.key_variable.isupper()
    ):
        raise VakraError(
            "The key variable is not the name of an environment variable.",
            "Give a name in capitals, such as MY_API_KEY, and never the key itself.",
        )
