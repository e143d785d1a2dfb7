"""The backend for providers that are reached through LiteLLM. It returns replies in OpenAI's format."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import chain, takewhile
from typing import Any

import aiohttp

from vakra_engine.data.helpers.errors import VakraError, missing_extra, suggest
from vakra_engine.models.backends.base import MAX_REPLY_BYTES, Backend, Parts, Response
from vakra_engine.models.backends.http import retry_after
from vakra_engine.models.credentials import restore_credentials
from vakra_engine.models.failures import Interrupted, Oversized, Unreachable
from vakra_engine.models.protocol import wire
from vakra_engine.models.providers import PROVIDERS, provider_named
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import ModelInfo

# Without these, LiteLLM fetches tables from GitHub and reads `.env` files of its own choosing.
_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_OFFLINE_MODE": "True",
    "LITELLM_MODE": "PRODUCTION",
}
_NO_TIMEOUT_S = 86_400  # the dispatcher has its own timeout


class HostedBackend(Backend):
    _open = 0  # LiteLLM's connections belong to the process, so the last model to close closes them

    def __init__(self, settings: ModelSettings, key: str) -> None:
        if settings.provider.startswith("ollama"):
            raise VakraError("LiteLLM's Ollama routes are not used.", "Use --provider ollama.")
        self._fixed: dict[str, Any] = {"num_retries": 0, "max_retries": 0, "timeout": _NO_TIMEOUT_S}
        self._fixed |= _scope(settings)
        if key:
            self._fixed["api_key"] = key
        self._settings = settings
        self._litellm = _import_litellm()
        known = {getattr(name, "value", name) for name in self._litellm.provider_list} | set(PROVIDERS)
        if settings.provider not in known:
            raise VakraError(
                f"There is no provider '{settings.provider}'.", suggest(settings.provider, known)
            )
        name = settings.model.removeprefix(f"{settings.provider}/")
        # Each of OpenRouter's names has a maker, and that of `openrouter/auto` is OpenRouter.
        is_own = settings.provider == "openrouter" and "/" not in name
        self._name = f"{settings.provider}/{settings.model if is_own else name}"
        self._shared_tools: dict[str, list[str]] = {}
        HostedBackend._open += 1

    async def describe(self, url: str) -> ModelInfo:
        table = self._litellm.model_cost
        entry = table.get(self._name) or table.get(self._settings.model) or {}
        return ModelInfo(context_size=self._settings.context_size or entry.get("max_input_tokens"))

    async def chat(self, url: str, parts: Parts) -> Response:
        request = wire.decode(b"".join(chain.from_iterable(parts))) | self._fixed | {"model": self._name}
        if url:
            request["api_base"] = restore_credentials(url)
        if provider_named(self._settings.provider).marks_cached_prefix and "tools" in request:
            self._mark_for_caching(request["tools"], request["messages"])
        logged: dict[str, Any] = {}
        try:
            reply = await self._litellm.acompletion(
                **request, logger_fn=lambda call: logged.update(sent=call.get("original_response"))
            )
        except Exception as error:  # LiteLLM lets its providers' own errors through, as well as its own
            original = _original(logged.get("sent"))
            # LiteLLM also raises for a reply that ends in a way that it does not know.
            return _limited(original) if original.get("choices") else _as_response(error)
        original = _original(logged.get("sent"))
        # A reply that is in OpenAI's format already is kept as it came. LiteLLM's copy has fields that the
        # server would refuse in the history, and lacks its finish reason and its cost.
        if "choices" in original:
            return _limited(original)
        translated = reply.model_dump(mode="json", exclude_none=True, warnings=False)
        if (reason := wire.text(original.get("stop_reason"))) and translated.get("choices"):
            translated["choices"][0]["finish_reason"] = reason
        return _limited(translated)

    def _mark_for_caching(self, tools: list[dict[str, Any]], messages: list[dict[str, Any]]) -> None:
        """Mark where the prompt is to be cached: the tools that tasks share, all tools, and the history."""
        names = [tool["function"]["name"] for tool in tools]
        earlier = self._shared_tools.get(names[0], names)
        shared = self._shared_tools[names[0]] = [
            name for name, _ in takewhile(lambda pair: pair[0] == pair[1], zip(names, earlier, strict=False))
        ]
        for marked in (tools[len(shared) - 1], tools[-1], messages[-1]):
            marked["cache_control"] = {"type": "ephemeral"}

    async def close(self) -> None:
        HostedBackend._open -= 1
        if not HostedBackend._open:
            await self._litellm.close_litellm_async_clients()
            self._litellm.in_memory_llm_clients_cache.flush_cache()
            with suppress(ImportError):
                await import_module("litellm.litellm_core_utils.logging_worker").GLOBAL_LOGGING_WORKER.stop()


def _original(logged: Any) -> dict[str, Any]:
    """Parse the server's own reply, as LiteLLM logged it."""
    try:
        return wire.mapping(wire.decode(logged)) if isinstance(logged, str | bytes) else {}
    except ValueError:
        return {}


def _limited(reply: dict[str, Any]) -> Response:
    body = wire.encode(reply)
    if len(body) > MAX_REPLY_BYTES:
        raise Oversized
    return Response(200, body)


def _import_litellm() -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        litellm: Any = import_module("litellm")
    except ImportError:
        raise missing_extra("This provider", "hosted") from None
    litellm.disable_hf_tokenizer_download = True
    # It would print to stdout, and log errors that have not been scrubbed of keys.
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Pydantic serializer warnings")
    return litellm


def _scope(settings: ModelSettings) -> dict[str, str]:
    """Read from the environment the project or space that the provider requires, if any."""
    variables = provider_named(settings.provider).scope_variables
    for argument, variable in variables.items():
        if value := os.environ.get(variable, "").strip():
            return {argument: value}
    if not variables or settings.model.startswith("deployment/"):  # a deployment is already in a project
        return {}
    raise VakraError(
        f"Provider '{settings.provider}' needs a {' or a '.join(variables)}.",
        f"Set {' or '.join(variables.values())} in the environment or in .env.",
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _as_response(error: Exception) -> Response:
    """Recover the server's own response from a LiteLLM error, whose status and text can misreport it."""
    import httpx

    for cause in reversed(list(_causes(error))):
        if isinstance(cause, httpx.HTTPStatusError):
            with suppress(httpx.ResponseNotRead):
                sent = cause.response
                return Response(sent.status_code, sent.content[:MAX_REPLY_BYTES], retry_after(sent.headers))
        if isinstance(cause, ConnectionRefusedError):
            raise Unreachable("connection refused") from None
        if isinstance(cause, aiohttp.ClientConnectorError):
            raise Unreachable(str(cause.os_error)) from None
    if any(isinstance(cause, httpx.TransportError | aiohttp.ClientError) for cause in _causes(error)):
        raise Interrupted(f"the connection broke: {type(error).__name__}") from None
    headers = {
        name.lower(): value
        for name, value in (getattr(error, "litellm_response_headers", None) or {}).items()
    }
    message = str(error).partition("Traceback")[0]
    return Response(
        wire.count(getattr(error, "status_code", 0)) or 500,
        wire.encode({"error": message}),
        retry_after(headers),
    )
