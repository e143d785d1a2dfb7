"""The backend for OpenAI and for the servers that use its protocol."""

from itertools import chain
from urllib.parse import urlsplit

from vakra_engine.data.helpers.deadline import time_limit
from vakra_engine.models.backends.base import Backend, Parts, Response
from vakra_engine.models.backends.http import HttpClient
from vakra_engine.models.backends.ollama import loaded_model
from vakra_engine.models.credentials import Scrubber
from vakra_engine.models.failures import Interrupted, Loading, Oversized
from vakra_engine.models.protocol import responses_api, wire
from vakra_engine.models.protocol.server_errors import classify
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
        self._bases = {url: _base(url) for url in settings.urls}
        self._uses_responses = any(urlsplit(url).path.endswith("/responses") for url in settings.urls)

    async def describe(self, url: str) -> ModelInfo:
        """Look the model up in the server's list. Many servers have none, or hide it, which is no error."""
        try:
            with time_limit(_LISTING_TIMEOUT_S):
                response = await self._http.look_up(url, "/models", base_path=self._bases[url])
            if classify(response.status, response.body.decode(errors="replace")) == "loading":
                raise Loading
            data = mapping(wire.decode(self._scrubber.reply(response.body))).get("data")
        except (Interrupted, Oversized, TimeoutError, ValueError):
            data = None
        listed = [mapping(each) for each in data] if isinstance(data, list) else []
        named = [each for each in listed if each.get("id") == self._settings.model]
        # llama.cpp serves its one model under any name, so the name that it lists serves as a digest.
        entry = named[0] if named else listed[0] if len(listed) == 1 else {}
        served = text(entry.get("root")) or text(entry.get("id"))
        sizes = (entry.get(field) for field in ("max_model_len", "context_length", "context_window"))
        allowed = count(mapping(entry.get("meta")).get("n_ctx") or next(filter(None, sizes), 0))
        return ModelInfo(
            digest=served if served and served != self._settings.model else None,
            context_size=min(filter(None, (self._settings.context_size, allowed)), default=None),
        )

    async def describe_loaded(self, url: str) -> ModelInfo:
        # Only Ollama's `/v1` is known to cut prompts.
        return await loaded_model(self._http, url, self._settings.model) if self.cuts_prompts else ModelInfo()

    def use_responses_api(self) -> bool:
        is_change, self._uses_responses = not self._uses_responses, True
        return is_change

    async def chat(self, url: str, parts: Parts) -> Response:
        if not self._uses_responses:
            return await self._http.request(url, "/chat/completions", parts, base_path=self._bases[url])
        request = responses_api.from_chat_request(wire.decode(b"".join(chain.from_iterable(parts))))
        return await self._http.request(
            url, "/responses", [[wire.encode(request)]], base_path=self._bases[url]
        )

    async def close(self) -> None:
        await self._http.close()


def _base(url: str) -> str:
    """Return the path under which the API is. vLLM and LM Studio need /v1, which people often leave off."""
    return urlsplit(url).path.removesuffix("/responses").removesuffix("/chat/completions") or "/v1"
