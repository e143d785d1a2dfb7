"""Ollama's own API. Its `/v1` cuts long prompts without a word, so it is never used."""

import asyncio
from typing import Any
from weakref import WeakKeyDictionary

from vakra_engine.data.errors import nearest
from vakra_engine.models import advice, wire
from vakra_engine.models.backend import Parts
from vakra_engine.models.credentials import Scrubber
from vakra_engine.models.failures import Interrupted, ModelUnavailable
from vakra_engine.models.http import HttpClient
from vakra_engine.models.records import ModelInfo, Response
from vakra_engine.models.refusals import classify, summary
from vakra_engine.models.settings import ModelSettings
from vakra_engine.models.wire import count, mapping, text

LOAD_TIMEOUT_S = 900
# Two loads at once can each evict the other, so an agent and a judge take turns.
_loading: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, asyncio.Lock]] = WeakKeyDictionary()


class OllamaBackend:
    def __init__(self, settings: ModelSettings, key: str, scrubber: Scrubber) -> None:
        self._settings = settings
        self._scrubber = scrubber
        self._http = HttpClient({"Authorization": f"Bearer {key}"} if key else {})
        self._digests: dict[str, str | None] = {}

    async def describe(self, url: str) -> ModelInfo:
        name = self._settings.model
        tags, version, shown = await self._ask_about_model(url)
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

    async def _ask_about_model(self, url: str) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return (
            await self._ask(url, "/api/tags"),
            await self._ask(url, "/api/version"),
            await self._ask(url, "/api/show", {"model": self._settings.model}),
        )

    async def warm_up(self, url: str) -> None:
        """Load the model under a deadline of its own: a request that times out cancels the load."""
        if url not in self._digests:
            await self.describe(url)
        # With other settings, the first real request would load it again.
        load = {
            "model": self._settings.model,
            "stream": False,
            "shift": False,
            "options": {"num_ctx": self._settings.context_size},
        }
        async with _loading.setdefault(asyncio.get_running_loop(), {}).setdefault(url, asyncio.Lock()):
            try:
                async with asyncio.timeout(LOAD_TIMEOUT_S):
                    await self._ask(url, "/api/generate", load)
            except TimeoutError:
                raise ModelUnavailable(
                    f"Ollama at {url} did not load '{self._settings.model}' in {LOAD_TIMEOUT_S} s.",
                    "Lower --context-size, or choose a smaller model.",
                    "model",
                ) from None

    async def chat(self, url: str, parts: Parts) -> Response:
        return await self._http.request(_root(url), "/api/chat", parts)

    async def unload(self, url: str) -> None:
        await self._ask(
            url, "/api/generate", {"model": self._settings.model, "stream": False, "keep_alive": 0}
        )

    async def close(self) -> None:
        await self._http.close()

    async def _ask(self, url: str, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        """The reply, or nothing where a gateway in front of Ollama passes on only its chat."""
        response = await self._http.request(_root(url), path, [[wire.encode(body)]] if body else None)
        if response.status == 200:
            try:
                return mapping(wire.decode(self._scrubber.reply(response.body)))
            except ValueError:
                return {}
        raw = self._scrubber.error(response.body.decode(errors="replace"))
        kind, words = classify(response.status, raw), summary(response.status, raw)
        if kind in ("key", "no_memory") and (fatal := advice.fatal_refusal(self._settings, url, kind, words)):
            raise fatal
        if kind in ("busy", "transient") and response.status != 501:
            raise Interrupted(words)
        return {}


def _root(url: str) -> str:
    return url.removesuffix("/v1").removesuffix("/api")
