"""Capability 1 tasks: a chain on each starting table, with the answer that plain SQL gives."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

from bench.rehearsal.joins import Join
from bench.rehearsal.schemas import Keys, Schema
from vakra_engine.data.records import Call, StartingTable
from vakra_engine.data.suite_writer import STARTING_LABEL, opening_call

# Working out an answer over a whole table is most of what generation costs. So only the first chain on
# each large starting table reads all of it, and of the huge ones only the first in each domain.
LARGE_ROWS = 200_000
HUGE_ROWS = 25_000_000
MAX_WHOLE_COLUMN_ROWS = 6_000_000
MAX_LIST_ITEMS = 5_000

_SAMPLE_ROWS = 300
_ATTEMPTS = 20
_SHORT_TEXT = 40
_OPERATORS = {
    "equal_to": "=",
    "not_equal_to": "IS NOT",
    "greater_than": ">",
    "less_than": "<",
    "greater_than_equal_to": ">=",
    "less_than_equal_to": "<=",
}
_AGGREGATES = {"min": "MIN", "max": "MAX", "sum": "SUM", "mean": "AVG"}


class Solution(NamedTuple):
    query: str
    calls: tuple[Call, ...]
    answer: Any


class Chain:
    """Builds calls in the starting table's family, and works out their answer in SQL.

    Each method that ends the chain returns its answer, or None if there is nothing to show.
    """

    def __init__(self, connection: sqlite3.Connection, start: StartingTable, join: Join) -> None:
        self.calls = [opening_call(start)]
        self._connection = connection
        self._join = join
        self._columns = join.columns
        self._is_selection = start.family == "selection"
        self._table = f"${STARTING_LABEL}$"
        self._conditions = ["1"]
        self._values: list[Any] = []

    def filter(self, column: str, condition: str, value: Any) -> None:
        sql = self._columns[column]
        self._conditions.append(
            f"instr({sql}, ?)" if condition == "contains" else f"{sql} {_OPERATORS[condition]} ?"
        )
        self._values.append(value)
        arguments = {"data": self._table, "key_name": column, "value": value}
        if self._is_selection:
            self._table = self._call(f"select_data_{condition}", **arguments)
        else:
            self._table = self._call("filter_data", **arguments, condition=condition)

    def count(self) -> int:
        self._aggregate("count")
        return self._select("COUNT(*)").fetchone()[0]

    def count_distinct(self, column: str) -> int | None:
        self._aggregate("count", key_name=column, distinct=True)
        sql = self._columns[column]
        # The tools count null as a value.
        return self._select(f"COUNT(DISTINCT {sql}) + MAX({sql} IS NULL)").fetchone()[0]

    def aggregate(self, column: str, operation: str) -> float | None:
        self._aggregate(operation, key_name=column)
        return self._select(f"{_AGGREGATES[operation]}({self._columns[column]})").fetchone()[0]

    def values(self, column: str, *, distinct: bool = False, most: int = MAX_LIST_ITEMS) -> list[Any] | None:
        self._retrieve(column, distinct=distinct)
        rows = self._select(f"{'DISTINCT ' * distinct}{self._columns[column]}", f"LIMIT {most + 1}")
        values = [value for (value,) in rows]
        return values if len(values) <= most and any(value is not None for value in values) else None

    def top(self, column: str, count: int, *, ascending: bool) -> list[Any] | None:
        """It shows the column that it sorts by, so the order of ties does not matter."""
        arguments = {"data": self._table, "key_name": column}
        if self._is_selection:
            self._table = self._call(f"sort_data_{'ascending' if ascending else 'descending'}", **arguments)
        else:
            self._table = self._call("sort_data", **arguments, ascending=ascending)
        self._retrieve(column, limit=count)
        order = f"ORDER BY 1 {'ASC' if ascending else 'DESC'} NULLS LAST LIMIT {count}"
        values = [value for (value,) in self._select(self._columns[column], order)]
        return values if values and values[0] is not None else None

    def _aggregate(self, operation: str, **arguments: Any) -> None:
        if self._is_selection:
            self._call(f"compute_data_{operation}", data=self._table, **arguments)
        else:
            self._call("aggregate_data", data=self._table, aggregation_operation=operation, **arguments)

    def _retrieve(self, column: str, *, distinct: bool = False, limit: int = -1) -> None:
        if not self._is_selection:
            self._call("retrieve_data", data=self._table, key_name=column, distinct=distinct, limit=limit)
            return
        values = self._call(f"get_{column}s", data=self._table)
        if distinct:
            values = self._call("select_unique_values", unique_array=values)
        if limit >= 0:
            self._call("truncate", truncate_array=values, n=limit)

    def _call(self, name: str, **arguments: Any) -> str:
        label = f"RESULT_{len(self.calls)}"
        self.calls.append(Call(name, arguments, label))
        return f"${label}$"

    def _select(self, selected: str, ending: str = "") -> sqlite3.Cursor:
        query = f"SELECT {selected} {self._join.from_clause} WHERE {' AND '.join(self._conditions)} {ending}"
        return self._connection.execute(query, self._values)


def solve_chains(
    connection: sqlite3.Connection, schema: Schema, keys: Keys, starts: Sequence[StartingTable], seed: int
) -> Iterator[Solution]:
    """A chain for each starting table, in their order."""
    joins = [Join(schema, start) for start in starts]
    sizes = [join.estimated_rows(keys) for join in joins]
    listable = (at for at, rows in enumerate(sizes) if rows <= MAX_WHOLE_COLUMN_ROWS)
    whole_column = max(listable, key=sizes.__getitem__, default=None)
    samples: dict[str, list[dict[str, Any]]] = {}
    uses: Counter[object] = Counter()
    for at, (start, join, rows) in enumerate(zip(starts, joins, sizes, strict=True)):
        rng = Random(f"{seed}/{start.universe_id}")
        sample_query = f"SELECT {', '.join(join.columns.values())} {join.from_clause} LIMIT {_SAMPLE_ROWS}"
        if sample_query not in samples:
            found = connection.execute(sample_query)
            samples[sample_query] = [dict(zip(join.columns, row, strict=True)) for row in found]
        kind = "huge" if rows > HUGE_ROWS else frozenset(map(frozenset, join.links)) or join.from_clause
        uses[kind] += 1
        for _ in range(_ATTEMPTS):
            chain = Chain(connection, start, join)
            sample = samples[sample_query]
            row = {name: cell for name, cell in rng.choice(sample or [{}]).items() if cell is not None}
            if not row:
                answer = chain.count()
            elif at == whole_column:
                short = [name for name, cell in row.items() if len(str(cell)) <= _SHORT_TEXT]
                answer = chain.values(rng.choice(short or list(row)), most=2 * MAX_WHOLE_COLUMN_ROWS)
            elif rows <= LARGE_ROWS:
                answer = _end(_filtered(chain, row, rng.choice((0, 1, 1, 2)), rng), row, rng)
            elif uses[kind] == 1:
                answer = _end(chain, row, rng, ("top",) if kind == "huge" else ("top", "aggregate"))
            elif (selective := join.selective_column(keys)) in row:
                chain.filter(selective, "equal_to", row[selective])
                answer = _end(_filtered(chain, row, rng.choice((0, 1)), rng), row, rng)
            else:
                continue
            if answer is not None:
                break
        else:
            raise RuntimeError(
                f"None of {_ATTEMPTS} chains on starting table {start.universe_id} has an answer."
            )
        yield Solution("What does the chain of calls give?", tuple(chain.calls), answer)


def _filtered(chain: Chain, row: dict[str, Any], filters: int, rng: Random) -> Chain:
    for column in rng.choices(list(row), k=filters):
        value = row[column]
        if isinstance(value, str) and (len(value) > _SHORT_TEXT or rng.random() < 0.2):
            chain.filter(column, "contains", value.split()[0][-5:])
        else:
            chain.filter(column, rng.choice(("equal_to", "equal_to", *_OPERATORS)), value)
    return chain


def _end(
    chain: Chain,
    row: dict[str, Any],
    rng: Random,
    endings: Sequence[str] = ("count", "aggregate", "top", "values", "distinct"),
) -> Any:
    ending, column = rng.choice(endings), rng.choice(list(row))
    is_text = isinstance(row[column], str)
    if ending == "count":
        # A filter that leaves no rows would make a later one fail.
        return chain.count() or None
    if ending == "aggregate":
        return (
            chain.count_distinct(column)
            if is_text
            else chain.aggregate(column, rng.choice(list(_AGGREGATES)))
        )
    if ending == "top":
        return chain.top(column, rng.choice((1, 3, 10)), ascending=rng.random() < 0.5)
    # Among numbers the tools take every missing value as distinct, which SQL does not.
    return chain.values(column, distinct=ending == "distinct" and is_text)
