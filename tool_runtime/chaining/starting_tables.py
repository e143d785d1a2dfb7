"""Builds a starting table from base tables: a join is, for each of them, the rows that it takes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, cast

from vakra_engine._core.builder import column_from_values
from vakra_engine._core.row_ids import RowFinder
from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column, Table
from vakra_engine._core.vector import Vector
from vakra_engine.data.records import StartingTable
from vakra_engine.tool_runtime.chaining import start_sql
from vakra_engine.tool_runtime.chaining.buffer_cache import Array, Check
from vakra_engine.tool_runtime.chaining.queries import (
    DatabaseReader,
    TableTooLarge,
    check_rows,
    storable_rows,
)
from vakra_engine.tool_runtime.chaining.start_sql import JoinKey
from vakra_engine.tool_runtime.chaining.table_columns import BaseTable, declared_types

_BATCH_ROWS = 1_000_000
# A join that has given this many times its tables' rows is counted before it goes on.
_RUNAWAY_FACTOR = 8


class LoadedTable(NamedTuple):
    table: Table
    bases: list[BaseTable]  # held so that other starting tables can share them
    size: int  # bytes


def load_starting_table(
    start: StartingTable, reader: DatabaseReader, base_table: Callable[[str], BaseTable], check: Check
) -> LoadedTable:
    if not start.joins:
        # Without joins, upstream keeps only the last table.
        source = start.tables[-1]
        base = base_table(source.table)
        named = {
            start_sql.column_name(start, source, name): Column(each) for name, each in base.vectors.items()
        }
        return LoadedTable(_typed_table(named), [base], base.size)

    bases: dict[str, BaseTable] = {}
    for source in start.tables:
        # A small join of a table that is too large to store can still be copied.
        with suppress(TableTooLarge):
            bases[source.alias] = base_table(source.table)
    key = ("join", repr((start.tables, start.joins, list(bases))))
    stored = reader.cached(
        key, list[list[str] | None], partial(_read_join, start, reader, bases, check), check
    )
    arrays = iter(stored.arrays)
    columns: dict[str, Column] = {}
    for source, copied in zip(start.tables, stored.facts, strict=True):
        if copied is None:
            base, rows = bases[source.alias], cast(Selection | None, next(arrays))
            own = {name: Column(base.vectors[name], rows) for name in base.declared}
        else:
            own = {name: Column(cast(Vector, next(arrays))) for name in copied}
        columns |= {start_sql.column_name(start, source, name): column for name, column in own.items()}
    size = stored.size + sum(base.size for base in set(bases.values()))
    return LoadedTable(_typed_table(columns), list(bases.values()), size)


def _typed_table(columns: dict[str, Column]) -> Table:
    table = Table(tuple(columns), tuple(columns.values()))
    if table:
        return table.inferred()
    # A query without rows gives columns of type `object`.
    return Table(table.names, (column_from_values([]),) * len(columns), is_typed=True)


def _read_join(
    start: StartingTable, reader: DatabaseReader, bases: dict[str, BaseTable], check: Check
) -> tuple[list[list[str] | None], list[Array]]:
    """For each table, None and its rows; or, if it has no row ids, its columns' names and a copy of each."""
    tables = [bases.get(source.alias) for source in start.tables]
    columns = [list(declared_types(reader, source.table)) for source in start.tables]
    row_ids = [base.row_id if base else None for base in tables]
    query = start_sql.join_select(start, columns, row_ids)
    if rows := _join_by_lookup(start, bases, reader.plan(query)[0], check):
        return [None] * len(tables), [rows[source.alias] for source in start.tables]

    copied = [None if row_id else names for names, row_id in zip(columns, row_ids, strict=True)]
    finders: list[RowFinder | None] = []
    for base, names in zip(tables, copied, strict=True):
        finders += [RowFinder(base.row_ids)] if base and names is None else [None] * len(names or ())
    width = len(finders)
    count_from = _BATCH_ROWS + _RUNAWAY_FACTOR * sum(base.rows for base in tables if base)

    def on_progress(rows: int) -> None:
        nonlocal count_from
        check()
        if rows > count_from:
            count_from = storable_rows(width) + 1
            try:
                (count,) = reader.vectors(start_sql.count_select(start), 1, check)
            except TableTooLarge:  # a count that takes too long says nothing about the join
                return
            check_rows(cast(float, Column(count)[0]), width)

    # Row ids are turned into rows batch by batch, but a copied column has to be read in one piece.
    batch = _BATCH_ROWS if all(finders) else storable_rows(width) + 1
    with reader.scan(query, on_progress, joins=True) as scan:
        while True:
            vectors = scan.read(batch, check)
            check_rows(scan.rows, width)
            for finder, vector in zip(finders, vectors, strict=True):
                if finder:
                    _find_all(finder, Column(vector), check)
            if len(vectors[0]) < batch:
                break
    return copied, [
        finder.result()[0] if finder else each for finder, each in zip(finders, vectors, strict=True)
    ]


def _join_by_lookup(
    start: StartingTable, bases: dict[str, BaseTable], outer_loop: str, check: Check
) -> dict[str, Selection | None] | None:
    """Join without SQLite, if it would scan one table and reach the others by distinct integer keys.

    Each row of that table then gives one row at most, so the order is the table's own. None for other joins.
    """
    outer = outer_loop.removeprefix("SCAN ")
    if len(bases) < len(start.tables) or outer not in bases or not bases[outer].in_stored_order:
        return None

    def column(key: JoinKey, rows: Selection | None = None) -> Column:
        vectors = {name.lower(): vector for name, vector in bases[key.alias].vectors.items()}
        return Column(vectors[key.column.lower()], rows)

    pairs, reached, steps = start_sql.join_keys(start), [outer], []
    try:
        for alias in reached:
            for known, new in (*pairs, *(pair[::-1] for pair in pairs)):
                if known.alias == alias and new.alias not in reached:
                    finder = RowFinder(column(new))
                    finder.find(column(known), 0, 0)
                    reached.append(new.alias)
                    steps.append((known, new, finder))
    except (KeyError, ValueError):  # not a stored column, or not of distinct integers
        return None
    if len(reached) < len(start.tables):
        return None

    rows: dict[str, Selection | None] = {outer: None}
    for known, new, finder in steps:
        _find_all(finder, column(known, rows[known.alias]), check)
        found, kept = finder.result()
        if kept is not None:
            rows = {alias: kept if each is None else each.take(kept) for alias, each in rows.items()}
        rows[new.alias] = found
    return rows


def _find_all(finder: RowFinder, wanted: Column, check: Check) -> None:
    for start in range(0, len(wanted), _BATCH_ROWS):
        check()
        finder.find(wanted, start, start + _BATCH_ROWS)
