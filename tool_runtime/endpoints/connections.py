"""Runs queries on a bounded pool of read-only SQLite connections, each query within a budget of steps."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from itertools import chain
from operator import length_hint
from pathlib import Path

from msgspec import Struct

from vakra_engine.data.catalog.records import Scalar
from vakra_engine.data.database import DatabaseWatch, connect_read_only
from vakra_engine.tool_runtime.endpoints.spilled_rows import ReplyTooLarge, Rows, SpilledRows
from vakra_engine.tool_runtime.machine_faults import raise_if_machine_fault

MAX_IDLE_CONNECTIONS = 128  # about two for each published domain
SPILL_FROM_BYTES = 2 << 20
# Each check takes the GIL, so they are some 20 ms apart. A power of two survives the counter's wrapping.
STEPS_PER_CHECK = 1 << 19
_BATCH_BYTES = 1 << 20
_PREPARED_STATEMENTS = 512  # the largest published module has 328
_RECHECK_FILE_S = 1.0


class OverBudget(Exception):
    """The query took more steps than it may."""


class Stopped(Exception):
    """The query was cancelled or put off, or its connections were closed."""


class Database:
    """A database file, which may change while it is in use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._version = DatabaseWatch(path)
        self._recheck_at = 0.0

    def version(self) -> DatabaseWatch:
        """An object that stands for the file's content, and is replaced within a second of a change."""
        now = time.monotonic()
        if now >= self._recheck_at:
            if self._version.touched():
                self._version = DatabaseWatch(self.path)
            self._recheck_at = now + _RECHECK_FILE_S
        return self._version


class Statement(Struct, eq=False):
    """SQL with its values, and the state of its execution."""

    version: DatabaseWatch
    sql: str
    values: tuple[Scalar, ...]
    all_rows: bool
    cancelled: bool = False
    checks: int = 0
    connection: sqlite3.Connection | None = None

    def may_go_on(self) -> bool:
        """Asked every few milliseconds while the statement runs."""
        return not self.cancelled


class Connections:
    """Lends a connection to each query. Open ones number at most the idle limit plus the calling threads."""

    def __init__(self, max_steps: int, max_characters: int) -> None:
        self._max_checks = max_steps // STEPS_PER_CHECK
        self._max_characters = max_characters
        self._lock = threading.Lock()
        self._idle: dict[sqlite3.Connection, DatabaseWatch] = {}  # least recently used first
        self._running: set[Statement] = set()
        self.closed = False

    def query(self, statement: Statement) -> Rows:
        """The statement's rows: a list, or if they are many, a sequence kept in a file."""
        rows = self._execute(statement, reuse=True)
        # SQLite counts on from a prepared statement's last use, which can add one check. So that earlier
        # calls never decide the outcome, a query on the very edge is counted again from zero.
        if statement.checks > self._max_checks:
            rows = self._execute(statement, reuse=False)
            if statement.checks > self._max_checks:
                raise OverBudget
        return rows

    def cancel(self, statement: Statement) -> None:
        """Stop the statement at once if it is running, and otherwise keep it from starting."""
        with self._lock:
            statement.cancelled = True
            if statement.connection is not None:
                statement.connection.interrupt()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            running = list(self._running)
            while self._idle:
                self._idle.popitem()[0].close()
        for statement in running:
            self.cancel(statement)

    def _execute(self, statement: Statement, *, reuse: bool) -> Rows:
        stopped = False

        def must_stop() -> bool:
            nonlocal stopped
            statement.checks += 1
            stopped = not statement.may_go_on()
            return stopped or statement.checks > self._max_checks + 1

        connection = self._borrow(statement, reuse)
        connection.set_progress_handler(must_stop, STEPS_PER_CHECK)
        cursor = connection.cursor()
        try:
            if self.closed or statement.cancelled:
                raise Stopped
            statement.checks = 0
            cursor.execute(statement.sql, statement.values)
            return self._fetch_all(cursor, statement.may_go_on) if statement.all_rows else cursor.fetchmany(1)
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_TOOBIG:
                raise ReplyTooLarge from None
            if code != sqlite3.SQLITE_INTERRUPT:
                raise_if_machine_fault(error, statement.version.path)
                raise
            if stopped or statement.cancelled:
                raise Stopped from None
            if statement.checks > self._max_checks + 1:
                raise OverBudget from None
            # sqlite3 drops what is raised in a progress handler, which can only have been one of these.
            on_main_thread = threading.current_thread() is threading.main_thread()
            raise (KeyboardInterrupt if on_main_thread else MemoryError) from None
        finally:
            cursor.close()
            self._give_back(statement, connection)

    def _fetch_all(self, cursor: sqlite3.Cursor, may_go_on: Callable[[], bool]) -> Rows:
        rows = batch = cursor.fetchmany(16)
        wanted, size = 16, 0
        while len(batch) == wanted:
            row_size = _row_size(batch)
            size += row_size * wanted
            if size > SPILL_FROM_BYTES:
                return SpilledRows.write(_batches(cursor, rows, may_go_on), self._max_characters)
            if not may_go_on():
                raise Stopped
            wanted = min(wanted * 8, _BATCH_BYTES // row_size + 1)
            batch = cursor.fetchmany(wanted)
            rows += batch
        return rows

    def _borrow(self, statement: Statement, reuse: bool) -> sqlite3.Connection:
        with self._lock:
            for connection, version in reversed(self._idle.items()):
                if reuse and version is statement.version:
                    del self._idle[connection]
                    statement.connection = connection
                    self._running.add(statement)
                    return connection
        connection = _connect(statement.version.path)
        with self._lock:
            statement.connection = connection
            self._running.add(statement)
        return connection

    def _give_back(self, statement: Statement, connection: sqlite3.Connection) -> None:
        with self._lock:
            statement.connection = None
            self._running.remove(statement)
            self._idle[connection] = statement.version
            if len(self._idle) > MAX_IDLE_CONNECTIONS or self.closed:
                oldest = next(iter(self._idle))
                del self._idle[oldest]
                oldest.close()


def _connect(path: Path) -> sqlite3.Connection:
    return connect_read_only(path, cached_statements=_PREPARED_STATEMENTS)


def _batches(cursor: sqlite3.Cursor, batch: Rows, may_go_on: Callable[[], bool]) -> Iterator[Rows]:
    """The rows fetched so far, and then the rest in batches."""
    while batch:
        yield batch
        if not may_go_on():
            raise Stopped
        batch = cursor.fetchmany(min(len(batch) * 8, _BATCH_BYTES // _row_size(batch) + 1))


def _row_size(batch: Rows) -> int:
    """Roughly the bytes that a row takes in memory. It is sampled, since every cell would slow each call."""
    sample = batch[::32]
    return 32 + 16 * len(batch[0]) + sum(map(length_hint, chain.from_iterable(sample))) // len(sample)
