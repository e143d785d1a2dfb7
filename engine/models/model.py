"""Opens a model for agents, the judge and the forge."""

import logging
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from msgspec import structs

from vakra_engine.data.helpers.cache import cache_root, content_key
from vakra_engine.data.helpers.deadline import Deadline, time_limit
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.open_files import sockets_allowed
from vakra_engine.models import cache, failures
from vakra_engine.models.backends.base import LOAD_TIMEOUT_S, Backend
from vakra_engine.models.context import fit_context
from vakra_engine.models.conversation import Conversation
from vakra_engine.models.credentials import Scrubber, keys_in_environment, load_environment, read_key
from vakra_engine.models.failures import CONNECTION_ERRORS, Loading, ModelUnavailable, ModelWarnings
from vakra_engine.models.protocol.dialects import OllamaDialect, OpenAIDialect
from vakra_engine.models.protocol.replies import ModelReply
from vakra_engine.models.providers import provider_named
from vakra_engine.models.scheduling.dispatch import LOADING_POLL_S, Dispatcher
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import ModelInfo, Usage
from vakra_engine.tool_runtime.protocol import Tool

_CONTROL_TIMEOUT_S = 30
_log = logging.getLogger(__name__)


class Model:
    """A connection to a model on one or more servers. Made by `open_model`."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.settings = dispatcher.settings
        self._dispatcher = dispatcher
        self.lanes = dispatcher.lanes
        provider = provider_named(self.settings.provider)
        self.max_tools = provider.max_tools if self.settings.is_at_provider else None
        """The most tools that one request may offer, where the provider is known to have a limit."""

    @property
    def info(self) -> ModelInfo:
        """What the server says about the model. Its memory and context are those of its latest load."""
        return self._dispatcher.info

    @property
    def warnings(self) -> tuple[str, ...]:
        """What has been logged about this model, such as a spill from the GPU."""
        return tuple(self._dispatcher.warnings.by_topic.values())

    @property
    def useful_concurrency(self) -> int:
        """How many conversations keep the servers busy just now. More would only wait."""
        servers = self._dispatcher.pool.servers
        return (
            self.settings.concurrency
            or sum(2 * each.limit.value + each.overdue for each in servers) + self._dispatcher.backing_off
        )

    @property
    def spent(self) -> Usage:
        """The tokens and cost of every request since the model was opened, failed ones included."""
        return self._dispatcher.spent

    def conversation(
        self, tools: Sequence[Tool] = (), *, trial: int = 0, task: str = "", deadline: Deadline | None = None
    ) -> Conversation:
        """Start a conversation.

        Args:
            tools: What the model may call.
            trial: Trials never share cached replies.
            task: Keeps apart the cached replies of tasks that happen to ask the same thing.
            deadline: Is charged for the model's work, but not for queues, retries or loading.
        """
        return Conversation(self._dispatcher, tools, trial, task, deadline)

    async def ask(
        self, prompt: str, *, system: str = "", trial: int = 0, schema: dict[str, Any] | None = None
    ) -> ModelReply:
        """Ask one question, with no tools. A server that can will keep its reply to the JSON `schema`."""
        conversation = Conversation(self._dispatcher, (), trial, "", None, schema)
        if system:
            conversation.add_system(system)
        conversation.add_user(prompt)
        return await conversation.reply()

    async def warm_up(self) -> None:
        """Load the model now. Otherwise the first request that the cache cannot answer does."""
        for server in self._dispatcher.pool.servers:
            with suppress(*CONNECTION_ERRORS):  # the first request will try again
                await self._dispatcher.warm_up(server)

    async def unload(self) -> None:
        """Free the servers' memory for the next model."""
        for server in self._dispatcher.pool.servers:
            server.warm = False
            try:
                with time_limit(_CONTROL_TIMEOUT_S):
                    await self._dispatcher.backend.unload(server.url)
            except CONNECTION_ERRORS:
                _log.warning("Could not unload %s from %s.", self.settings.model, server.url)


@asynccontextmanager
async def open_model(settings: ModelSettings, *, judge: bool = False) -> AsyncIterator[Model]:
    """Connect to a model.

    A `judge` is named by its own flags in errors, starts with a small context, and does without a
    temperature that was not given if its server refuses one.

    Raises:
        VakraError: A key, address or extra is missing, no server answers, or Ollama lacks the model.
    """
    load_environment()
    settings = _with_process_limits(fit_context(settings, 0) if judge else settings)
    key = _key(settings)
    client = provider_named(settings.provider).client
    scrubber = Scrubber([key, *(keys_in_environment() if client == "litellm" else ())], settings.urls)
    backend = await _backend(settings, key, scrubber)
    dialect = OllamaDialect(settings) if client == "ollama" else OpenAIDialect(settings)
    dispatcher = Dispatcher(settings, backend, dialect, scrubber, ModelWarnings(is_judge=judge))
    try:
        try:
            info = dispatcher.info = await _describe(dispatcher)
        except ModelUnavailable as error:
            raise dispatcher.warnings.reword(error) from None
        if backend.is_relayed and settings.input_price is None:
            dispatcher.price = None
        if backend.cuts_prompts:
            problem = f"Ollama {info.server_version} cuts a long prompt without saying so."
            dispatcher.warnings.add("cut", f"{problem} {backend.cuts_prompts}")
        if settings.cache:
            # The name alone is ambiguous: new weights can be pulled, and servers can reuse a name.
            urls = () if client == "ollama" and info.digest else sorted(settings.urls)
            name = content_key(str(cache.FORMAT), settings.label, info.digest or "", *urls)
            dispatcher.cache = cache.ReplyCache(cache_root() / "replies" / f"{name}.sqlite")
        yield Model(dispatcher)
    finally:
        with anyio.CancelScope(shield=True):
            if dispatcher.cache:
                await dispatcher.cache.close()
            await backend.close()


def _with_process_limits(settings: ModelSettings) -> ModelSettings:
    """Apply this process's limit on open files, and the provider's timeout variable, to the settings."""
    if settings.concurrency and (allowed := sockets_allowed(settings.concurrency)) < settings.concurrency:
        _log.warning(
            "The limit on open files allows %d requests at once. Raise it with `ulimit -n`.", allowed
        )
        settings = structs.replace(settings, concurrency=allowed)
    variable = provider_named(settings.provider).timeout_variable
    if settings.request_timeout_s is None and (seconds := os.environ.get(variable)):
        try:
            return structs.replace(settings, request_timeout_s=float(seconds))
        except ValueError:
            raise VakraError(f"{variable} is '{seconds}'.", "Set it to a number of seconds.") from None
    return settings


def _key(settings: ModelSettings) -> str:
    provider, variable = provider_named(settings.provider), failures.key_variable(settings)
    if not settings.urls and provider.client != "litellm":
        other = f" or {provider.url_variable}" if provider.url_variable else ""
        raise VakraError(
            f"Provider '{settings.provider}' needs an address.", f"Give it with --base-url{other}."
        )
    key = read_key(variable)
    # A server of one's own often needs no key.
    at_provider = settings.is_at_provider and (provider.client != "ollama" or settings.key_variable)
    needs_key = provider.client == "litellm" or at_provider
    if variable and needs_key and not key:
        raise ModelUnavailable(
            f"Provider '{settings.provider}' needs a key.", f"Set {variable} in the environment or in .env."
        )
    return key


async def _backend(settings: ModelSettings, key: str, scrubber: Scrubber) -> Backend:
    match provider_named(settings.provider).client:
        case "ollama":
            from vakra_engine.models.backends.ollama import OllamaBackend

            return OllamaBackend(settings, key, scrubber)
        case "openai":
            from vakra_engine.models.backends.openai import OpenAIBackend

            return OpenAIBackend(settings, key, scrubber)
        case "litellm":
            from vakra_engine.models.backends.hosted import HostedBackend

            # LiteLLM takes seconds to import, and other models of a sweep may be running.
            return await anyio.to_thread.run_sync(HostedBackend, settings, key)


async def _describe(dispatcher: Dispatcher) -> ModelInfo:
    """Ask each server about the model, and return the first answer. One that is down is retried later."""
    found: list[ModelInfo] = []
    down: dict[str, str] = {}
    for server in dispatcher.pool.servers:
        try:
            found.append(await _describe_once_loaded(dispatcher, server.url))
        except CONNECTION_ERRORS as error:
            down[server.url] = dispatcher.scrubber.error(str(error)) or "no usable reply"
    if not found:
        raise failures.unreachable_error(dispatcher.settings, next(iter(down.values())))
    for url, reason in down.items():
        _log.warning("Cannot reach %s (%s). Going on with the other servers.", url, reason)
    return found[0]


async def _describe_once_loaded(dispatcher: Dispatcher, url: str) -> ModelInfo:
    began, has_waited = time.monotonic(), False
    while time.monotonic() - began < LOAD_TIMEOUT_S:
        with suppress(Loading), time_limit(_CONTROL_TIMEOUT_S):
            info = await dispatcher.backend.describe(url)
            dispatcher.loaded_in(time.monotonic() - began if has_waited else 0.0)
            return info
        if not has_waited:
            _log.warning("Waiting for the server at %s to load its model.", url)
        has_waited = True
        await anyio.sleep(LOADING_POLL_S)
    raise failures.not_loaded_error(dispatcher.settings, url, f"not done in {LOAD_TIMEOUT_S} s")
