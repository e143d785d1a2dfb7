"""Reads passages and vectors straight from a ChromaDB store's files.

ChromaDB's own client writes to any store that it opens, and loads whole indexes into memory.
A store is `chroma.sqlite3`, which holds the texts and a queue of the newest vectors, and a folder
of hnswlib files for each collection, which holds the rest.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
from msgspec import Struct

from vakra_engine.data.database import connect_read_only, database_digest
from vakra_engine.data.helpers.cache import content_key, file_digest
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import safe_name
from vakra_engine.retrieval.documents import hnsw_files
from vakra_engine.retrieval.documents.index import ROWS_AT_ONCE, Passage, PassageBatch, Space
from vakra_engine.retrieval.embedders import Vectors

FOLDER = "indexed_documents"
DATABASE = "chroma.sqlite3"

_ADD, _UPDATE, _DELETE = 0, 1, 3
_TEXT_KEY = "chroma:document"
_COLLECTIONS = """
    SELECT c.*, texts.id AS text_segment, vectors.id AS vector_segment,
        (SELECT str_value FROM collection_metadata WHERE collection_id = c.id AND key = 'hnsw:space') AS space
    FROM collections c
    JOIN segments texts ON texts.collection = c.id AND texts.scope = 'METADATA'
    JOIN segments vectors ON vectors.collection = c.id AND vectors.scope = 'VECTOR'
    WHERE EXISTS (SELECT 1 FROM embeddings WHERE segment_id = texts.id)
    ORDER BY c.id
"""
_PASSAGES = """
    SELECT e.embedding_id, m.key, coalesce(m.string_value, m.int_value, m.float_value), m.bool_value
    FROM embeddings e LEFT JOIN embedding_metadata m ON m.id = e.id
    WHERE e.segment_id = ? ORDER BY e.id
"""
_COUNT = "SELECT count(*) FROM embeddings WHERE segment_id = ?"
_QUEUE = "SELECT id, operation, vector FROM embeddings_queue WHERE topic LIKE '%/' || ? ORDER BY seq_id"


class StoredCollection(Struct, frozen=True):
    store: Path
    id: str
    name: str
    dimension: int
    space: Space
    model: str | None  # where the store names one
    text_segment: str
    vector_segment: str

    @property
    def folder(self) -> Path:
        return self.store / self.vector_segment

    def key(self) -> str:
        files = (self.folder / name for name in hnsw_files.NAMES)
        digests = (file_digest(path) for path in files if path.exists())
        return content_key(self.id, database_digest(self.store / DATABASE), *digests)

    def count(self) -> int:
        with _reading(self.store) as connection:
            return int(connection.execute(_COUNT, (self.text_segment,)).fetchone()[0])

    def batches(self) -> Iterator[PassageBatch]:
        with _reading(self.store) as connection:
            vectors = hnsw_files.read_vectors(self.folder, self.dimension)
            self._apply_queue(connection, vectors)
            passages = self._passages(connection)
            while batch := list(islice(passages, ROWS_AT_ONCE)):
                if lacking := next((passage.id for passage in batch if passage.id not in vectors), None):
                    raise VakraError(
                        f"{self.folder} lacks the vector of {lacking!r} in collection {self.name!r}.",
                        "Run `vakra pull` again for this domain, or copy the whole store.",
                    )
                rows = np.array([vectors[passage.id] for passage in batch], np.float32)
                if rows.shape[1] != self.dimension or not np.isfinite(rows).all():
                    raise ValueError(f"collection {self.name!r} has a malformed vector")
                yield PassageBatch(batch, rows)

    def _apply_queue(self, connection: sqlite3.Connection, vectors: dict[str, Vectors]) -> None:
        """Apply the queue of newest changes to `vectors`. Repeating one that they have does no harm."""
        for passage_id, operation, vector in connection.execute(_QUEUE, (self.id,)):
            if operation == _DELETE:
                vectors.pop(passage_id, None)
                continue
            ignored = _ADD if passage_id in vectors else _UPDATE
            if vector is not None and operation != ignored:
                vectors[passage_id] = np.frombuffer(vector, "<f4")

    def _passages(self, connection: sqlite3.Connection) -> Iterator[Passage]:
        for passage_id, rows in groupby(connection.execute(_PASSAGES, (self.text_segment,)), itemgetter(0)):
            fields = {key: value if flag is None else bool(flag) for _, key, value, flag in rows if key}
            text = fields.pop(_TEXT_KEY, None) or ""
            yield Passage(passage_id, str(text), dict(sorted(fields.items())))


def stored_collections(store: Path) -> list[StoredCollection]:
    """List the collections that have passages, in the order that ChromaDB lists them."""
    with _reading(store) as connection:
        connection.row_factory = sqlite3.Row
        return [_collection(store, dict(row)) for row in connection.execute(_COLLECTIONS)]


def _collection(store: Path, row: dict[str, Any]) -> StoredCollection:
    # Successive releases have kept these settings in three places.
    schema, config = (json.loads(row.get(column) or "{}") for column in ("schema_str", "config_json_str"))
    newest = _nested(schema, "keys", "#embedding", "float_list", "vector_index", "config")
    space = (
        _nested(newest, "space") or row["space"] or _nested(config, "vector_index", "hnsw", "space") or "l2"
    )
    if space not in get_args(Space):
        raise ValueError(f"collection {row['name']!r} has the unknown distance {space!r}")
    model = _nested(newest or config, "embedding_function", "config", "model_name")
    return StoredCollection(
        store=store,
        id=row["id"],
        name=row["name"],
        dimension=int(row["dimension"]),
        space=cast(Space, space),
        model=model and str(model),
        text_segment=row["text_segment"],
        vector_segment=safe_name(row["vector_segment"], "ChromaDB segment"),
    )


def _nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


@contextmanager
def _reading(store: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(connect_read_only(store / DATABASE)) as connection:
            yield connection
    except (sqlite3.Error, OSError, ValueError, TypeError) as error:
        raise VakraError(
            f"Cannot read the ChromaDB store {store}: {error}.",
            "Download or copy it again. Stores of ChromaDB 0.6 to 1.5 are understood.",
        ) from error
