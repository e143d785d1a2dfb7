"""One embedder's vectors on disk, by the text they came from."""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.retrieval.embedders.model import Vectors

Result = TypeVar("Result")

SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, checksum INTEGER, vector BLOB)"
SELECT = "SELECT key, checksum, CAST(vector AS BLOB) FROM vectors WHERE key IN ({})"
KEYS_AT_ONCE = 500
DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
WAIT_FOR_OTHER_PROCESSES_S = 60


class VectorCache:
    """Keeps vectors in a SQLite file, which processes may share. Within a process, callers take turns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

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

        return self._repairing(select) if keys else {}

    def write(self, vectors: Mapping[str, Vectors]) -> None:
        rows = [(_key(text), zlib.crc32(row.data), row.data) for text, row in vectors.items()]

        def insert(connection: sqlite3.Connection) -> None:
            with connection:
                connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

        self._repairing(insert)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _repairing(self, action: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            try:
                return action(self._connect())
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in DAMAGE:
                    raise
                self.close()
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                return action(self._connect())
        except (sqlite3.Error, OSError) as error:
            raise VakraError(
                f"{self._path}: cannot use the cache of embeddings: {error}.",
                "Free some space, delete the file, or set VAKRA_CACHE to another folder.",
            ) from error

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            # SQLite does not wait for a lock while it switches a new file to WAL.
            with FileLock(f"{self._path}.lock"):
                self._connection = sqlite3.connect(
                    self._path, timeout=WAIT_FOR_OTHER_PROCESSES_S, check_same_thread=False
                )
                self._connection.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF; {SCHEMA}")
        return self._connection


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
