"""Read-only SQLite connections, bounded in number, whose queries have a deadline and a size limit."""

import sqlite3
import threading
import time
from itertools import chain
from operator import length_hint
from pathlib import Path
from typing import Any

from vakra_engine.data.catalog.records import Scalar
from vakra_engine.data.database import connect_read_only
from vakra_engine.tool_runtime.machine_faults import raise_if_machine_fault

MAX_IDLE_CONNECTIONS = 128  # about two for each published domain
MAX_CELL_BYTES = 32 << 20
_PREPARED_STATEMENTS = 512  # the largest published module has 328
_SAMPLED_ROWS = 10_000
_RECHECK_FILE_S = 1.0
_REPEAT_INTERRUPT_S = 0.05  # SQLite ignores an interrupt that comes between preparing and stepping

# A path and what `stat` said of it. A changed file is another key, for connections and memoised replies.
FileState = tuple[Path, int, int, int]
Rows = list[tuple[Any, ...]]


class TimedOut(Exception):
    pass


class ReplyTooLarge(Exception):
    pass


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._state: FileState = (path, 0, 0, 0)
        self._recheck_at = 0.0

    def state(self) -> FileState:
        now = time.monotonic()
        if now >= self._recheck_at:
            try:
                status = self.path.stat()
                self._state = (self.path, status.st_ino, status.st_size, status.st_mtime_ns)
            except OSError:
                self._state = (self.path, 0, 0, 0)
            self._recheck_at = now + _RECHECK_FILE_S
        return self._state


class Connections:
    """Lends a connection to each query. Open ones number at most the idle limit plus the calling threads.

    One watchdog thread interrupts overdue queries: a progress handler would take the GIL as they run.
    """

    def __init__(self, deadline_s: float, max_characters: int) -> None:
        self._deadline_s = deadline_s
        self._max_characters = max_characters
        self._lock = threading.Lock()
        self._idle: dict[sqlite3.Connection, FileState] = {}  # least recently used first
        self._busy: dict[sqlite3.Connection, float] = {}  # each with its deadline
        self._closed = threading.Event()
        self._watchdog: threading.Thread | None = None

    def query(self, file: FileState, sql: str, values: tuple[Scalar, ...], *, all_rows: bool) -> Rows:
        connection = self._borrow(file)
        cursor = connection.cursor()
        try:
            cursor.execute(sql, values)
            return self._fetch_all(cursor) if all_rows else cursor.fetchmany(1)
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise TimedOut from None
            if code == sqlite3.SQLITE_TOOBIG:
                raise ReplyTooLarge from None
            raise_if_machine_fault(error, file[0])
            raise
        finally:
            cursor.close()
            self._give_back(file, connection)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            while self._idle:
                self._close_oldest()

    def _fetch_all(self, cursor: sqlite3.Cursor) -> Rows:
        """Fetches in growing batches, so that a runaway join is stopped before it fills memory."""
        batch_size = 16
        rows = batch = cursor.fetchmany(batch_size)
        estimate = weighed_rows = weight = 0
        waited = None
        while len(batch) == batch_size:
            waited = self._excuse_waiting(cursor.connection, waited)
            # Weighing every cell would slow each call, so a reply of ordinary length is only sampled.
            estimate += batch_size * _weight(batch[-1:])
            if estimate > self._max_characters or len(rows) > _SAMPLED_ROWS:
                estimate = weight = weight + _weight(rows[weighed_rows:])
                weighed_rows = len(rows)
                if weight > self._max_characters:
                    raise ReplyTooLarge
            batch_size = min(batch_size * 8, 2048)
            batch = cursor.fetchmany(batch_size)
            rows += batch
        return rows

    def _excuse_waiting(self, connection: sqlite3.Connection, waited_before: float | None) -> float:
        """Each row retakes the GIL, so a busy event loop could time a long reply out. That wait is free."""
        waited = time.monotonic() - time.thread_time()
        if waited_before is not None:
            with self._lock:
                self._busy[connection] += waited - waited_before
        return waited

    def _borrow(self, file: FileState) -> sqlite3.Connection:
        with self._lock:
            connection = next((each for each, its in reversed(self._idle.items()) if its == file), None)
            if connection:
                del self._idle[connection]
        connection = connection or _connect(file[0])
        with self._lock:
            self._busy[connection] = time.monotonic() + self._deadline_s
            if self._watchdog is None:
                self._watchdog = threading.Thread(target=self._watch, name="endpoint-deadlines", daemon=True)
                self._watchdog.start()
        return connection

    def _give_back(self, file: FileState, connection: sqlite3.Connection) -> None:
        with self._lock:
            del self._busy[connection]
            self._idle[connection] = file
            if len(self._idle) > MAX_IDLE_CONNECTIONS or self._closed.is_set():
                self._close_oldest()

    def _close_oldest(self) -> None:
        oldest = next(iter(self._idle))
        del self._idle[oldest]
        oldest.close()

    def _watch(self) -> None:
        """Every query gets the same time, so a new one is never due before this next wakes."""
        while True:
            with self._lock:
                now, closed = time.monotonic(), self._closed.is_set()
                if closed and not self._busy:
                    self._watchdog = None
                    return
                for connection, deadline in self._busy.items():
                    if closed or deadline <= now:
                        connection.interrupt()
                wake_at = min(self._busy.values(), default=now + self._deadline_s)
            if closed:
                time.sleep(_REPEAT_INTERRUPT_S)
            else:
                self._closed.wait(wake_at - now if wake_at > now else _REPEAT_INTERRUPT_S)


def _connect(path: Path) -> sqlite3.Connection:
    connection = connect_read_only(path, cached_statements=_PREPARED_STATEMENTS)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_CELL_BYTES)
    return connection


def _weight(rows: Rows) -> int:
    """Roughly the rows' share of a reply, or of memory where that is more."""
    return len(rows) * (32 + 16 * len(rows[0])) + sum(map(length_hint, chain.from_iterable(rows)))
