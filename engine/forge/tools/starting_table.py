"""Works out a statement's starting table, and the names that its columns have there."""

import re
from collections.abc import Mapping

from msgspec import Struct
from sqlglot import exp

from vakra_engine.data.records import SourceTable
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.tables import ColumnProfile, TableProfile
from vakra_engine.forge.tools.statements import conjuncts, source_tables


class StartingColumn(Struct, frozen=True):
    name: str
    column: ColumnProfile
    has_nulls: bool


class StartingColumns:
    """Maps a statement's columns to those of its starting table, which joins the main `SELECT`'s tables.

    Without a `FROM` of its own, a statement uses its widest subquery's. Other subqueries must be over some of
    the same tables.
    """

    def __init__(self, tree: exp.Select, tables: Mapping[str, TableProfile]) -> None:
        self._tables = {name.lower(): table for name, table in tables.items()}
        selects = [tree] if source_tables(tree) else tree.find_all(exp.Select)
        widest = max(selects, key=lambda select: len(source_tables(select)))
        self._aliases = self._scope(widest)
        if not self._aliases:
            raise Rejected("not_translatable")
        self._sources: dict[str, SourceTable] = {}
        for number, (alias, table) in enumerate(self._aliases.items(), start=1):
            earlier = sum(source.table == table.name for source in self._sources.values())
            prefix = _key_name(table.name) + (str(earlier + 1) if earlier else "")
            short_alias = f"T{number}" if len(self._aliases) > 1 else ""
            self._sources[alias] = SourceTable(short_alias, table.name, prefix)
        self.tables = tuple(self._sources.values())
        joins = filter(_is_join, _tests(widest))
        self.joins = tuple((self._qualified(join.this), self._qualified(join.expression)) for join in joins)
        if len(self.joins) != len(self.tables) - 1:
            raise Rejected("not_translatable")

    def key(self, node: exp.Expr) -> StartingColumn:
        alias, column = self._resolve(node)
        source = self._sources[alias]
        name = f"{source.prefix}_{_key_name(column.name)}" if source.alias else _key_name(column.name)
        return StartingColumn(name, column, column.filled < self._aliases[alias].rows)

    def _scope(self, select: exp.Select) -> dict[str, TableProfile]:
        scope = {}
        for source in source_tables(select):
            if not isinstance(source, exp.Table) or source.name.lower() not in self._tables:
                raise Rejected("not_translatable")
            scope[source.alias_or_name.lower()] = self._tables[source.name.lower()]
        if any(join.side or join.args.get("using") for join in select.args.get("joins", [])):
            raise Rejected("not_translatable")
        return scope

    def _resolve(self, node: exp.Expr) -> tuple[str, ColumnProfile]:
        select = node.parent_select
        if isinstance(node, exp.Column) and select:
            for alias, table in self._scope(select).items():
                if node.table.lower() in ("", alias) and (column := table.column(node.name)):
                    same = [name for name, other in self._aliases.items() if other is table]
                    if same:
                        return alias if alias in same else same[0], column
        raise Rejected("not_translatable")

    def _qualified(self, node: exp.Expr) -> str:
        alias, column = self._resolve(node)
        return f"{self._sources[alias].alias}.{column.name}"


def filter_tests(select: exp.Select) -> list[exp.Expr]:
    """The tests of a statement that are not its joins."""
    return [test for test in _tests(select) if not _is_join(test)]


def _tests(select: exp.Select) -> list[exp.Expr]:
    where = select.args.get("where")
    clauses = [*(join.args.get("on") for join in select.args.get("joins", [])), where and where.this]
    return [test for clause in clauses for test in conjuncts(clause) if not isinstance(test, exp.Boolean)]


def _is_join(test: exp.Expr) -> bool:
    sides = (test.this, test.expression)
    return isinstance(test, exp.EQ) and all(isinstance(side, exp.Column) for side in sides)


def _key_name(name: str) -> str:
    return re.sub(r"[ /-]", "_", re.sub(r"[()]", "", name.strip()))
