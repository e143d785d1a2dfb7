"""Builds a starting table: row ids over base tables that are each loaded once."""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from vakra_engine._core.builder import column_from_values
from vakra_engine._core.row_ids import locate_rows
from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column, Table
from vakra_engine._core.vector import Vector
from vakra_engine.data.database import database_digest, quote
from vakra_engine.data.records import StartingTable
from vakra_engine.tool_runtime.chaining import queries, start_sql
from vakra_engine.tool_runtime.chaining.buffer_cache import cached_buffers

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Layout(Struct):
    names: list[str]
    declared: list[str] = []
    vectors: list[tuple[int, int]] = []  # the layout and the number of buffers of each; row ids come last


class StoredTable:
    """The result of one query. It has no vectors if it is too large to store."""

    def __init__(self, layout: _Layout, buffers: Sequence["ReadableBuffer"]) -> None:
        vectors, at = [], 0
        for kind, count in layout.vectors:
            vectors.append(Vector(kind, buffers[at : at + count]))
            at += count
        self.width = len(layout.names)
        self.declared = layout.declared
        self.vectors = dict(zip(layout.names, vectors, strict=False))
        self.row_ids = Column(vectors[-1]) if len(vectors) > self.width else None
        self.size = sum(memoryview(buffer).nbytes for buffer in buffers)


class LoadedTable(NamedTuple):
    table: Table
    sources: list[StoredTable]  # held so that other starting tables can share them
    size: int  # bytes


# Gives the table that is already in memory under a key, or else loads it.
Share = Callable[[tuple[str, str], Callable[[], StoredTable]], StoredTable]


class TableBuilder:
    def __init__(self, database: Path, share: Share, closed: threading.Event) -> None:
        self._digest = database_digest(database)
        self._share = share
        self._connect = partial(queries.limited_connection, database, closed)

    def build(self, start: StartingTable) -> LoadedTable:
        bases = {source.table: self._base(source.table) for source in start_sql.used_tables(start)}
        if not start.joins:
            source = start.tables[-1]
            return _whole(bases[source.table], partial(start_sql.column_name, start, source))
        if any(base.row_ids is None for base in bases.values()):
            return self._copied_join(start)
        selections = self._join(start, bases)
        columns = {
            start_sql.column_name(start, source, name): Column(bases[source.table].vectors[name], rows)
            for source, rows in zip(start.tables, selections, strict=True)
            for name in bases[source.table].declared
        }
        size = 4 * sum(map(len, selections)) + sum(base.size for base in bases.values())
        return LoadedTable(_table(columns), list(bases.values()), size)

    def _key(self, *parts: str) -> tuple[str, ...]:
        # Row order is the planner's choice, so it may change with SQLite's version.
        return (self._digest, sqlite3.sqlite_version, *parts)

    def _base(self, table: str) -> StoredTable:
        read = partial(self._read_base, table)
        load = partial(cached_buffers, self._key("table", table), _Layout, read, StoredTable)
        return self._share((self._digest, table), load)

    def _read_base(self, table: str) -> tuple[_Layout, list["ReadableBuffer"]]:
        with self._connect() as connection:
            names = queries.result_columns(connection, f"SELECT * FROM {quote(table)}")
            row_id = queries.usable_row_id(connection, table, names)
            query = f"SELECT *{f', {row_id}' if row_id else ''} FROM {quote(table)}"
            return _read(connection, query, _Layout(names, start_sql.declared_columns(connection, table)))

    def _join(self, start: StartingTable, bases: dict[str, StoredTable]) -> list[Selection]:
        query = start_sql.row_id_select(start, {table: base.declared for table, base in bases.items()})

        def read() -> tuple[None, list["ReadableBuffer"]]:
            with self._connect() as connection:
                listed = queries.fetch_row_ids(connection, query, len(start.tables))
            row_ids = [ids for source in start.tables if (ids := bases[source.table].row_ids) is not None]
            return None, [locate_rows(listed.pop(0), ids).buffer for ids in row_ids]

        return cached_buffers(
            self._key("join", query), type(None), read, lambda _, ids: list(map(Selection, ids))
        )

    def _copied_join(self, start: StartingTable) -> LoadedTable:
        """For a join of tables that have no row ids, or that are too large to load whole."""

        def read() -> tuple[_Layout, list["ReadableBuffer"]]:
            with self._connect() as connection:
                query = start_sql.plain_select(connection, start)
                return _read(connection, query, _Layout(queries.result_columns(connection, query)))

        key = self._key("copy", repr((start.tables, start.joins)))
        return _whole(cached_buffers(key, _Layout, read, StoredTable), str)


def _read(
    connection: sqlite3.Connection, query: str, layout: _Layout
) -> tuple[_Layout, list["ReadableBuffer"]]:
    if queries.has_more_rows(connection, query, queries.storable_rows(len(layout.names))):
        return layout, []
    vectors = queries.fetch_vectors(connection, query)
    layout.vectors = [(vector.layout, len(vector.buffers)) for vector in vectors]
    return layout, [buffer for vector in vectors for buffer in vector.buffers]


def _whole(stored: StoredTable, rename: Callable[[str], str]) -> LoadedTable:
    if not stored.vectors:
        raise queries.TableTooLarge(f"has more than {queries.storable_rows(stored.width):,} rows")
    columns = {rename(name): Column(vector) for name, vector in stored.vectors.items()}
    return LoadedTable(_table(columns), [stored], stored.size)


def _table(columns: dict[str, Column]) -> Table:
    table = Table(tuple(columns), tuple(columns.values()))
    if table:
        return table.inferred()
    # A query without rows gives columns of type `object`.
    return Table(table.names, (column_from_values([]),) * len(columns), is_typed=True)
