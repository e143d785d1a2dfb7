"""Writes the column names and the SQL of a starting table, as upstream does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vakra_engine.data.database import quote
from vakra_engine.data.records import SourceTable, StartingTable

_SAFE = str.maketrans({" ": "_", "/": "_", "-": "_", "(": None, ")": None})


class JoinKey(NamedTuple):
    alias: str
    column: str


def column_name(start: StartingTable, source: SourceTable, column: str) -> str:
    safe = column.strip().translate(_SAFE)
    return f"{source.prefix}_{safe}" if source.alias or start.joins else safe


def join_keys(start: StartingTable) -> list[tuple[JoinKey, JoinKey]]:
    """The conditions that upstream applies, each with the key of the table that it adds second."""
    waiting, pairs = {source.alias for source in start.tables[1:]}, []
    for condition in start.joins:
        left, right = (JoinKey(*side.partition(".")[::2]) for side in condition)
        old, new = (left, right) if right.alias in waiting else (right, left)
        if new.alias in waiting:
            waiting.remove(new.alias)
            pairs.append((old, new))
    return pairs


def join_select(start: StartingTable, columns: Sequence[Sequence[str]], row_ids: Sequence[str | None]) -> str:
    """Upstream's query, but with only the row id of each table whose row id has a name in `row_ids`.

    Every column stays in the query, in a branch that never runs. Otherwise SQLite would choose
    other covering or automatic indexes, and give the rows in another order.
    """
    selected = []
    for source, names, row_id in zip(start.tables, columns, row_ids, strict=True):
        listed = ", ".join(_qualified(source.alias, column) for column in names)
        # `changes()` is zero on a connection that only reads, which the planner cannot know.
        only_id = f"CASE WHEN changes() THEN 0 IN ({listed}) ELSE {quote(source.alias)}.{row_id} END"
        selected.append(only_id if row_id else listed)
    return f"SELECT {', '.join(selected)} {_from_clause(start)}"


def count_select(start: StartingTable) -> str:
    """A query that counts a join's rows without making them, by multiplying the rows of each key."""
    sources, pairs = _by_alias(start), join_keys(start)

    def counts(alias: str, key: str | None) -> str:
        factors, joins = ["1.0"], []
        for number, (old, new) in enumerate(pairs):
            if old.alias == alias:
                factors.append(f"c{number}.n")
                subquery = counts(new.alias, f"t.{quote(new.column)}")
                joins.append(f"CROSS JOIN ({subquery}) AS c{number} ON t.{quote(old.column)} = c{number}.k")
        counted = (
            f"total({' * '.join(factors)}) AS n FROM {quote(sources[alias].table)} AS t {' '.join(joins)}"
        )
        return f"SELECT {key} AS k, {counted} GROUP BY {key} COLLATE BINARY" if key else f"SELECT {counted}"

    return counts(start.tables[0].alias, None)


def _from_clause(start: StartingTable) -> str:
    sources = _by_alias(start)
    return f"FROM {_aliased(start.tables[0])}" + "".join(
        f" INNER JOIN {_aliased(sources[new.alias])} ON {_qualified(*old)} = {_qualified(*new)}"
        for old, new in join_keys(start)
    )


def _by_alias(start: StartingTable) -> Mapping[str, SourceTable]:
    return {source.alias: source for source in start.tables}


def _aliased(source: SourceTable) -> str:
    return f"{quote(source.table)} AS {quote(source.alias)}"


def _qualified(alias: str, column: str) -> str:
    return f"{quote(alias)}.{quote(column)}"
