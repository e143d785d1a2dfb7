"""Works out which of the database's columns an endpoint reads, takes as arguments and returns."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from sqlglot import exp

from vakra_engine.data.catalog import Endpoint
from vakra_engine.data.catalog.shapes import Each, Object
from vakra_engine.forge.direct_sql import Column, DirectSql, Rows
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.tables import TableProfile
from vakra_engine.forge.tools import statements
from vakra_engine.forge.tools.sql_wording import SqlWording

_QUOTED_OR_MARK = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\?""")
_SAME_VALUE = (exp.Alias, exp.Cast, exp.Paren, exp.Round, exp.Max, exp.Min, exp.Lower, exp.Upper, exp.Trim)


class EndpointColumns:
    """A forged endpoint's ties to the database. Each is found when first asked for."""

    def __init__(self, endpoint: Endpoint, tables: Mapping[str, TableProfile], database: DirectSql) -> None:
        self.endpoint = endpoint
        self._tables = tables
        self._database = database

    def rows(self, arguments: Mapping[str, object]) -> Rows:
        return self._database.rows(self.endpoint.sql, [arguments[str(name)] for name in self.endpoint.bound])

    @cached_property
    def reads(self) -> frozenset[Column]:
        return self._database.reads(self.endpoint.sql, len(self.endpoint.bound))

    @cached_property
    def keys(self) -> list[str]:
        """The name of each column in the reply."""
        ((key, rows),) = self.endpoint.reply.fields.items()
        return list(rows.item.fields) if isinstance(rows, Each) and isinstance(rows.item, Object) else [key]

    @cached_property
    def takes(self) -> dict[str, Column]:
        """By parameter, the column that it is compared with."""
        return dict(compared_columns(self._tree, self._tables)) if self._tree else {}

    @cached_property
    def gives(self) -> dict[str, Column]:
        """By key of the reply, the column that its values come straight from."""
        select = self._tree.find(exp.Select) if self._tree else None
        if select and len(select.selects) == len(self.keys):
            found = zip(self.keys, (_column(node, self._tables) for node in select.selects), strict=True)
            return {key: column for key, column in found if column}
        return {key: read for key in self.keys for read in sorted(self.reads) if key == read[1].lower()}

    @cached_property
    def is_lookup(self) -> bool:
        """Whether it returns stored values of the rows that its arguments pick out."""
        summarises = self._tree is None or self._tree.find(exp.AggFunc, exp.Order)
        return bool(self.endpoint.parameters) and not summarises

    @cached_property
    def _tree(self) -> exp.Query | None:
        names = iter(self.endpoint.bound)
        sql = _QUOTED_OR_MARK.sub(lambda m: f":p_{next(names)}" if m[0] == "?" else m[0], self.endpoint.sql)
        with suppress(Rejected):
            tree = statements.parse(sql, self._tables)
            for node in tree.find_all(exp.Placeholder):
                node.set("this", node.name.removeprefix("p_"))
            return tree
        return None


def compared_columns(tree: exp.Query, tables: Mapping[str, TableProfile]) -> Iterator[tuple[str, Column]]:
    """Yields each parameter that is compared with a column, with that column."""
    for node in tree.find_all(exp.Placeholder):
        test = node.find_ancestor(exp.Predicate)
        for side in (test.this, test.expression) if test else ():
            if side is not None and (column := _column(side, tables)):
                yield node.name, column


def _column(node: exp.Expr, tables: Mapping[str, TableProfile]) -> Column | None:
    while isinstance(node, _SAME_VALUE):
        node = node.this
    table = SqlWording(tables).table_of(node) if isinstance(node, exp.Column) else None
    column = table.column(node.name) if table else None
    return (table.name, column.name) if table and column else None
