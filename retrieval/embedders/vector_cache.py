"""One embedder's vectors on disk, by the text they came from."""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from vakra_engine.data.helpers.cache_size import make_room
from vakra_engine.data.helpers.sqlite_cache import SqliteCache
from vakra_engine.retrieval.embedders.model import Vectors

SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, checksum INTEGER, vector BLOB)"
SELECT = "SELECT key, checksum, CAST(vector AS BLOB) FROM vectors WHERE key IN ({})"
KEYS_AT_ONCE = 500


class VectorCache:
    """Keeps vectors in a SQLite file, which processes may share. Within a process, callers take turns."""

    def __init__(self, path: Path) -> None:
        self._root = path.parent.parent
        self._file = SqliteCache(path, SCHEMA)

    def read(self, texts: Iterable[str]) -> dict[str, Vectors]:
        """The vectors that are stored and intact."""
        by_key = {_key(text): text for text in texts}
        keys = list(by_key)

        def select(connection: sqlite3.Connection) -> dict[str, Vectors]:
            found = {}
            for start in range(0, len(keys), KEYS_AT_ONCE):
                some = keys[start : start + KEYS_AT_ONCE]
                for key, checksum, vector in connection.execute(
                    SELECT.format(",".join("?" * len(some))), some
                ):
                    if vector and zlib.crc32(vector) == checksum and key in by_key:
                        found[by_key[key]] = np.frombuffer(vector, np.float32)
            return found

        return (self._file.run(select) if keys else None) or {}

    def write(self, vectors: Mapping[str, Vectors]) -> None:
        rows = [(_key(text), zlib.crc32(row.data), row.data) for text, row in vectors.items()]

        def insert(connection: sqlite3.Connection) -> None:
            make_room(self._root, sum(row.nbytes for row in vectors.values()))
            with connection:
                connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

        self._file.run(insert)

    def close(self) -> None:
        self._file.close()


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
