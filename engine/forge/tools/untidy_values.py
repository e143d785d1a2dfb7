"""Finds SQL whose answer is wrong because a column holds numbers as text, padding or mixed letter case."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Literal

from sqlglot import exp

from vakra_engine.data.database import quote
from vakra_engine.forge.direct_sql import AS_NUMBER, DirectSql, Rows, as_number, same_rows
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.tables import TableProfile
from vakra_engine.forge.tools.sql_wording import SqlWording
from vakra_engine.forge.tools.statements import to_text

Fault = Literal["numbers", "dates", "padded", "text"]

_SAMPLED = 300
_SPACE = " \t\r\n\xa0"
_LOCAL_DATE = re.compile(
    r"\d\d?[-./ ](?:\d\d?|[A-Za-z]{3,9})[-./ ]\d\d(?:\d\d)?\b|[A-Za-z]{3,9} \d\d?, \d{4}"
)
_ORDERING = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.Ordered, exp.Min, exp.Max)
_ARITHMETIC = (exp.Sum, exp.Avg, exp.Add, exp.Sub, exp.Mul, exp.Div)
_EQUALITY = (exp.EQ, exp.NEQ, exp.In)
_MISSING = {"", "-", "?", "n/a", "na", "nan", "none", "null", "unknown", "\\n"}
_DETAILS: dict[Fault, str] = {
    "numbers": "holds numbers as text",
    "dates": "holds dates as text that does not sort by time",
    "padded": "has values with spaces round them",
    "text": "has the value in another letter case, or with spaces round it",
}


class TidinessCheck:
    """Runs a statement again as if its columns were tidy, and rejects it if that changes the answer."""

    def __init__(self, tables: Mapping[str, TableProfile], database: DirectSql) -> None:
        self._wording = SqlWording(tables)
        self._database = database
        self._fault = cache(self._find_fault)

    def check(self, tree: exp.Query, rows: Rows) -> None:
        for table, column in sorted(
            {found for node in tree.find_all(exp.Column) if (found := self._of(node))}
        ):
            fault = self._fault(table, column)
            if fault and self._changes_answer(tree, rows, (table, column), fault):
                raise Rejected("untidy_values", f"{table}.{column} {_DETAILS[fault]}")

    def _changes_answer(self, tree: exp.Query, rows: Rows, column: tuple[str, str], fault: Fault) -> bool:
        tidied = tree.copy()
        uses = [node for node in tidied.find_all(exp.Column) if self._of(node) == column]
        if fault == "dates":
            return any(isinstance(_user_of(node), _ORDERING) for node in uses)
        if sum(_tidy_number(node) if fault == "numbers" else _tidy_text(node, fault) for node in uses):
            with suppress(Rejected):  # without its indexes the statement may be too slow to tell
                return not same_rows(_tidy_rows(self._database.rows(to_text(tidied))), _tidy_rows(rows))
        return False

    def _of(self, node: exp.Column) -> tuple[str, str] | None:
        table = self._wording.table_of(node)
        column = table.column(node.name) if table else None
        return (table.name, column.name) if table and column and column.storage in ("text", "other") else None

    def _find_fault(self, table: str, column: str) -> Fault | None:
        sql = f"SELECT DISTINCT {quote(column)} FROM {quote(table)} WHERE typeof({quote(column)}) IN "
        texts, numbers = (
            [cell for (cell,) in self._database.rows(f"{sql} ({kinds}) LIMIT {_SAMPLED}", limit=10**6)]
            for kinds in ("'text'", "'integer', 'real'")
        )
        present = [text for text in texts if text.strip().lower() not in _MISSING]
        numeric = len(numbers) + sum(as_number(text) is not None for text in present)
        if texts and numeric and numeric >= 0.8 * (len(present) + len(numbers)):
            return "numbers"
        if present and all(map(_LOCAL_DATE.match, present)):
            return "dates"
        return "padded" if any(text != text.strip(_SPACE) for text in texts) else "text" if texts else None


def _user_of(node: exp.Expr) -> exp.Expr | None:
    """The operation that a column's value goes into."""
    user = node.parent
    while isinstance(user, exp.Paren | exp.Cast | exp.Distinct):
        user = user.parent
    return user


def _sides(test: exp.Expr) -> list[exp.Expr]:
    return list(test.iter_expressions())


def _tidy_number(node: exp.Column) -> bool:
    user = _user_of(node)
    is_equated = isinstance(user, _EQUALITY) and any(side.is_number for side in _sides(user))
    if user is None or not (is_equated or isinstance(user, _ORDERING + _ARITHMETIC)):
        return user is not None and _tidy_text(node, "text")
    literals = [side for side in _sides(user) if side.is_string]
    if any(as_number(each.name) is None for each in literals):
        return False
    for each in (node, *literals):
        each.replace(exp.Anonymous(this=AS_NUMBER, expressions=[each.copy()]))
    return True


def _tidy_text(node: exp.Column, fault: Fault) -> bool:
    user, space = node.parent, exp.Literal.string(_SPACE)
    literals = [side for side in _sides(user) if side.is_string] if isinstance(user, _EQUALITY) else []
    for each in (node, *literals) if literals else ():
        each.replace(exp.Lower(this=exp.Anonymous(this="trim", expressions=[each.copy(), space.copy()])))
    if literals or fault != "padded":
        return bool(literals)
    is_sought_padded = isinstance(user, exp.Like) and user.expression.name != user.expression.name.strip()
    if is_sought_padded or not isinstance(user, (*_EQUALITY, exp.Like, exp.Group, exp.Distinct, exp.Ordered)):
        return False
    for each in _sides(user) if isinstance(user, exp.EQ) else [node]:
        each.replace(exp.Anonymous(this="trim", expressions=[each.copy(), space.copy()]))
    return True


def _tidy_rows(rows: Rows) -> Rows:
    return [[_tidy_cell(cell) for cell in row] for row in rows]


def _tidy_cell(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return cell.strip(_SPACE) if (number := as_number(cell)) is None else number
