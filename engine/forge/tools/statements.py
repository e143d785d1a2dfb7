"""Parses and inspects SQL statements, and checks that an answer does not depend on a tie."""

import math
import re
from collections.abc import Mapping

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from vakra_engine.forge.direct_sql import DirectSql, Rows, same_rows
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.tables import TableProfile

MAX_DEPTH = 60
PLACEHOLDER = "vakra_parameter_"  # starts the name of a literal that has become a parameter
_MARK = re.compile(rf":{PLACEHOLDER}(\w+)")


def parse(sql: str, tables: Mapping[str, TableProfile]) -> exp.Query:
    # sqlglot would log a warning about the first, and the second would be taken for a parameter.
    if re.match(r"\W*explain", sql, re.I) or PLACEHOLDER in sql:
        raise Rejected("not_translatable")
    try:
        tree = sqlglot.parse_one(sql, read="sqlite")
    except (SqlglotError, RecursionError) as error:
        raise Rejected("not_translatable") from error
    if not isinstance(tree, exp.Query) or _is_too_deep(tree):
        raise Rejected("not_translatable")
    # SQLite reads "France" as text when no column has that name, and Spider relies on it.
    names = {name.lower() for table in tables.values() for name in table.columns}
    names |= {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
    for column in list(tree.find_all(exp.Column)):
        if not column.table and column.this.args.get("quoted") and column.name.lower() not in names:
            column.replace(exp.Literal.string(column.name))
    return tree


def _is_too_deep(tree: exp.Expr) -> bool:
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.iter_expressions()]
    return bool(level)


def to_text(tree: exp.Query) -> str:
    return tree.sql(dialect="sqlite", comments=False, unsupported_level=sqlglot.ErrorLevel.IGNORE)


def with_marks(tree: exp.Query) -> tuple[str, tuple[str, ...]]:
    """Writes a statement with `?` for each `PLACEHOLDER` parameter, and gives their names in that order."""
    marked = to_text(tree)
    return _MARK.sub("?", marked), tuple(_MARK.findall(marked))


def source_tables(select: exp.Select) -> list[exp.Expr]:
    """What a statement's `FROM` and `JOIN`s name, in order."""
    clauses = [node for node in select.iter_expressions() if isinstance(node, exp.From)]
    return [clause.this for clause in (*clauses, *select.args.get("joins", []))]


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    if condition is None:
        return []
    bare = condition.unnest()
    return [*conjuncts(bare.this), *conjuncts(bare.expression)] if isinstance(bare, exp.And) else [bare]


def number_of(node: exp.Expr) -> int | float | None:
    if isinstance(node, exp.Neg) and (positive := number_of(node.this)) is not None:
        return -positive
    if isinstance(node, exp.Literal) and not node.is_string:
        if math.isinf(number := float(node.name)):
            raise Rejected("not_translatable")  # JSON has no way to write it
        return int(node.name) if node.name.isdecimal() and number < 2**63 else number
    return None


def literal_of(node: exp.Expr) -> str | int | float | None:
    return node.name if node.is_string else number_of(node)


def limit_of(select: exp.Query) -> int | None:
    limit = select.args.get("limit")
    count = number_of(limit.expression) if limit else None
    return count if isinstance(count, int) and count >= 0 else None


def check_untied(tree: exp.Query, rows: Rows, database: DirectSql) -> None:
    """Rejects a statement whose rows change when the ties at a `LIMIT` are broken one way or the other."""
    if not any(query.args.get("limit") for query in tree.find_all(exp.Query)):
        return
    for descending in (False, True):
        variant = tree.copy()
        for query in list(variant.find_all(exp.Query)):
            if query.args.get("limit"):
                width = len(rows[0]) if query is variant else len(query.selects)
                keys = [f"{position + 1}{' DESC' * descending}" for position in range(width)]
                query.order_by(*keys, dialect="sqlite", copy=False)
        if not same_rows(database.rows(to_text(variant)), rows):
            raise Rejected("tied")
