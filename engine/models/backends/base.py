"""The interface that the client of each kind of model server implements."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from vakra_engine.models.context import ContextSize
from vakra_engine.store.records import ModelInfo

MAX_REPLY_BYTES = 8 * 2**20
LOAD_TIMEOUT_S = 900
Parts = Sequence[Sequence[bytes]]  # a request's body in pieces, which are joined only while it is sent


class Response(Struct, frozen=True):
    """An HTTP response, or a LiteLLM result in that form."""

    status: int
    body: bytes
    retry_after_s: float | None = None


class Backend(Protocol):
    """Talks to one kind of server. Raises `Unreachable`, `Interrupted`, `Oversized` or `ModelUnavailable`."""

    context: ContextSize | None = None  # where each request sets the size of the model's context
    is_relayed: bool = False  # a local server passes the requests on to a paid one
    cuts_prompts: str | None = None  # what to do about it, where the server cuts long prompts without a word

    async def describe(self, url: str) -> ModelInfo:
        """Ask the server about the model. Raises `Loading` while it cannot say yet."""

    async def describe_loaded(self, url: str) -> ModelInfo:
        """Ask for the loaded model's memory and context. Only Ollama tells."""
        return ModelInfo()

    def use_responses_api(self) -> bool:
        """Send requests to OpenAI's Responses API from now on. Return whether that is a change."""
        return False

    async def chat(self, url: str, parts: Parts) -> Response:
        """Send one chat request. Retrying is left to the dispatcher."""

    async def warm_up(self, url: str) -> float:
        """Load the model, and return the seconds that took. Most servers load before they accept requests."""
        return 0.0

    async def unload(self, url: str) -> None:
        """Free the model's memory. Most servers offer no way to."""
        return

    async def close(self) -> None: ...
