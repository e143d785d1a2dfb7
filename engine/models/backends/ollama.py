"""The backend for Ollama's own API. Its OpenAI-style `/v1` is not used, since it silently cuts prompts."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from vakra_engine.data.helpers.deadline import time_limit
from vakra_engine.data.helpers.errors import nearest
from vakra_engine.models.backends.base import LOAD_TIMEOUT_S, Backend, Parts, Response
from vakra_engine.models.backends.http import HttpClient
from vakra_engine.models.context import ContextSize
from vakra_engine.models.credentials import Scrubber
from vakra_engine.models.failures import (
    CONNECTION_ERRORS,
    Interrupted,
    ModelUnavailable,
    fatal_error,
    not_loaded_error,
)
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import OllamaDialect
from vakra_engine.models.protocol.server_errors import classify, summary
from vakra_engine.models.protocol.wire import count, mapping, text
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import ModelInfo

_HONOURS_TRUNCATE = (0, 12, 6)
_LISTING_TIMEOUT_S = 5
_LOAD_ATTEMPTS = 6
# Models that load at the same time can evict each other, so each server loads one at a time.
_loading: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, asyncio.Lock]] = WeakKeyDictionary()


class OllamaBackend(Backend):
    def __init__(self, settings: ModelSettings, key: str, scrubber: Scrubber) -> None:
        self._settings = settings
        self._scrubber = scrubber
        self._http = HttpClient({"Authorization": f"Bearer {key}"} if key else {})
        self._digests: dict[str, str | None] = {}
        self._failed_loads = 0
        self._context = self.context = ContextSize(settings)
        self.is_relayed = not settings.is_local

    async def describe(self, url: str) -> ModelInfo:
        name = self._settings.model
        tags = self._read(url, await self._http.look_up(_root(url), "/api/tags"))
        version = self._read(url, await self._http.look_up(_root(url), "/api/version"))
        shown = self._read(
            url, await self._http.look_up(_root(url), "/api/show", [[wire.encode({"model": name})]])
        )
        listed = _by_name(tags)
        entry = _entry(listed, name)
        # Ollama's cloud may serve a model that it neither lists nor shows.
        if entry is None and not shown and "models" in tags and not self.is_relayed:
            guess = f"Did you mean '{match}'? " if (match := nearest(name, listed)) else ""
            raise ModelUnavailable(
                f"Ollama at {url} has no model '{name}'.",
                f"{guess}Get it with `ollama pull {name}`.",
                "model",
            )
        self._digests[url] = text(mapping(entry).get("digest")) or None
        if len(set(self._digests.values())) > 1:
            raise ModelUnavailable(
                f"The servers at {' and '.join(self._digests)} hold different versions of '{name}'.",
                f"Run `ollama pull {name}` on each.",
                "model",
            )
        details = mapping(shown.get("details") or mapping(entry).get("details"))
        facts = mapping(shown.get("model_info"))
        # Ollama lowers a context that is longer than the model was trained for.
        trained = count(facts.get(f"{facts.get('general.architecture')}.context_length"))
        self._context.trained = trained or None
        self.is_relayed |= bool(shown.get("remote_host") or mapping(entry).get("remote_host"))
        release = tuple(map(int, re.findall(r"\d{1,9}", text(version.get("version")))[:3]))
        if (0, 0, 0) < release < _HONOURS_TRUNCATE and not self.is_relayed:
            self.cuts_prompts = "Update Ollama to 0.12.6 or later."
        if self.cuts_prompts or self.is_relayed:
            self._context.fix_at_ceiling()
        size = None if self.is_relayed else self._context.tokens  # the cloud chooses its own
        capabilities = shown.get("capabilities")
        return ModelInfo(
            digest=self._digests[url],
            quantisation=text(details.get("quantization_level")) or None,
            parameter_size=text(details.get("parameter_size")) or None,
            context_size=min(filter(None, (size, trained)), default=None),
            server_version=text(version.get("version")) or None,
            supports_tools="tools" in capabilities if isinstance(capabilities, list) else None,
        )

    async def describe_loaded(self, url: str) -> ModelInfo:
        return await loaded_model(self._http, url, self._settings.model)

    async def warm_up(self, url: str) -> float:
        """Load the model, with a long timeout. A chat request's shorter one would cancel the load."""
        if url not in self._digests:
            await self.describe(url)
        if self.is_relayed:
            return 0.0
        # With other settings, the first real request would load it again.
        options = OllamaDialect(self._settings).options(0)["options"]
        async with _loading.setdefault(asyncio.get_running_loop(), {}).setdefault(url, asyncio.Lock()):
            began = time.monotonic()
            try:
                with time_limit(LOAD_TIMEOUT_S):
                    reply = await self._generate(
                        url, shift=False, options=options | {"num_ctx": self._context.tokens}
                    )
            except TimeoutError:
                raise not_loaded_error(self._settings, url, f"not done in {LOAD_TIMEOUT_S} s") from None
            except Interrupted as error:
                self._failed_loads += 1
                if self._failed_loads >= _LOAD_ATTEMPTS:
                    raise not_loaded_error(self._settings, url, str(error)) from None
                raise
        self._failed_loads = 0
        return count(reply.get("load_duration")) / 1e9 or time.monotonic() - began

    async def chat(self, url: str, parts: Parts) -> Response:
        return await self._http.request(_root(url), "/api/chat", parts)

    async def unload(self, url: str) -> None:
        if not self.is_relayed:
            await self._generate(url, keep_alive=0)

    async def close(self) -> None:
        self._context.close()
        await self._http.close()

    async def _generate(self, url: str, **fields: Any) -> dict[str, Any]:
        """Call `/api/generate` without a prompt, which only loads or unloads the model."""
        body = wire.encode({"model": self._settings.model, "stream": False, **fields})
        return self._read(url, await self._http.request(_root(url), "/api/generate", [[body]]))

    def _read(self, url: str, response: Response) -> dict[str, Any]:
        """Parse a reply. Most errors give `{}`, since a gateway before Ollama may forward only chat."""
        if response.status == 200:
            try:
                return mapping(wire.decode(self._scrubber.reply(response.body)))
            except ValueError:
                return {}
        raw = self._scrubber.error(response.body.decode(errors="replace"))
        kind, detail = classify(response.status, raw), summary(response.status, raw)
        if kind in ("key", "no_memory") and (fatal := fatal_error(self._settings, url, kind, detail, raw)):
            raise fatal
        if kind in ("busy", "loading", "transient") and response.status != 501:
            raise Interrupted(detail)
        return {}


async def loaded_model(http: HttpClient, url: str, name: str) -> ModelInfo:
    """Ask Ollama how it holds a model just now. A gateway may not pass that on, which is no error."""
    entry = None
    with suppress(*CONNECTION_ERRORS, ValueError), time_limit(_LISTING_TIMEOUT_S):
        entry = _entry(_by_name(mapping(wire.decode((await http.request(_root(url), "/api/ps")).body))), name)
    if entry is None:
        return ModelInfo()
    return ModelInfo(
        context_size=count(entry.get("context_length")) or None,
        memory_bytes=count(entry.get("size")) or None,
        gpu_bytes=count(entry.get("size_vram")),
    )


def _by_name(listing: dict[str, Any]) -> dict[str, dict[str, Any]]:
    models = listing.get("models")
    entries = map(mapping, models if isinstance(models, list) else ())
    return {text(entry.get("name") or entry.get("model")).lower(): entry for entry in entries}


def _entry(listed: dict[str, dict[str, Any]], name: str) -> dict[str, Any] | None:
    return listed.get(name.lower()) or listed.get(f"{name.lower()}:latest")


def _root(url: str) -> str:
    return url.removesuffix("/v1").removesuffix("/api")
