"""A collection's passages and vectors, as memory-mapped files in the cache."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from filelock import FileLock
from msgspec import Struct
from numpy.typing import NDArray

from vakra_engine.data.helpers.cache import cache_path, content_key, file_digest, mark_used, write_folder
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.retrieval.embedders import Vectors

FORMAT = 1
# Larger collections are searched exactly only among the nearest by a code of one bit a dimension.
MAX_EXACT = 200_000
CANDIDATE_SHARE = 0.02
ROWS_AT_ONCE = 4096
MAP_FROM_BYTES = 2**20  # each map holds a file descriptor

# Squared Euclidean distance, one minus the cosine, one minus the inner product.
Space = Literal["l2", "cosine", "ip"]


class Passage(Struct, frozen=True, array_like=True):
    id: str
    text: str
    metadata: dict[str, Any]


class PassageBatch(NamedTuple):
    passages: Sequence[Passage]
    vectors: Vectors


class Hit(NamedTuple):
    passage: Passage
    distance: float


_decode_passage = msgspec.msgpack.Decoder(Passage).decode


class Index:
    """Finds the passages nearest to a vector. Safe to search from several threads."""

    def __init__(self, folder: Path, space: Space) -> None:
        import faiss

        self._space = space
        self._offsets = np.fromfile(folder / "offsets", np.uint64)
        self._passages = _array(folder / "passages", np.uint8)
        self._vectors = _array(folder / "vectors", np.float32).reshape(len(self), -1)
        has_codes = len(self) > MAX_EXACT
        self._codes = faiss.read_index(str(folder / "codes"), faiss.IO_FLAG_MMAP_IFC) if has_codes else None

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def passage(self, row: int) -> Passage:
        return _decode_passage(self._passages[self._offsets[row] : self._offsets[row + 1]].data)

    def vector(self, row: int) -> Vectors:
        vector: Vectors = self._vectors[row]
        return vector

    def search(self, query: Vectors, count: int) -> list[Hit]:
        """The `count` nearest passages, nearest first; ties in the collection's order."""
        query = _scaled(query[None], self._space)
        count = min(count, len(self))
        rows = self._candidates(query, count)
        distances = self._distances(query, rows)
        near = np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])
        nearest = near[np.argsort(distances[near], kind="stable")[:count]]
        return [Hit(self.passage(rows[at]), float(distances[at])) for at in nearest]

    def _candidates(self, query: Vectors, count: int) -> NDArray[np.int64]:
        wanted = int(len(self) * CANDIDATE_SHARE) + 10 * count
        if self._codes is None or wanted >= len(self):
            return np.arange(len(self), dtype=np.int64)
        return np.sort(self._codes.search(query, wanted)[1][0])

    def _distances(self, query: Vectors, rows: NDArray[np.int64]) -> Vectors:
        import faiss

        found = np.empty(len(rows), np.float32)
        measure = faiss.fvec_inner_products_by_idx if self._space == "ip" else faiss.fvec_L2sqr_by_idx
        measure(*map(faiss.swig_ptr, (found, query, self._vectors, rows)), query.shape[1], 1, len(rows))
        if self._space == "ip":
            np.subtract(1, found, out=found)
        elif self._space == "cosine":
            found /= 2
        return found


def _array(path: Path, kind: type[np.generic]) -> NDArray[Any]:
    if path.stat().st_size < MAP_FROM_BYTES:
        return np.fromfile(path, kind)
    return np.asarray(np.memmap(path, kind, "r"))


def cached_index(key: str, space: Space, batches: Callable[[], Iterable[PassageBatch]]) -> Index:
    """Open the index stored under `key`, first built from `batches` (not empty) if absent or damaged."""
    folder = cache_path("documents", content_key(FORMAT, key, space))

    def build(target: Path) -> None:
        count = _write_rows(target, space, batches())
        if count > MAX_EXACT:
            _write_codes(target, space, count)

    def build_with_checksum(target: Path) -> None:
        build(target)
        (target / "checksum").write_bytes(_checksum(target))

    with ExitStack() as stack:
        with suppress(OSError):  # the second of two processes waits here, and then finds the index built
            folder.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(f"{folder}.lock"))
        index = _open_if_intact(folder, space)
        if index is None and write_folder("documents", folder.name, build_with_checksum):
            index = _open_if_intact(folder, space)
    if index is not None:
        return index
    try:
        # The cache cannot be written. The index's maps outlive the files.
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            build(Path(scratch))
            return Index(Path(scratch), space)
    except OSError as error:
        raise VakraError(
            f"Cannot keep a document index in {folder} or in a temporary folder: {error.strerror}.",
            "Check free space and the limit on open files, or set VAKRA_CACHE to another folder.",
        ) from error


def _open_if_intact(folder: Path, space: Space) -> Index | None:
    # It may be pruned at any moment, which `file_digest` and FAISS report as the latter two errors.
    with suppress(OSError, VakraError, RuntimeError):
        if (folder / "checksum").read_bytes() == _checksum(folder):
            mark_used(folder)
            return Index(folder, space)
    return None


def _checksum(folder: Path) -> bytes:
    parts = (folder / name for name in ("offsets", "passages", "vectors", "codes"))
    return content_key(*(file_digest(part) for part in parts if part.exists())).encode()


def _write_rows(folder: Path, space: Space, batches: Iterable[PassageBatch]) -> int:
    offsets = array("Q", [0])
    with (folder / "passages").open("wb") as passages, (folder / "vectors").open("wb") as vectors:
        for batch in batches:
            vectors.write(_scaled(batch.vectors, space).data)
            for passage in batch.passages:
                offsets.append(offsets[-1] + passages.write(msgspec.msgpack.encode(passage)))
    (folder / "offsets").write_bytes(offsets.tobytes())
    return len(offsets) - 1


def _write_codes(folder: Path, space: Space, count: int) -> None:
    import faiss

    vectors = np.memmap(folder / "vectors", np.float32, "r").reshape(count, -1)
    metric = faiss.METRIC_INNER_PRODUCT if space == "ip" else faiss.METRIC_L2
    codes = faiss.IndexRaBitQ(vectors.shape[1], metric)
    codes.qb = 8  # bits of the query: it is compared with the codes by counting bits
    codes.train(vectors[:: max(1, count // ROWS_AT_ONCE)])
    for start in range(0, count, ROWS_AT_ONCE):
        codes.add(vectors[start : start + ROWS_AT_ONCE])
    with (folder / "codes").open("wb") as file:
        faiss.write_index(codes, faiss.PyCallbackIOWriter(file.write))


def _scaled(vectors: Vectors, space: Space) -> Vectors:
    if space == "cosine":
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    return np.ascontiguousarray(vectors, np.float32)
