"""The backend for Ollama's own API. Its OpenAI-style `/v1` is not used, since it silently cuts prompts."""

import asyncio
from typing import Any
from weakref import WeakKeyDictionary

from vakra_engine.data.helpers.deadline import time_limit
from vakra_engine.data.helpers.errors import nearest
from vakra_engine.models.backends.base import Backend, Parts, Response
from vakra_engine.models.backends.http import HttpClient
from vakra_engine.models.credentials import Scrubber
from vakra_engine.models.failures import Interrupted, ModelUnavailable, fatal_error
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.server_errors import classify, summary
from vakra_engine.models.protocol.wire import count, mapping, text
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import ModelInfo

LOAD_TIMEOUT_S = 900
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

    async def describe(self, url: str) -> ModelInfo:
        name = self._settings.model
        tags = self._read(url, await self._http.look_up(_root(url), "/api/tags"))
        version = self._read(url, await self._http.look_up(_root(url), "/api/version"))
        shown = self._read(
            url, await self._http.look_up(_root(url), "/api/show", [[wire.encode({"model": name})]])
        )
        listed = {text(mapping(each).get("name")).lower(): mapping(each) for each in tags.get("models") or ()}
        entry = listed.get(name.lower()) or listed.get(f"{name.lower()}:latest")
        if entry is None and not shown and "models" in tags:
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
        capabilities = shown.get("capabilities")
        return ModelInfo(
            digest=self._digests[url],
            quantisation=text(details.get("quantization_level")) or None,
            parameter_size=text(details.get("parameter_size")) or None,
            context_size=min(filter(None, (self._settings.context_size, trained)), default=None),
            server_version=text(version.get("version")) or None,
            supports_tools="tools" in capabilities if isinstance(capabilities, list) else None,
        )

    async def warm_up(self, url: str) -> None:
        """Load the model, with a long timeout. A chat request's shorter one would cancel the load."""
        if url not in self._digests:
            await self.describe(url)
        async with _loading.setdefault(asyncio.get_running_loop(), {}).setdefault(url, asyncio.Lock()):
            try:
                with time_limit(LOAD_TIMEOUT_S):
                    # With other settings, the first real request would load it again.
                    await self._generate(url, shift=False, options={"num_ctx": self._settings.context_size})
            except TimeoutError:
                raise self._cannot_load(url, f"not done in {LOAD_TIMEOUT_S} s") from None
            except Interrupted as error:
                self._failed_loads += 1
                if self._failed_loads >= _LOAD_ATTEMPTS:
                    raise self._cannot_load(url, str(error)) from None
                raise
        self._failed_loads = 0

    def _cannot_load(self, url: str, reason: str) -> ModelUnavailable:
        return ModelUnavailable(
            f"Ollama at {url} did not load '{self._settings.model}' ({reason}).",
            "Lower --context-size, or choose a smaller model.",
            "model",
        )

    async def chat(self, url: str, parts: Parts) -> Response:
        return await self._http.request(_root(url), "/api/chat", parts)

    async def unload(self, url: str) -> None:
        await self._generate(url, keep_alive=0)

    async def close(self) -> None:
        await self._http.close()

    async def _generate(self, url: str, **fields: Any) -> None:
        """Call `/api/generate` without a prompt, which only loads or unloads the model."""
        body = wire.encode({"model": self._settings.model, "stream": False, **fields})
        self._read(url, await self._http.request(_root(url), "/api/generate", [[body]]))

    def _read(self, url: str, response: Response) -> dict[str, Any]:
        """Parse a reply. Most errors give `{}`, since a gateway before Ollama may forward only chat."""
        if response.status == 200:
            try:
                return mapping(wire.decode(self._scrubber.reply(response.body)))
            except ValueError:
                return {}
        raw = self._scrubber.error(response.body.decode(errors="replace"))
        kind, detail = classify(response.status, raw), summary(response.status, raw)
        if kind in ("key", "no_memory") and (fatal := fatal_error(self._settings, url, kind, detail)):
            raise fatal
        if kind in ("busy", "transient") and response.status != 501:
            raise Interrupted(detail)
        return {}


def _root(url: str) -> str:
    return url.removesuffix("/v1").removesuffix("/api")
