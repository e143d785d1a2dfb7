"""The published databases' tables at a scale, and how many values each of their keys takes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

MIN_ROWS = 30  # scaling leaves at least this many, so that small tables still join and filter

# Keys whose number of values does not follow from a parent table. These are estimates. Those of
# `movie_platform` and `bike_share_1` are chosen to give the largest answer and the slowest call.
_KEY_VALUES = {
    "bike_share_1": {"trip.zip_code": 20, "weather.zip_code": 5, "weather.date": 733},
    "college_completion": {
        "institution_details.state": 51,
        "state_sector_details.state": 51,
        "state_sector_grads.state": 51,
        "state_sector_details.stateid": 52,
        "state_sector_grads.stateid": 52,
    },
    "movie_platform": {
        "lists.user_id": 23_118,
        "lists_users.user_id": 23_118,
        "ratings.user_id": 23_118,
        "ratings_users.user_id": 451_757,
    },
    "sales_in_weather": {
        "relation.station_nbr": 20,
        "sales_in_weather.date": 1_034,
        "weather.date": 1_034,
        "weather.station_nbr": 20,
    },
}


class Table(msgspec.Struct, frozen=True):
    rows: int
    columns: dict[str, str]  # the declared type of each
    primary_key: list[str]
    foreign_keys: list[tuple[str, str, str | None]]  # column, parent table, parent column


class Column(NamedTuple):
    table: str
    name: str


Link = tuple[Column, Column]


def read_schemas(path: Path) -> dict[str, dict[str, Table]]:
    """The tables of each domain, the domain with the most cells first."""
    schemas = msgspec.json.decode(path.read_bytes(), type=dict[str, dict[str, Table]])
    return dict(sorted(schemas.items(), key=lambda item: -cells(item[1])))


def cells(tables: dict[str, Table]) -> int:
    return sum(table.rows * len(table.columns) for table in tables.values())


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Schema:
    """One domain's tables at a scale. Like SQLite, it finds names in any letter case."""

    def __init__(self, domain: str, tables: dict[str, Table], scale: float) -> None:
        self.domain = domain
        self.scale = scale
        self.tables = {
            name: msgspec.structs.replace(table, rows=self.scaled(table.rows))
            for name, table in tables.items()
        }
        self._table_names = {name.lower(): name for name in tables}
        self._columns = {
            (name.lower(), column.lower()): Column(name, column)
            for name, table in tables.items()
            for column in table.columns
        }

    def scaled(self, count: int) -> int:
        return max(min(count, MIN_ROWS), round(count * self.scale))

    def table_name(self, name: str) -> str | None:
        return self._table_names.get(name.lower())

    def column(self, table: str, name: str) -> Column | None:
        return self._columns.get((table.lower(), name.lower()))

    def type_of(self, column: Column) -> str:
        return self.tables[column.table].columns[column.name]

    def rows_of(self, column: Column) -> int:
        return self.tables[column.table].rows

    def is_unique(self, column: Column) -> bool:
        return self.tables[column.table].primary_key == [column.name]

    def foreign_keys(self) -> list[Link]:
        """Each as its child and its parent column. The few that name a missing column are left out."""
        pairs = (
            (self.column(name, child), self.column(parent, target or child))
            for name, table in self.tables.items()
            for child, parent, target in table.foreign_keys
        )
        return [(child, parent) for child, parent in pairs if child and parent]


class Keys:
    """The columns that are joined on or are part of a primary key.

    A key with `values[column]` = n holds the first n values of a sequence that it shares with its
    `group`, which is every column that a series of joins connects it to. So all joins find rows.
    """

    def __init__(self, schema: Schema, joins: Iterable[Link]) -> None:
        self._schema = schema
        self._neighbours: dict[Column, Counter[Column]] = defaultdict(Counter)
        for left, right in joins:
            self._neighbours[left][right] += 1
            self._neighbours[right][left] += 1
        for child, parent in schema.foreign_keys():
            self._neighbours[child][parent] += 1_000  # a declared parent outweighs any number of joins
            self._neighbours[parent][child] += 1
        self.values = {column: self._count_values(column) for column in list(self._neighbours)}
        for name, count in _KEY_VALUES.get(schema.domain, {}).items():
            self.values[Column(*name.split("."))] = schema.scaled(count)
        for name, table in schema.tables.items():
            self._widen([Column(name, column) for column in table.primary_key], table.rows)

    def group(self, column: Column) -> list[Column]:
        """The columns connected to this one, the nearest and most often joined first."""
        found = [column]
        for member in found:
            found += [each for each, _ in self._neighbours[member].most_common() if each not in found]
        return found

    def _count_values(self, column: Column) -> int:
        group = self.group(column)
        parent = next(filter(self._schema.is_unique, group), min(group, key=self._schema.rows_of))
        return max(1, self._schema.rows_of(parent))

    def _widen(self, primary_key: list[Column], rows: int) -> None:
        """Give a primary key enough combinations of values for its table's rows."""
        if not primary_key:
            return
        free = [column for column in primary_key if column not in self.values] or primary_key[-1:]
        combinations = math.prod(self.values[column] for column in primary_key if column not in free)
        needed = math.ceil((rows / combinations) ** (1 / len(free)))
        for column in free:
            self.values[column] = max(needed, self.values.get(column, 2))
