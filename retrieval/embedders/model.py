"""What the two ways of running an embedding model have in common."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from vakra_engine.data.helpers.errors import VakraError

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GRANITE = "ibm-granite/granite-embedding-english-r2"

Vectors = NDArray[np.float32]


class EmbedderUnavailable(VakraError):
    """An embedding model could not be downloaded or loaded."""


class EmbeddingModel(Protocol):
    def encode(self, texts: Sequence[str]) -> Vectors: ...

    def interrupt(self) -> None:
        """From any thread: make an `encode` that is under way end soon."""

    def close(self) -> None: ...


def unavailable(name: str, cause: object) -> EmbedderUnavailable:
    reason = str(cause).strip().partition("\n")[0].rstrip(".")
    return EmbedderUnavailable(
        f"The embedder {name} could not be downloaded or loaded: {reason}.",
        "It is fetched once from the Hugging Face hub: check its name, the connection and HF_HUB_OFFLINE.",
    )
