"""The settings of a model, and their validation."""

import json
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
from vakra_engine.models.protocol import wire
from vakra_engine.models.providers import PROVIDERS, default_temperature, provider_named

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
_REASONING_LEVEL = re.compile(r"[\w.-]{1,40}")
_DEFAULT_TEMPERATURE = float("0")  # an object of its own, so that it can be told from a 0 that was given
_MAX_EXTRA_BODY_CHARS = 100_000
_ENGINES_FIELDS = ("model", "messages", "input", "tools", "stream", "truncate")
_SECRET_FIELD = re.compile(r'"([\w-]*(?:api[_-]?key|authorization|secret|password|access_token))":', re.I)
_OLLAMA_PORT = 11434
_OLLAMA_CLOUD = "ollama.com"
_CLOUD_MODEL = re.compile(r":([^/:]*-)?cloud$", re.IGNORECASE)


class ModelSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which model to ask, and how. It holds no key and no credentials of a URL, so it is safe to store."""

    provider: str = "ollama"
    model: str = ""  # empty for the provider's default
    base_urls: Sequence[str] = ()  # empty for the provider's variable, then its default
    temperature: float | None = _DEFAULT_TEMPERATURE  # None leaves it out of requests
    context_size: int | None = None
    max_output_tokens: int | None = None
    reasoning: str | None = None  # `on`, `off`, or a level as the provider spells it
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
    extra_body: str | dict[str, Any] | None = None  # further fields for every request; kept as JSON text

    _defaulted: tuple[str, ...] = ()  # the settings that were left unset, and have been filled in
    _context_needed: int | None = None  # set by `fit_context`

    def __post_init__(self) -> None:
        unset = {
            "model": isinstance(self.model, str) and not self.model.strip(),
            "temperature": self.temperature is _DEFAULT_TEMPERATURE,
        }
        if isinstance(self.base_urls, str):
            structs.force_setattr(self, "base_urls", (self.base_urls,))
        convert_fields(self)
        name = self.provider.strip().lower()
        provider = provider_named(name)
        model = self.model.strip() or provider.default_model
        unset["context_size"] = self.context_size is None and provider.context_size is not None
        resolved = {
            "provider": name,
            "model": model,
            "base_urls": tuple(dict.fromkeys(_checked_url(url, name) for url in self.base_urls)),
            "temperature": (
                default_temperature(model, self.reasoning) if unset["temperature"] else self.temperature
            ),
            "context_size": provider.context_size if unset["context_size"] else self.context_size,
            "extra_body": _checked_extra_body(self.extra_body),
            "_defaulted": tuple(field for field in unset if unset[field] or field in self._defaulted),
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
        variables = (provider.url_variable, "OLLAMA_HOST" if provider.client == "ollama" else "")
        given = (os.environ.get(variable, "").strip().strip("\"'") for variable in variables)
        url = next(filter(None, given), provider.default_url)
        return tuple(self.base_urls) or ((_checked_url(url, self.provider),) if url else ())

    @property
    def is_local(self) -> bool:
        """Whether Ollama runs the model itself, and not in its cloud. A sweep runs these one at a time."""
        return (
            provider_named(self.provider).client == "ollama"
            and not _CLOUD_MODEL.search(self.model)
            and not any(f".{urlsplit(url).hostname}".endswith(f".{_OLLAMA_CLOUD}") for url in self.urls)
        )

    @property
    def is_at_provider(self) -> bool:
        """Whether requests go to the provider itself, and not to a compatible server."""
        return self.urls in ((), (provider_named(self.provider).default_url,))

    def identity(self) -> dict[str, Any]:
        """The settings that can change a result. The others may differ when a run resumes."""
        extra = {"extra_body": self.extra_body} if self.extra_body else {}
        return {field: getattr(self, field) for field in _CHANGES_RESULTS} | extra

    def share(self, workers: int) -> "ModelSettings":
        """Divide the concurrency and rate limits among `workers` processes."""
        return structs.replace(
            self,
            concurrency=self.concurrency and max(1, self.concurrency // workers),
            requests_per_minute=self.requests_per_minute and self.requests_per_minute / workers,
            tokens_per_minute=self.tokens_per_minute and self.tokens_per_minute / workers,
        )


def with_upstream_defaults(settings: ModelSettings) -> ModelSettings:
    """Give what was left unset upstream's values, which `official` rules and older runs keep."""
    provider = provider_named(settings.provider)
    values: dict[str, Any] = {}
    if "model" in settings._defaulted and settings.model == provider.default_model:
        values["model"] = provider.upstream_model or provider.default_model
    if "temperature" in settings._defaulted and settings.temperature is None:
        values["temperature"] = 0.0
    return structs.replace(settings, **values, _defaulted=(), _context_needed=None)


def public_fields(settings: ModelSettings) -> dict[str, Any]:
    return {name: value for name, value in structs.asdict(settings).items() if not name.startswith("_")}


def extra_fields(settings: ModelSettings) -> dict[str, Any]:
    return wire.mapping(json.loads(settings.extra_body)) if isinstance(settings.extra_body, str) else {}


def _checked_extra_body(body: str | dict[str, Any] | None) -> str | None:
    """Return the fields as JSON text with sorted keys, so that equal settings compare equal."""
    if body is None:
        return None
    example = """Write it like '{"top_p": 0.9}'."""
    try:
        fields = json.loads(body) if isinstance(body, str) else body
        text = json.dumps(fields, sort_keys=True, separators=(",", ":"), allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise VakraError(f"--extra-body is not JSON: {error}.", example) from None
    if not isinstance(fields, dict):
        raise VakraError("--extra-body is not a JSON object.", example)
    if len(text) > _MAX_EXTRA_BODY_CHARS or wire.too_deep(fields):
        raise VakraError(
            f"--extra-body is over {_MAX_EXTRA_BODY_CHARS:,} characters or {wire.MAX_NESTING} levels deep.",
            "Shorten it.",
        )
    if own := next((name for name in _ENGINES_FIELDS if name in fields), None):
        raise VakraError(f"--extra-body cannot set '{own}', which the engine sends itself.", "Remove it.")
    if "num_ctx" in fields or "num_ctx" in wire.mapping(fields.get("options")):
        raise VakraError("--extra-body cannot set 'num_ctx'.", "Use --context-size.")
    if secret := _SECRET_FIELD.search(text):
        raise VakraError(
            f"--extra-body is stored with the run, so it cannot hold '{secret[1]}'.",
            "Put the key in the environment, and name its variable with --key-variable.",
        )
    return text if fields else None


def _ollama_url(address: str) -> str:
    """Complete an address as Ollama's own client does."""
    if address == _OLLAMA_CLOUD:
        return f"https://{address}"
    if "://" not in address:
        host, slash, path = address.partition("/")
        if host.count(":") > 1 and "[" not in host and "@" not in host:  # a bare IPv6 address
            host = f"[{host}]"
        host = f"127.0.0.1{host}" if host.startswith(":") else host
        port = "" if re.search(r":[^\]@]*$", host) else f":{_OLLAMA_PORT}"
        address = f"http://{host}{port}{slash}{path}"
    # A server told to listen on every address is reached on loopback.
    address = re.sub(r"(?<=://)0\.0\.0\.0\b", "127.0.0.1", address)
    return address.replace("://[::]", "://[::1]")


def _checked_url(url: str, provider: str) -> str:
    url = url.strip()
    whole = _ollama_url(url) if provider_named(provider).client == "ollama" else url
    try:
        parts = urlsplit(whole if "://" in whole else f"http://{whole}")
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
    if settings.reasoning is not None and not _REASONING_LEVEL.fullmatch(settings.reasoning):
        raise VakraError(
            f"There is no reasoning level '{settings.reasoning[:40]}'.",
            "Give on, off, or a level as the provider spells it, such as low or xhigh.",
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
