"""An embedding model behind a cache."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from vakra_engine.data.helpers.cache import cache_path, content_key, file_digest
from vakra_engine.retrieval.embedders.model import MINILM, EmbeddingModel, Vectors
from vakra_engine.retrieval.embedders.vector_cache import VectorCache

FORMAT = "1"
# Past what granite's 8,192 tokens can hold; it keeps an endless query from stalling the tokenizer.
MAX_CHARACTERS = 100_000
# Single words and short phrases recur in every question, so they are also kept in memory.
SHORT_TEXT = 40
SHORT_TEXTS_KEPT = 16_384


class Embedder:
    """A model from the Hugging Face hub or a folder, loaded when a text is first missing from the cache.

    Safe to use from several threads. Its methods block, and raise `EmbedderUnavailable`.
    """

    def __init__(self, name: str = MINILM) -> None:
        self.name = MINILM if name == MINILM.partition("/")[2] else name
        self.key = content_key(FORMAT, self.name, *_folder_digests(Path(self.name)))
        self._cache = VectorCache(cache_path("embeddings", self.key, ".sqlite"))
        self._short = LRUCache[str, Vectors](SHORT_TEXTS_KEPT)
        self._model: EmbeddingModel | None = None
        self._lock = threading.RLock()

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Embed one or more texts, as a row for each."""
        readable = [_readable(text) for text in texts]
        distinct = dict.fromkeys(readable)
        with self._lock:
            known = {text: self._short[text] for text in distinct if text in self._short}
            known |= self._cache.read(text for text in distinct if text not in known)
            if missing := [text for text in distinct if text not in known]:
                fresh = dict(zip(missing, self._encode(missing), strict=True))
                self._cache.write(fresh)
                known |= fresh
            self._short.update((text, known[text]) for text in known if len(text) <= SHORT_TEXT)
        return np.array([known[text] for text in readable])

    def close(self) -> None:
        if model := self._model:
            model.interrupt()  # or the lock could be held for as long as a download takes
        with self._lock:
            self._cache.close()
            if self._model is not None:
                self._model.close()
                self._model = None

    def _encode(self, texts: Sequence[str]) -> Vectors:
        self._model = self._model or _load(self.name)
        try:
            return self._model.encode(texts)
        except BaseException:
            self.close()  # a worker that died or was interrupted is replaced at the next call
            raise


def _load(name: str) -> EmbeddingModel:
    from vakra_engine.retrieval.embedders.minilm import MiniLM
    from vakra_engine.retrieval.embedders.torch_process import TorchProcess

    return MiniLM() if name == MINILM else TorchProcess(name)


def _folder_digests(folder: Path) -> list[str]:
    """Hash the files of a model that is a folder, since they can change under the same name."""
    if not any((folder / name).is_file() for name in ("modules.json", "config.json")):
        return []
    return [file_digest(path) for path in sorted(folder.rglob("*")) if path.is_file()]


def _readable(text: str) -> str:
    """Shorten a text, and replace the lone surrogates of a model's query: tokenizers refuse them."""
    return text[:MAX_CHARACTERS].encode(errors="replace").decode()
