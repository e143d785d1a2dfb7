"""Caches model replies on disk, in one SQLite file for each model. Processes can share a file."""

import asyncio
import logging
import os
import sqlite3
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock
from msgspec import Struct

FORMAT = 1  # part of the file's name, so each version has its own files
_BATCH = 400
_FLUSH_AFTER_S = 0.05
_BUSY_TIMEOUT_S = 30
_log = logging.getLogger(__name__)
T = TypeVar("T")


class CachedReply(Struct, frozen=True, array_like=True):
    status: int
    raw: str
    latency_s: float


class ReplyCache:
    """Gets and puts replies. The disk is used in batches on one thread, so the event loop never waits."""

    def __init__(self, path: Path) -> None:
        self._file = _CacheFile(path)
        self._thread = ThreadPoolExecutor(1, "reply-cache")
        self._wanted: list[tuple[str, asyncio.Future[CachedReply | None]]] = []
        self._looking: asyncio.Task[None] | None = None
        self._unwritten: dict[str, CachedReply] = {}
        self._flush_timer: asyncio.TimerHandle | None = None

    async def get(self, key: str) -> CachedReply | None:
        if key in self._unwritten:
            return self._unwritten[key]
        loop = asyncio.get_running_loop()
        found: asyncio.Future[CachedReply | None] = loop.create_future()
        self._wanted.append((key, found))
        if self._looking is None:
            self._looking = loop.create_task(self._look_up())
        return await found

    def put(self, key: str, reply: CachedReply) -> None:
        self._unwritten[key] = reply
        if self._flush_timer is None:
            self._flush_timer = asyncio.get_running_loop().call_later(_FLUSH_AFTER_S, self._flush)

    async def close(self) -> None:
        self._flush()
        if self._looking:
            await self._looking
        await asyncio.wrap_future(self._thread.submit(self._file.close))
        self._thread.shutdown()

    async def _look_up(self) -> None:
        while self._wanted:
            batch, self._wanted = self._wanted[:_BATCH], self._wanted[_BATCH:]
            replies = await asyncio.wrap_future(
                self._thread.submit(self._file.read, [key for key, _ in batch])
            )
            for key, found in batch:
                if not found.done():
                    found.set_result(replies.get(key))
        self._looking = None

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        replies, self._unwritten, self._flush_timer = list(self._unwritten.items()), {}, None
        for start in range(0, len(replies), _BATCH):
            self._thread.submit(self._file.write, replies[start : start + _BATCH])


class _CacheFile:
    """Reads and writes the SQLite file.

    A batch is one statement with one result row, because the thread waits for the GIL after each row.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._inode = 0  # of the file that is open
        self._warned = False

    def read(self, keys: list[str]) -> dict[str, CachedReply]:
        query = (
            "SELECT CAST(group_concat(key || reply, char(10)) AS BLOB) FROM replies "
            f"WHERE key IN ({','.join('?' * len(keys))})"
        )
        row = self._guarded(lambda database: database.execute(query, keys).fetchall()[0])
        lines = row[0].split(b"\n") if row and row[0] else []
        # Each line is a key, a checksum and a reply. A damaged line counts as a miss.
        return {
            line[:64].decode(): msgspec.json.decode(line[72:], type=CachedReply)
            for line in lines
            if line[64:72] == _checksum(line[:64], line[72:])
        }

    def write(self, replies: list[tuple[str, CachedReply]]) -> None:
        self._close_if_deleted()
        encoded = ((key, msgspec.json.encode(reply)) for key, reply in replies)
        values = list(
            chain.from_iterable((key, _checksum(key.encode(), text) + text) for key, text in encoded)
        )
        statement = f"INSERT OR REPLACE INTO replies VALUES {','.join(['(?,?)'] * len(replies))}"
        self._guarded(lambda database: database.execute(statement, values))

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _guarded(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """Run `work` on the database, and rebuild a damaged file. On other errors, warn and return None."""
        try:
            try:
                return work(self._connect())
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise
                self.close()
                for suffix in ("", "-wal", "-shm"):
                    with suppress(FileNotFoundError):
                        Path(f"{self._path}{suffix}").unlink()
                return work(self._connect())
        except (sqlite3.Error, OSError) as error:
            self._warn(f"cannot be used ({error})")
            return None

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            _log.warning("The reply cache %s %s, so a rerun will ask the model again.", self._path, problem)

    def _close_if_deleted(self) -> None:
        """Let go of a deleted file. SQLite would go on writing to it, and lose every later reply too."""
        with suppress(OSError):
            if self._path.stat().st_ino == self._inode:
                return
        if self._database:
            self._warn("was deleted during the run")
            self.close()

    def _connect(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = self._open()
            self._inode = self._path.stat().st_ino
        return self._database

    def _open(self) -> sqlite3.Connection:
        path = self._path
        if path.is_file() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
            # Without `immutable`, reading needs to create files. The checksums catch a torn read.
            return sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite's busy timeout does not cover switching a new file to WAL, so processes take a lock.
        with FileLock(f"{path}.lock", timeout=_BUSY_TIMEOUT_S), ExitStack() as on_error:
            database = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
            on_error.callback(database.close)
            database.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply BLOB NOT NULL)"
            )
            on_error.pop_all()
        return database


def _checksum(key: bytes, text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text, zlib.crc32(key))
