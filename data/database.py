"""Read-only access to a suite's SQLite files."""

import sqlite3
from pathlib import Path

from vakra_engine.data.helpers.cache import content_key, file_digest
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.file_watch import FileWatch
from vakra_engine.data.helpers.files import sqlite_uri as sqlite_uri
from vakra_engine.data.helpers.text import open_binary

SQLITE_HEADER = b"SQLite format 3\0"
_WAL_MODE = b"\2\2"


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def read_only_uri(path: Path) -> str:
    """The URI that opens a database without writing anything, once its header has been checked."""
    with open_binary(path) as file:
        header = file.read(20)
    if not header.startswith(SQLITE_HEADER):
        cause = "is a Git LFS pointer, not" if header.startswith(b"version https://") else "is not"
        raise VakraError(f"{path} {cause} a SQLite database.", "Download or copy the file again.")

    # Even a reader creates files beside a database in WAL mode, unless told that it cannot change.
    immutable = header[18:20] == _WAL_MODE and _pending_log(path) is None
    return sqlite_uri(path, "mode=ro&immutable=1" if immutable else "mode=ro")


def connect_read_only(path: Path, *, cached_statements: int = 128) -> sqlite3.Connection:
    """Open a connection that cannot write or attach. Any thread may use it, one at a time."""
    uri = read_only_uri(path)
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False, cached_statements=cached_statements)
    try:
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.execute("PRAGMA query_only = ON")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    except sqlite3.Error as error:
        connection.close()
        raise VakraError(f"Cannot read {path}: {error}.", "Download or copy the file again.") from error
    return connection


def database_digest(path: Path) -> str:
    """A hash of the database's content, changes still in its write-ahead log included."""
    log = _pending_log(path)
    return content_key(file_digest(path), file_digest(log)) if log else file_digest(path)


class DatabaseWatch(FileWatch):
    """Notices that a database, or its write-ahead log, has changed. Its digest is the `database_digest`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, Path(f"{path.resolve()}-wal"))

    def _current_digest(self) -> str:
        return database_digest(self.path)


def _pending_log(path: Path) -> Path | None:
    log = Path(f"{path.resolve()}-wal")
    return log if log.is_file() and log.stat().st_size else None
