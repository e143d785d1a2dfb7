"""Loads one table of a database as columns. Large columns of strings are read only when they are needed.

A preview gives every column's type, which for numbers depends on all their values, so one scan stores
them all. A column of strings is of type `object` whatever they are, and its few cells are fetched by row id.
"""

import sqlite3
import threading
from functools import partial
from typing import cast

from msgspec import Struct

from vakra_engine._core.aggregates import aggregate
from vakra_engine._core.builder import vectors_from_rows
from vakra_engine._core.table import Column
from vakra_engine._core.vector import Vector, deferred_strings
from vakra_engine.data.database import quote
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.tool_runtime.chaining.buffer_cache import Array, Check
from vakra_engine.tool_runtime.chaining.queries import (
    DatabaseReader,
    TableTooLarge,
    check_rows,
    storable_rows,
)

_ROW_ID_NAMES = ("rowid", "_rowid_", "oid")
_DEFER_FROM_BYTES = 8 * 2**20  # of one column
_BYTES_PER_STRING = 8  # beside its text
_SAMPLE_ROWS = 200


class _Facts(Struct):
    names: list[str]
    declared: list[str]  # the columns that a join selects, which leaves out generated ones
    row_id: str | None  # what to call the row id. Views and WITHOUT ROWID tables have none.
    in_stored_order: bool  # `SELECT *` reads the table itself, and no index
    rows: int = 0
    first_row_id: int | None = None  # if row ids have no gaps; otherwise they are stored after the columns


class BaseTable:
    """The rows of `SELECT *` on a table or view. Starting tables are selections of them."""

    def __init__(self, reader: DatabaseReader, name: str, check: Check) -> None:
        stored = reader.cached(("table", name), _Facts, partial(_read, reader, name, check), check)
        facts, arrays = stored.facts, cast(list[Vector | None], stored.arrays)
        self.size, self.rows, self.declared = stored.size, facts.rows, facts.declared
        self.row_id, self.in_stored_order = facts.row_id, facts.in_stored_order
        self.row_ids: Column | range = range(0)
        if facts.first_row_id is not None:
            self.row_ids = range(facts.first_row_id, facts.first_row_id + facts.rows)
        elif facts.row_id:
            self.row_ids = Column(cast(Vector, arrays.pop()))
        self.vectors = {
            column: vector
            if vector is not None
            else deferred_strings(
                _DeferredColumn(reader, name, column, facts, self.row_ids, check), facts.rows
            )
            for column, vector in zip(facts.names, arrays, strict=True)
        }


class _DeferredColumn:
    """The source of a deferred vector."""

    def __init__(
        self, reader: DatabaseReader, table: str, name: str, facts: _Facts, ids: Column | range, check: Check
    ) -> None:
        self._reader, self._row_id, self._row_ids, self._check = reader, facts.row_id, ids, check
        self._query = f"SELECT {quote(name)} FROM {quote(table)} NOT INDEXED"
        self._subject = f"Column {name!r} of table {table!r} in {reader.path}"
        self._vector: Vector | None = None
        self._lock = threading.Lock()

    def load(self) -> Vector:
        # A table that a caller still holds after closing its toolbox stays readable.
        check = self._check if _passes(self._check) else lambda: None

        def read() -> tuple[None, list[Array]]:
            return None, [*self._reader.vectors(self._query, 1, check)]

        try:
            with self._lock:
                if self._vector is None:
                    stored = self._reader.cached(("column", self._query), type(None), read, check)
                    self._vector = cast(Vector, stored.arrays[0])
                return self._vector
        except TableTooLarge as error:
            raise TaskTooLarge(f"{self._subject} {error}.") from None
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def fetch(self, index: int) -> Vector:
        try:
            row = self._reader.rows(f"{self._query} WHERE {self._row_id} = ?", self._row_ids[index])
        except sqlite3.Error as error:
            raise self._unreadable(error) from error
        return vectors_from_rows(1, [row])[0]

    def _unreadable(self, error: sqlite3.Error) -> VakraError:
        return VakraError(f"{self._subject} cannot be read: {error}.", "Download or copy the file again.")


def _passes(check: Check) -> bool:
    try:
        check()
    except VakraError:
        return False
    return True


def declared_types(reader: DatabaseReader, table: str) -> dict[str, str]:
    """The declared type of each column that is not generated."""
    return {row[1]: row[2] for row in reader.rows(f"PRAGMA table_info({quote(table)})")}


def _read(reader: DatabaseReader, name: str, check: Check) -> tuple[_Facts, list[Array]]:
    table = quote(name)
    names, types = reader.column_names(f"SELECT * FROM {table}"), declared_types(reader, name)
    is_table = bool(
        reader.rows("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE", name)
    )
    in_stored_order = is_table and reader.plan(f"SELECT * FROM {table} AS t") == ["SCAN t"]
    facts = _Facts(
        names, list(types), _row_id_name(reader, table, names) if is_table else None, in_stored_order
    )
    if not is_table:
        # Counting takes no room, so a view that never ends is refused before it takes any.
        most = storable_rows(len(names))
        (extra,) = reader.vectors(f"SELECT 1 FROM {table} LIMIT 1 OFFSET {most}", 1, check)
        check_rows(most + len(extra), len(names))
    if not (in_stored_order and facts.row_id):
        selected = f"*, {facts.row_id}" if facts.row_id else "*"
        vectors = reader.vectors(f"SELECT {selected} FROM {table}", len(names), check)
        facts.rows = len(vectors[0])
        return facts, [*vectors]

    large = _large_string_columns(reader, table, names)
    scanned = [column for column in names if column not in large]
    unsure = [column for column in large if not _has_text_affinity(types.get(column, ""))]

    def scan(selected: list[str]) -> list[Vector]:
        return reader.vectors(f"SELECT {', '.join(selected)} FROM {table} NOT INDEXED", len(names), check)

    vectors = scan([*map(quote, scanned), *map(_is_number, unsure)] or ["0"])
    facts.rows = len(vectors[0])
    by_name = dict(zip(scanned, vectors, strict=False))
    are_numbers = zip(unsure, vectors[len(scanned) :], strict=False)
    if mixed := [column for column, flags in are_numbers if aggregate(Column(flags), "max")]:
        by_name.update(zip(mixed, scan(list(map(quote, mixed))), strict=True))
    arrays: list[Array] = [by_name.get(column) for column in names]
    first, last = (reader.rows(f"SELECT {end}({facts.row_id}) FROM {table}")[0][0] for end in ("min", "max"))
    if not facts.rows or last - first + 1 == facts.rows:
        facts.first_row_id = first or 0
    else:
        arrays += scan([facts.row_id])
    return facts, arrays


def _row_id_name(reader: DatabaseReader, table: str, columns: list[str]) -> str | None:
    taken = {column.lower() for column in columns}
    name = next((name for name in _ROW_ID_NAMES if name not in taken), None)
    try:
        return name if name and reader.column_names(f"SELECT {name} FROM {table}") else None
    except sqlite3.OperationalError:
        return None


def _large_string_columns(reader: DatabaseReader, table: str, names: list[str]) -> list[str]:
    """Find the columns that, going by the first rows, are large and hold no number."""
    enough = _DEFER_FROM_BYTES // _BYTES_PER_STRING  # rows to make any column large
    if reader.path.stat().st_size < enough:
        return []
    ((rows,),) = reader.rows(f"SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT {enough})")
    sizes = ", ".join(
        f"CASE WHEN NOT max({_is_number(name)}) THEN avg(ifnull(length({quote(name)}), 0)) END"
        for name in names
    )
    (means,) = reader.rows(f"SELECT {sizes} FROM (SELECT * FROM {table} LIMIT {_SAMPLE_ROWS})")
    return [
        name
        for name, mean in zip(names, means, strict=True)
        if mean is not None and (mean + _BYTES_PER_STRING) * rows >= _DEFER_FROM_BYTES
    ]


def _is_number(column: str) -> str:
    """SQL for whether a cell is a number: only those sort before all text. It is quicker than `typeof`."""
    return f"(+{quote(column)} < '' COLLATE BINARY) IS 1"


def _has_text_affinity(declared: str) -> bool:
    """Whether SQLite stores as text every number that is put in a column of this type."""
    declared = declared.upper()
    return "INT" not in declared and any(word in declared for word in ("CHAR", "CLOB", "TEXT"))
