"""Reads the results of queries into vectors, within the limits, and keeps them in the cache."""

import _sqlite3
import ctypes
import sqlite3
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from vakra_engine._core.builder import vectors_from_rows
from vakra_engine._core.scan import Scan
from vakra_engine._core.vector import Vector
from vakra_engine.data.database import DatabaseWatch, connect_read_only, read_only_uri
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.buffer_cache import Array, Check, Stored, cached_arrays
from vakra_engine.tool_runtime.machine_faults import raise_if_machine_fault

H = TypeVar("H")

_STEPS_PER_CHECK = 1_000_000
_BATCH_ROWS = 512
_JOIN_SETUP = "PRAGMA cache_size = -65536"  # KiB; a join comes back to its pages, which a scan does not


class TableTooLarge(Exception):
    """A query is past a limit. The message completes the sentence "The starting table ..."."""


def check_rows(rows: float, width: int = 1) -> None:
    """Refuse a result of this many rows, of which `width` columns are stored, if it is past a limit."""
    if rows > storable_rows(width):
        raise TableTooLarge(f"has more than {storable_rows(width):,} rows")


def storable_rows(width: int) -> int:
    return min(limits.MAX_ROWS, limits.MAX_STORED_CELLS // max(width, 1))


class DatabaseReader:
    """Runs queries on one database, from any thread. Each long query has a connection of its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._watch = DatabaseWatch(path)
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def cached(
        self, key: tuple[str, ...], shape: type[H], read: Callable[[], tuple[H, list[Array]]], check: Check
    ) -> Stored[H]:
        """What `read` gives, from the cache if this database has given it before."""

        def read_unchanged() -> tuple[H, list[Array]]:
            with self._unchanged():
                return read()

        with self._lock:
            digest = self._watch.digest()
        check()
        # Row order is the planner's choice, so it may change with SQLite's version.
        return cached_arrays((digest, sqlite3.sqlite_version, *key), shape, read_unchanged, check)

    def rows(self, query: str, *parameters: object) -> list[Any]:
        """Run a query that takes no time, such as one about the schema."""
        with self._cursor(query, parameters) as cursor:
            return cursor.fetchall()

    def column_names(self, query: str) -> list[str]:
        with self._cursor(f"{query} LIMIT 0", ()) as cursor:
            return [column[0] for column in cursor.description]

    def plan(self, query: str) -> list[str]:
        """SQLite's loops for a query, the outermost first."""
        return [row[-1] for row in self.rows(f"EXPLAIN QUERY PLAN {query}")]

    def vectors(self, query: str, width: int, check: Check) -> list[Vector]:
        """Read a whole result, which has `width` columns."""
        with self.scan(query, lambda _: check()) as scan:
            vectors = scan.read(storable_rows(width) + 1, check)
            check_rows(scan.rows, width)
        return vectors

    @contextmanager
    def scan(
        self, query: str, on_progress: Callable[[int], object], joins: bool = False
    ) -> Iterator["Scan | _PortableScan"]:
        """Start a query. `on_progress` is told the rows read so far, and stops it by raising."""
        steps, allowed = 0, limits.MAX_QUERY_STEPS + self.path.stat().st_size

        def check() -> None:
            nonlocal steps
            steps += _STEPS_PER_CHECK
            on_progress(scan.rows)
            if steps > allowed + scan.rows * limits.QUERY_STEPS_PER_ROW:
                raise TableTooLarge(f"takes SQLite more than {limits.MAX_QUERY_STEPS:,} steps")

        setup = _JOIN_SETUP if joins else ""
        scan: Scan | _PortableScan
        if library := _sqlite_library():
            scan = Scan(library, read_only_uri(self.path), setup, query, check, _STEPS_PER_CHECK)
        else:
            scan = _PortableScan(self.path, setup, query, check)
        with closing(scan):
            yield scan

    @contextmanager
    def _cursor(self, query: str, parameters: tuple[object, ...]) -> Iterator[sqlite3.Cursor]:
        with self._lock, self._unchanged():
            if self._connection is None:
                self._connection = _connect(self.path)
                weakref.finalize(self, self._connection.close)
            with closing(self._connection.execute(query, parameters)) as cursor:
                yield cursor

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Let nothing out, not even an error, that came from a database that has changed."""
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, TableTooLarge, VakraError) as error:
            self._watch.check()
            raise_if_machine_fault(error, self.path)
            raise
        self._watch.check()


@cache
def _sqlite_library() -> ctypes.CDLL | None:
    """The library behind `sqlite3`. None in builds of Python that hide its functions."""
    with suppress(OSError, AttributeError):
        library = ctypes.CDLL("sqlite3" if sys.platform == "win32" else getattr(_sqlite3, "__file__", None))
        library.sqlite3_libversion.restype = ctypes.c_char_p
        if library.sqlite3_libversion() == sqlite3.sqlite_version.encode():
            return library
    return None


def _connect(path: Path) -> sqlite3.Connection:
    connection = connect_read_only(path)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    return connection


class _PortableScan:
    """Does what `Scan` does through `sqlite3`, several times slower."""

    def __init__(self, path: Path, setup: str, query: str, check: Check) -> None:
        self.rows = 0
        self._connection = _connect(path)
        self._connection.execute(setup)
        self._connection.set_progress_handler(self._should_stop, _STEPS_PER_CHECK)
        self._query, self._check = query, check
        self._cursor: sqlite3.Cursor | None = None
        # `sqlite3` swallows what the handler raises. Ctrl-C alone can strike outside its `try`.
        self._stopped_by: BaseException = KeyboardInterrupt()

    def read(self, most: int, check: Check | None = None) -> list[Vector]:
        try:
            self._cursor = cursor = self._cursor or self._connection.execute(self._query)
            return vectors_from_rows(len(cursor.description), self._batches(cursor, self.rows + most), check)
        except sqlite3.OperationalError as error:
            if str(error) == "interrupted":
                raise self._stopped_by from None
            raise

    def close(self) -> None:
        self._connection.close()

    def _batches(self, cursor: sqlite3.Cursor, last: int) -> Iterator[list[Any]]:
        while self.rows < last and (batch := cursor.fetchmany(min(_BATCH_ROWS, last - self.rows))):
            self.rows += len(batch)
            yield batch

    def _should_stop(self) -> bool:
        try:
            self._check()
        except BaseException as error:
            self._stopped_by = error
            return True
        return False
