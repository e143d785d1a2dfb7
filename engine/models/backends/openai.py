"""The backend for OpenAI and for the servers that use its protocol."""

from urllib.parse import urlsplit

from vakra_engine.data.helpers.deadline import time_limit
from vakra_engine.models.backends.base import Backend, Parts, Response
from vakra_engine.models.backends.http import HttpClient
from vakra_engine.models.credentials import Scrubber
from vakra_engine.models.failures import Interrupted, Oversized
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.wire import count, mapping, text
from vakra_engine.models.providers import provider_named
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import ModelInfo

_LISTING_TIMEOUT_S = 5


class OpenAIBackend(Backend):
    def __init__(self, settings: ModelSettings, key: str, scrubber: Scrubber) -> None:
        self._settings = settings
        self._scrubber = scrubber
        header = provider_named(settings.provider).key_header
        headers = {header: key} if header else {"Authorization": f"Bearer {key}"}
        self._http = HttpClient(headers if key else {})
        # vLLM and LM Studio serve nothing outside /v1, which people often leave off.
        self._prefixes = {url: "" if urlsplit(url).path else "/v1" for url in settings.urls}

    async def describe(self, url: str) -> ModelInfo:
        """Look the model up in the server's list. Many servers have none, or hide it, which is no error."""
        try:
            with time_limit(_LISTING_TIMEOUT_S):
                response = await self._http.look_up(url, f"{self._prefixes[url]}/models")
            data = mapping(wire.decode(self._scrubber.reply(response.body))).get("data")
        except (Interrupted, Oversized, TimeoutError, ValueError):
            data = None
        listed = [mapping(each) for each in data] if isinstance(data, list) else []
        named = [each for each in listed if each.get("id") == self._settings.model]
        # llama.cpp serves its one model under any name, so the name that it lists serves as a digest.
        entry = named[0] if named else listed[0] if len(listed) == 1 else {}
        served = text(entry.get("root")) or text(entry.get("id"))
        return ModelInfo(
            digest=served if served and served != self._settings.model else None,
            context_size=self._settings.context_size
            or count(entry.get("max_model_len") or entry.get("context_length") or entry.get("context_window"))
            or None,
        )

    async def chat(self, url: str, parts: Parts) -> Response:
        return await self._http.request(url, f"{self._prefixes[url]}/chat/completions", parts)

    async def close(self) -> None:
        await self._http.close()
