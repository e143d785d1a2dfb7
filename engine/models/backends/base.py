"""What the dispatcher needs from a kind of server."""

from collections.abc import Sequence
from typing import Protocol

from vakra_engine.models.records import ModelInfo, Response

MAX_REPLY_BYTES = 8 * 2**20
Parts = Sequence[Sequence[bytes]]  # a request's body, to be joined only while it is written


class Backend(Protocol):
    """Methods raise `Unreachable`, `Interrupted`, `Oversized` or `ModelUnavailable`. `chat` never retries."""

    async def describe(self, url: str) -> ModelInfo: ...

    async def warm_up(self, url: str) -> None: ...

    async def chat(self, url: str, parts: Parts) -> Response: ...

    async def unload(self, url: str) -> None: ...

    async def close(self) -> None: ...
