"""Caches model replies on disk, in one SQLite file for each model. Processes can share a file."""

import asyncio
import sqlite3
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
from msgspec import Struct

from vakra_engine.data.helpers.sqlite_cache import SqliteCache

FORMAT = 1  # part of the file's name, so each version has its own files
_BATCH = 400
_FLUSH_AFTER_S = 0.05
_SCHEMA = "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply BLOB NOT NULL)"


class CachedReply(Struct, frozen=True, array_like=True):
    status: int
    raw: str
    latency_s: float


class ReplyCache:
    """Gets and puts replies. The disk is used in batches on one thread, so the event loop never waits."""

    def __init__(self, path: Path) -> None:
        self._file = SqliteCache(path, _SCHEMA)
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
            read = partial(_read, [key for key, _ in batch])
            replies = await asyncio.wrap_future(self._thread.submit(self._file.run, read)) or {}
            for key, found in batch:
                if not found.done():
                    found.set_result(replies.get(key))
        self._looking = None

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        replies, self._unwritten, self._flush_timer = list(self._unwritten.items()), {}, None
        for start in range(0, len(replies), _BATCH):
            self._thread.submit(self._file.run, partial(_write, replies[start : start + _BATCH]))


def _read(keys: list[str], database: sqlite3.Connection) -> dict[str, CachedReply]:
    # One result row for the whole batch, because the thread waits for the GIL after each row.
    query = (
        "SELECT CAST(group_concat(key || reply, char(10)) AS BLOB) FROM replies "
        f"WHERE key IN ({','.join('?' * len(keys))})"
    )
    [(lines,)] = database.execute(query, keys).fetchall()
    # Each line is a key, a checksum and a reply. A damaged line counts as a miss.
    return {
        line[:64].decode(): msgspec.json.decode(line[72:], type=CachedReply)
        for line in (lines or b"").split(b"\n")
        if line[64:72] == _checksum(line[:64], line[72:])
    }


def _write(replies: list[tuple[str, CachedReply]], database: sqlite3.Connection) -> None:
    encoded = ((key, msgspec.json.encode(reply)) for key, reply in replies)
    values = list(chain.from_iterable((key, _checksum(key.encode(), text) + text) for key, text in encoded))
    with database:
        database.execute(
            f"INSERT OR REPLACE INTO replies VALUES {','.join(['(?,?)'] * len(replies))}", values
        )


def _checksum(key: bytes, text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text, zlib.crc32(key))
