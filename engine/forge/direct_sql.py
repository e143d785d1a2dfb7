"""Answers SQL directly, apart from the tools, so that the two can be compared."""

import math
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from vakra_engine.data.database import connect_read_only
from vakra_engine.forge.rejection import Rejected
from vakra_engine.tool_runtime.endpoints.memo import VOLATILE_SQL

Rows = list[list[Any]]
Column = tuple[str, str]  # with its table first

MAX_ROWS = 10_000
MAX_VALUE_BYTES = 10_000_000
_BYTES_FOR_A_ROW = 1_000  # on average, when a result has as many rows as it may
# The limit is counted in SQLite's own steps, so that a slow machine forges the same suite. CPU time is a
# backstop for single steps that are slow.
MAX_STEPS = 200_000_000
MAX_CPU_S = 30.0
_STEPS_BETWEEN_CHECKS = 10_000

AS_NUMBER = "vakra_as_number"  # the name of `as_number` in SQL
_WRITTEN_NUMBER = re.compile(
    r"([-+]?)(?:[A-Z]{0,2}[$€£¥] ?)?((?:\d{1,3}(?:,\d{3}){1,5}|\d{1,18})(?:\.\d+)?|\.\d+) ?%?", re.ASCII
)
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


class DirectSql:
    """Runs statements on a database, refusing any that writes or passes a limit of steps or rows."""

    def __init__(self, database: Path) -> None:
        self._connection = connect_read_only(database)
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        self._connection.set_authorizer(self._authorize)
        self._connection.set_progress_handler(self._count_steps, _STEPS_BETWEEN_CHECKS)
        self._connection.create_function(AS_NUMBER, 1, as_number, deterministic=True)
        self._reads: dict[str, frozenset[Column]] = {}
        self._read: set[Column] = set()
        self._steps = 0
        self._deadline = 0.0
        self._denied = False

    def close(self) -> None:
        self._connection.close()

    def rows(self, sql: str, parameters: Sequence[Any] = (), *, limit: int = MAX_ROWS) -> Rows:
        with self._running(sql, parameters) as cursor:
            return _fetch(cursor, limit)

    def answer(self, sql: str) -> Rows:
        """Runs a statement, and rejects it unless its rows can serve as a task's answer."""
        return check_answer(self.rows(sql))

    def column_names(self, sql: str, parameters: int) -> list[str]:
        with self._running(sql, [None] * parameters) as cursor:
            return [name for name, *_ in cursor.description]

    def check_compiles(self, sql: str) -> None:
        """Rejects a statement with named parameters that SQLite would not run."""
        self.rows(f"EXPLAIN {sql}", defaultdict(lambda: None))  # type: ignore[arg-type]

    def reads(self, sql: str, parameters: int = 0) -> frozenset[Column]:
        """The columns that a statement reads, through views too. `count(*)` reads one with no name."""
        # SQLite reports them only when it first compiles a statement.
        if sql not in self._reads:
            self._read.clear()
            with suppress(Rejected):
                self.rows(f"EXPLAIN /* reads */ {sql}", [None] * parameters)
            self._reads[sql] = frozenset(self._read)
        return self._reads[sql]

    @contextmanager
    def _running(self, sql: str, parameters: Sequence[Any]) -> Iterator[sqlite3.Cursor]:
        self._steps, self._deadline, self._denied = 0, time.thread_time() + MAX_CPU_S, False
        try:
            with closing(self._connection.execute(sql, parameters)) as cursor:
                yield cursor
        except (sqlite3.Error, sqlite3.Warning, ValueError, OverflowError) as error:
            if self._denied or "one statement at a time" in str(error):
                raise Rejected("not_read_only") from error
            if self._has_run_out():
                raise Rejected("too_slow") from error
            raise Rejected("sql_error", str(error)[:200].rstrip(".")) from error

    def _authorize(self, action: int, table: str | None, column: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ:
            self._read.add((table or "", column or ""))
        self._denied |= action not in _READING
        return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY

    def _count_steps(self) -> bool:
        self._steps += _STEPS_BETWEEN_CHECKS
        return self._has_run_out()

    def _has_run_out(self) -> bool:
        return self._steps > MAX_STEPS or time.thread_time() > self._deadline


def _fetch(cursor: sqlite3.Cursor, limit: int) -> Rows:
    rows, room = [], limit * _BYTES_FOR_A_ROW
    for row in cursor:
        rows.append(list(row))
        room -= sum(len(cell) for cell in row if isinstance(cell, str | bytes))
        if len(rows) > limit or room < 0:
            raise Rejected("too_many_rows")
    return rows


def check_answer(rows: Rows) -> Rows:
    """Returns the rows, unless they cannot serve as a task's answer."""
    cells = [cell for row in rows for cell in row]
    if all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells):
        raise Rejected("empty")
    if any(isinstance(cell, bytes) or (isinstance(cell, float) and math.isinf(cell)) for cell in cells):
        raise Rejected("not_translatable")
    return rows


def as_number(value: Any) -> int | float | None:
    """The number that a value is or spells, as `$1,200.50` does, if there is one."""
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else None
    if not (found := _WRITTEN_NUMBER.fullmatch(value.strip())):
        return None
    digits = found[1] + found[2].replace(",", "")
    return float(digits) if "." in digits else int(digits)


def is_volatile(sql: str) -> bool:
    return bool(VOLATILE_SQL.search(sql))


def same_rows(left: Iterable[Sequence[Any]], right: Iterable[Sequence[Any]]) -> bool:
    """Whether the rows are equal in any order. Floats may differ by the order of summing."""
    ours, theirs = (sorted(rows, key=_sort_key) for rows in (left, right))
    return len(ours) == len(theirs) and all(
        len(one) == len(other) and all(map(_same_cell, one, other))
        for one, other in zip(ours, theirs, strict=True)
    )


def _sort_key(row: Sequence[Any]) -> list[tuple[int, Any]]:
    return [(0, float(f"{cell:.9g}")) if isinstance(cell, int | float) else (1, repr(cell)) for cell in row]


def _same_cell(one: Any, other: Any) -> bool:
    if isinstance(one, int | float) and isinstance(other, int | float):
        return one == other or (float in (type(one), type(other)) and math.isclose(one, other, rel_tol=1e-9))
    return bool(one == other)
