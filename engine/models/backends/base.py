"""The interface that the client of each kind of model server implements."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from vakra_engine.store.records import ModelInfo

MAX_REPLY_BYTES = 8 * 2**20
Parts = Sequence[Sequence[bytes]]  # a request's body in pieces, which are joined only while it is sent


class Response(Struct, frozen=True):
    """An HTTP response, or a LiteLLM result in that form."""

    status: int
    body: bytes
    retry_after_s: float | None = None


class Backend(Protocol):
    """Talks to one kind of server. Raises `Unreachable`, `Interrupted`, `Oversized` or `ModelUnavailable`."""

    async def describe(self, url: str) -> ModelInfo:
        """Ask the server about the model."""

    async def chat(self, url: str, parts: Parts) -> Response:
        """Send one chat request. Retrying is left to the dispatcher."""

    async def warm_up(self, url: str) -> None:
        """Load the model into memory. Most servers do that before they accept requests."""
        return

    async def unload(self, url: str) -> None:
        """Free the model's memory. Most servers offer no way to."""
        return

    async def close(self) -> None: ...
