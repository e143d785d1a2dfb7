"""Writes the column names and the SQL of a starting table, as upstream does."""

import sqlite3
from collections.abc import Mapping, Sequence

from vakra_engine.data.database import quote
from vakra_engine.data.records import SourceTable, StartingTable

_SAFE = str.maketrans({" ": "_", "/": "_", "-": "_", "(": None, ")": None})
_ROW_ID_NAMES = ("rowid", "_rowid_", "oid")

Columns = Mapping[str, Sequence[str]]  # of each table


def used_tables(start: StartingTable) -> tuple[SourceTable, ...]:
    """The tables that are read. Without joins, upstream keeps only the last."""
    return start.tables if start.joins else start.tables[-1:]


def column_name(start: StartingTable, source: SourceTable, column: str) -> str:
    safe = column.strip().translate(_SAFE)
    return f"{source.prefix}_{safe}" if source.alias or start.joins else safe


def declared_columns(connection: sqlite3.Connection, table: str) -> list[str]:
    """The columns that a join selects, which leaves out generated ones."""
    return [row[1] for row in connection.execute(f"PRAGMA table_info({quote(table)})")]


def row_id_name(columns: Sequence[str]) -> str | None:
    taken = {column.lower() for column in columns}
    return next((name for name in _ROW_ID_NAMES if name not in taken), None)


def plain_select(connection: sqlite3.Connection, start: StartingTable) -> str:
    """The query whose rows, in order, are the starting table. Only a join renames its columns."""
    if not start.joins:
        return f"SELECT * FROM {quote(start.tables[-1].table)}"
    selected = (
        f"{quote(source.alias)}.{quote(column)} AS {quote(column_name(start, source, column))}"
        for source in start.tables
        for column in declared_columns(connection, source.table)
    )
    return f"SELECT {', '.join(selected)} {_from_clause(start)}"


def row_id_select(start: StartingTable, columns: Columns) -> str:
    """The row ids behind the plain query, as `r0`, `r1` and so on. Bind `:ids` to true.

    Every column stays in the query, in a branch that never runs. Otherwise SQLite would choose
    other covering or automatic indexes, and give the rows in another order.
    """
    selected = []
    for number, source in enumerate(start.tables):
        alias, names = quote(source.alias), columns[source.table]
        unread = ", ".join(f"{alias}.{quote(column)}" for column in names)
        selected.append(
            f"CASE WHEN :ids THEN {alias}.{row_id_name(names)} ELSE 0 IN ({unread}) END AS r{number}"
        )
    return f"SELECT {', '.join(selected)} {_from_clause(start)}"


def _from_clause(start: StartingTable) -> str:
    waiting = {source.alias: source for source in start.tables[1:]}
    clause = f"FROM {_aliased(start.tables[0])}"
    for pair in start.joins:
        left, right = (side.partition(".")[::2] for side in pair)
        old, new = (left, right) if right[0] in waiting else (right, left)
        if new[0] in waiting:
            sides = (f"{quote(alias)}.{quote(column)}" for alias, column in (old, new))
            clause += f" INNER JOIN {_aliased(waiting.pop(new[0]))} ON {' = '.join(sides)}"
    return clause


def _aliased(source: SourceTable) -> str:
    return f"{quote(source.table)} AS {quote(source.alias)}"
