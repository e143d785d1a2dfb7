"""All the collections of a suite, each indexed and opened on first use."""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from vakra_engine.data.documents import FOLDER, SETTINGS_FILE, document_files, read_documents
from vakra_engine.data.helpers.cache import content_key, file_digest
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import find_path
from vakra_engine.retrieval.documents import chroma
from vakra_engine.retrieval.documents.index import Hit, Index, Passage, PassageBatch, cached_index
from vakra_engine.retrieval.embedders import GRANITE, MINILM, Embedder

# Called with a collection's name, how many of its passages are indexed so far, and how many it has.
Progress = Callable[[str, int, int], None]

PASSAGES_AT_ONCE = 64
OPEN_COLLECTIONS = 24  # each may hold two file descriptors
# A store seldom names its embedder, so one is guessed from the vectors' size and then put to the test.
LIKELY_EMBEDDERS = {384: MINILM, 768: GRANITE}
SAME_EMBEDDER_COSINE = 0.95
_NAME_THE_EMBEDDER = f'Name the model that built it as "embedder" in the suite\'s {FOLDER}/{SETTINGS_FILE}.'


class Collection(NamedTuple):
    """An index, and the embedder that its queries must go through."""

    passages: Index
    embedder: Embedder

    def search(self, requests: Sequence[tuple[str, int]]) -> list[list[Hit]]:
        """The hits for each pair of a question and a number of passages."""
        vectors = self.embedder.embed([question for question, _ in requests])
        counts = (count for _, count in requests)
        return list(map(self.passages.search, vectors, counts))


class Collections:
    """Opens a suite's collections by name, from any thread.

    A `<name>_docs.json` file takes the place of a stored collection of that name.
    """

    def __init__(self, suite_root: Path, embedder: str | None = None) -> None:
        database = find_path(suite_root, chroma.FOLDER, chroma.DATABASE)
        stored = chroma.stored_collections(database.parent) if database else []
        self._sources: dict[str, chroma.StoredCollection | Path] = {found.name: found for found in stored}
        self._sources |= document_files(suite_root)
        self._embedder_name = embedder
        self._embedders: dict[str, Embedder] = {}
        self._opened = LRUCache[str, Collection](OPEN_COLLECTIONS)
        self._opened_lock = threading.Lock()
        self._indexing_lock = threading.Lock()
        self._closed = False

    @property
    def names(self) -> list[str]:
        return list(self._sources)

    def open(self, name: str, on_progress: Progress | None = None) -> Collection:
        """Open a collection. This blocks while it is indexed, which happens once for each cache."""
        with self._opened_lock:
            if collection := self._opened.get(name):
                return collection
        with self._indexing_lock:
            with self._opened_lock:
                collection = self._opened.get(name)
            collection = collection or self._open(name, on_progress)
            with self._opened_lock:
                return self._opened.setdefault(name, collection)

    def close(self) -> None:
        """Close the embedders, and stop any indexing that another thread is doing."""
        self._closed = True
        with self._opened_lock:
            self._opened.clear()
        for embedder in list(self._embedders.values()):
            embedder.close()

    def _open(self, name: str, on_progress: Progress | None) -> Collection:
        def report(done: int, total: int) -> None:
            if self._closed:
                raise VakraError(f"The indexing of {name!r} was stopped.", "Repeat the command to go on.")
            if on_progress:
                on_progress(name, done, total)

        def reported(batches: Iterator[PassageBatch], total: int) -> Iterator[PassageBatch]:
            report(done := 0, total)
            for batch in batches:
                yield batch
                report(done := done + len(batch.passages), total)

        source = self._sources[name]
        if isinstance(source, Path):
            embedder = self._embedder(self._embedder_name or MINILM)
            key = content_key(file_digest(source), embedder.key)
            index = cached_index(key, "l2", lambda: reported(_embed(source, embedder), _count(source)))
            return Collection(index, embedder)

        place = f"Collection {name!r} of {source.store}"
        model = self._embedder_name or source.model or LIKELY_EMBEDDERS.get(source.dimension)
        if model is None:
            raise VakraError(f"{place} has vectors of {source.dimension} dimensions.", _NAME_THE_EMBEDDER)
        index = cached_index(source.key(), source.space, lambda: reported(source.batches(), source.count()))
        if not _was_built_by(index, self._embedder(model)):
            raise VakraError(f"{place} was not embedded with {model}.", _NAME_THE_EMBEDDER)
        return Collection(index, self._embedder(model))

    def _embedder(self, name: str) -> Embedder:
        if name not in self._embedders:
            self._embedders[name] = Embedder(name)
        return self._embedders[name]


def _count(path: Path) -> int:
    """Count a file's documents. A fault near its end then shows before an hour of embedding."""
    if count := sum(1 for _ in read_documents(path)):
        return count
    raise VakraError(f"{path} holds no documents.", "Add some, or remove the file.")


def _embed(path: Path, embedder: Embedder) -> Iterator[PassageBatch]:
    passages = (
        Passage(f"{each.id}_{position}", each.text, {"doc_id": str(each.id), "from_clapnq": each.from_clapnq})
        for position, each in enumerate(read_documents(path))
    )
    while batch := list(islice(passages, PASSAGES_AT_ONCE)):
        yield PassageBatch(batch, embedder.embed([passage.text for passage in batch]))


def _was_built_by(index: Index, embedder: Embedder) -> bool:
    """Whether this embedder gives a stored passage its stored vector. A short one is cheap, and uncut."""
    lengths = {row: len(index.passage(row).text) for row in range(min(len(index), PASSAGES_AT_ONCE))}
    row = min(lengths, key=lambda row: lengths[row] or float("inf"))
    again, stored = embedder.embed([index.passage(row).text])[0], index.vector(row)
    if again.shape != stored.shape:
        return False
    return bool(again @ stored > SAME_EMBEDDER_COSINE * np.linalg.norm(again) * np.linalg.norm(stored))
