"""A cache entry that is a SQLite file, which several processes fill together."""

import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from vakra_engine.data.helpers.cache import mark_used, warn_unwritable
from vakra_engine.data.helpers.files import sqlite_uri

T = TypeVar("T")

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_WAIT_FOR_OTHER_PROCESSES_S = 30


class SqliteCache:
    """Opens the file on first use, and makes it anew if it is damaged. Threads must take turns."""

    def __init__(
        self, path: Path, schema: str, on_failure: Callable[[Exception], None] = warn_unwritable
    ) -> None:
        self._path = path
        self._schema = schema
        self._on_failure = on_failure
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """Give `work` the connection. If the file cannot be used, tell `on_failure` and return None."""
        # SQLite would go on writing to a file that has been deleted, where nobody finds the entries.
        if self._connection is not None and self._current_inode() != self._inode:
            self._on_failure(FileNotFoundError("it was deleted while in use"))
            self.close()
        try:
            try:
                return work(self._connect())
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
                    raise
                self.close()
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                return work(self._connect())
        except (sqlite3.Error, OSError) as error:
            self._on_failure(error)
            return None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is not None:
            return self._connection
        path = self._path
        if path.is_file() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
            # Without `immutable`, even reading needs to create files.
            uri = sqlite_uri(path, "immutable=1")
            self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
            self._inode = self._current_inode()
            return self._connection
        path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite's busy timeout does not cover switching a new file to WAL, so processes take a lock.
        with FileLock(f"{path}.lock", timeout=_WAIT_FOR_OTHER_PROCESSES_S):
            self._connection = sqlite3.connect(
                path, timeout=_WAIT_FOR_OTHER_PROCESSES_S, check_same_thread=False
            )
            self._inode = self._current_inode()
            self._connection.executescript(
                f"PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; {self._schema}"
            )
        mark_used(path)
        return self._connection

    def _current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except OSError:
            return None
