"""A starting table as plain SQL, written from upstream's specification and not with the engine's code."""

import math

from bench.rehearsal.schemas import Column, Keys, Link, Schema, quote
from vakra_engine.data.records import SourceTable, StartingTable

_SAFE_NAME = str.maketrans(" /-", "___", "()")


class Join:
    """The rows of a starting table, in any order."""

    def __init__(self, schema: Schema, start: StartingTable) -> None:
        self._schema = schema
        sources = start.tables if start.joins else start.tables[-1:]
        self._sources = {source.alias: source for source in sources}
        # Upstream ignores a condition between two tables that are already joined.
        self._conditions = []
        joined = {sources[0].alias}
        for pair in start.joins:
            sides = [tuple(side.split(".", 1)) for side in pair]
            if {alias for alias, _ in sides} - joined:
                self._conditions.append(sides)
                joined.update(alias for alias, _ in sides)
        # Of two equal tables, the one with a compound key goes first: half of that key finds no row quickly.
        tables = {source.alias: self._table(source.alias) for source in sources}
        self._largest = max(tables, key=lambda alias: (tables[alias].rows, len(tables[alias].primary_key)))

    @property
    def links(self) -> list[Link]:
        return [(self._column(*left), self._column(*right)) for left, right in self._conditions]

    @property
    def columns(self) -> dict[str, str]:
        """The SQL for each column, by the name that the tools give it. Blobs are left out."""
        return {
            self._name(alias, name): _reference(alias, name)
            for alias in self._sources
            for name, kind in self._table(alias).columns.items()
            if kind != "blob"
        }

    @property
    def from_clause(self) -> str:
        """It reads the largest table first, so SQLite never builds an index on that one."""
        clause, joined = self._aliased(self._largest), [self._largest]
        for alias in joined:
            for left, right in self._conditions:
                if alias in (left[0], right[0]) and (new := {left[0], right[0]}.difference(joined)):
                    joined += new
                    condition = f"{_reference(*left)} = {_reference(*right)}"
                    clause += f" CROSS JOIN {self._aliased(joined[-1])} ON {condition}"
        return f"FROM {clause}"

    def estimated_rows(self, keys: Keys) -> int:
        combinations = math.prod(self._table(alias).rows for alias in self._sources)
        return combinations // math.prod(max(keys.values[a], keys.values[b]) for a, b in self.links)

    def selective_column(self, keys: Keys) -> str:
        """A column of the largest table on which SQLite filters quickly, and to few rows."""
        table = self._table(self._largest)
        counts = {name: keys.values.get(self._column(self._largest, name), 0) for name in table.columns}
        indexed = (name for name in table.primary_key if counts[name] > 1)
        return self._name(self._largest, next(indexed, max(counts, key=counts.get)))

    def _name(self, alias: str, column: str) -> str:
        safe = column.strip().translate(_SAFE_NAME)
        return f"{self._sources[alias].prefix}_{safe}" if alias else safe

    def _column(self, alias: str, name: str) -> Column:
        return self._schema.column(self._sources[alias].table, name)

    def _table(self, alias: str):
        return self._schema.tables[self._schema.table_name(self._sources[alias].table)]

    def _aliased(self, alias: str) -> str:
        return f"{quote(self._sources[alias].table)} AS {quote(alias or 'T')}"


def starting_tables_from_keys(schema: Schema) -> list[StartingTable]:
    """Stand-ins for upstream's mapping: each table alone, and each pair that a foreign key joins."""
    shapes = [((SourceTable("", name, name),), ()) for name in schema.tables]
    for child, parent in schema.foreign_keys():
        if child.table != parent.table:
            tables = (
                SourceTable("T1", child.table, child.table),
                SourceTable("T2", parent.table, parent.table),
            )
            shapes.append((tables, ((f"T1.{child.name}", f"T2.{parent.name}"),)))
    return [
        StartingTable(
            f"{schema.domain}-{number}", schema.domain, ("slot_filling", "selection")[number % 2], *shape
        )
        for number, shape in enumerate(shapes)
    ]


def _reference(alias: str, column: str) -> str:
    return f"{quote(alias or 'T')}.{quote(column)}"
