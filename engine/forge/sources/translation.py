"""Turns SQL that was written for a source into SQL for the suite's copy of it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from vakra_engine.forge.direct_sql import DirectSql, Rows, is_volatile, same_rows
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.sources.tables import OpenSource, TableChoice, plain_value

MIDNIGHT = " 00:00:00"
_PART_FORMATS = {
    "year": "%Y",
    "month": "%m",
    "day": "%d",
    "hour": "%H",
    "minute": "%M",
    "dow": "%w",
    "doy": "%j",
}
_NOT_READING = (exp.Into, exp.Lock, exp.DML, exp.DDL, exp.Command)


class CopyChanges(NamedTuple):
    """How the copy differs from its source. Names are in lower case."""

    renamed: dict[tuple[str, str], str]  # by schema and table
    whole: set[str]  # columns of decimals that were all whole, and are stored as integers
    dated: set[str]  # columns of times that were all at midnight, and are stored as dates


class Translator:
    """Gives the SQLite form of a statement, or raises `Rejected`.

    Dialects differ in more than syntax: in division, letter case and the order of nulls. So where the source
    is a database, a translation counts only if it gives the rows that the source gives.
    """

    def __init__(
        self, source: OpenSource, copy: DirectSql, choice: TableChoice, changes: CopyChanges
    ) -> None:
        self._source, self._copy, self._choice, self._changes = source, copy, choice, changes
        self._dialect = source.dialect if sqlglot.Dialect.get(source.dialect) else None

    def __call__(self, sql: str) -> str:
        as_sqlite = self._parsed(sql, "sqlite")
        plain = sql if as_sqlite is None else self._adapted(as_sqlite, sql)
        if self._source.query is None or (own := self._parsed(sql, self._dialect)) is None:
            return plain
        self._adapted(own, sql)
        results = self._results([plain, *self._translations(own)])
        if any(map(is_volatile, results)):
            raise Rejected("not_repeatable")
        # It has run in SQLite, so it calls none of the server's functions that do more than read.
        expected = self._source.query(own.sql(dialect=self._dialect, comments=False))
        if expected is None:
            return plain  # the source refuses it, so it can only be SQLite's own
        for candidate, rows in results.items():
            if same_rows(_comparable(rows), _comparable(expected)):
                return candidate
        raise Rejected("dialects_differ")

    @staticmethod
    def _parsed(sql: str, dialect: str | None) -> exp.Query | None:
        """The statement, if it is one query that only reads."""
        with suppress(SqlglotError, RecursionError):
            # sqlglot would log a warning about any other kind of statement.
            if re.match(r"(?:[\s(]|--.*\n|/\*[\s\S]*?\*/)*+(select|with|from)\b", sql, re.I):
                tree, *others = filter(None, sqlglot.parse(sql, read=dialect))
                if isinstance(tree, exp.Query) and not others and not tree.find(*_NOT_READING):
                    return tree
        return None

    def _adapted(self, tree: exp.Query, sql: str) -> str:
        """The statement with the meaning that it has in the source, despite the copy's changes."""
        tables = {table.name.lower() for table in tree.find_all(exp.Table)}
        left_out = {name for table in tables for name in self._choice.columns_left_out.get(table, ())}
        # SQLite would take the quoted name of a missing column for a text.
        quoted = {
            column.name.lower() for column in tree.find_all(exp.Column) if column.this.args.get("quoted")
        }
        if quoted & left_out:
            raise Rejected("left_out")
        changed = self._with_changes(tree.copy())
        text = sql if changed == tree else _as_sqlite(changed)
        names = {column.name.lower() for column in tree.find_all(exp.Column)}
        if tables & (self._choice.tables_left_out - self._choice.columns_left_out.keys()) or names & left_out:
            try:
                self._results([text, *self._translations(tree)])
            except Rejected:
                raise Rejected("left_out") from None
        return text

    def _with_changes(self, tree: exp.Query) -> exp.Query:
        renamed, whole, dated = self._changes
        for table in tree.find_all(exp.Table):
            if table.db:
                name = renamed.get((table.db.lower(), table.name.lower()), table.name)
                if name != table.name:
                    table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this))
                    table.set("this", exp.to_identifier(name))
                table.set("db", None)
                table.set("catalog", None)
        for column in tree.find_all(exp.Column):
            column.set("db", None)
        for division in list(tree.find_all(exp.Div)):
            if _reads(division, whole) and not isinstance(division.this, exp.Cast):
                division.set("this", exp.cast(division.this, "real"))
        for literal in tree.find_all(exp.Literal):
            condition = literal.find_ancestor(exp.Predicate)
            if literal.name.endswith(MIDNIGHT) and condition and _reads(condition, dated):
                literal.set("this", literal.name.removesuffix(MIDNIGHT))
        return tree

    def _translations(self, tree: exp.Query) -> Iterable[str]:
        """Whether a division is whole depends on types that only the source knows, so both are offered."""
        with suppress(SqlglotError, RecursionError):
            translated = self._with_changes(tree.copy())
            for node in reversed(list(translated.walk())):
                if (replacement := _with_sqlite_dates(node)) is not None:
                    node.replace(replacement)
            plain = translated.copy()
            for ordered in plain.find_all(exp.Ordered):
                ordered.set(
                    "nulls_first", not ordered.args.get("desc")
                )  # SQLite's own, which chains can follow
            for each in (plain, translated):
                yield _as_sqlite(each)
                for division in each.find_all(exp.Div):
                    division.set("typed", False)
                yield _as_sqlite(each)

    def _results(self, candidates: Iterable[str]) -> dict[str, Rows]:
        """The rows of each candidate that runs on the copy. Raises `Rejected` if none does."""
        results = {}
        for candidate in dict.fromkeys(candidates):
            try:
                results[candidate] = self._copy.rows(candidate)
            except Rejected as error:
                if error.reason != "sql_error":
                    raise
        if not results:
            raise Rejected("sql_error")
        return results


def _with_sqlite_dates(node: exp.Expr) -> exp.Expr | None:
    """SQLite's form of a date function that sqlglot does not translate."""
    if isinstance(node, exp.Extract | exp.Year | exp.Month | exp.Day):
        part, date = (node.name, node.expression) if isinstance(node, exp.Extract) else (node.key, node.this)
        if pattern := _PART_FORMATS.get(part.lower()):
            return exp.cast(
                exp.Anonymous(this="strftime", expressions=[exp.Literal.string(pattern), date]), "int"
            )
    if isinstance(node, exp.DateTrunc | exp.TimestampTrunc) and node.text("unit").lower() in (
        "year",
        "month",
        "day",
    ):
        return _date(node.this, f"start of {node.text('unit').lower()}")
    if isinstance(node, exp.Add | exp.Sub) and isinstance(span := node.expression, exp.Interval):
        return _date(
            node.this, f"{'-' if isinstance(node, exp.Sub) else '+'}{span.name} {span.text('unit').lower()}"
        )
    if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        return node.this if node.this.is_string or not node.to.is_type("date") else None
    return None


def _date(value: exp.Expr, modifier: str) -> exp.Expr:
    return exp.Anonymous(this="date", expressions=[value, exp.Literal.string(modifier)])


def _reads(node: exp.Expr, columns: set[str]) -> bool:
    return any(column.name.lower() in columns for column in node.find_all(exp.Column))


def _as_sqlite(tree: exp.Expr) -> str:
    return tree.sql(dialect="sqlite", comments=False, unsupported_level=sqlglot.ErrorLevel.IGNORE)


def _comparable(rows: Iterable[Sequence[Any]]) -> Rows:
    cells = ([plain_value(cell) for cell in row] for row in rows)
    return [[c.rstrip(" ").removesuffix(MIDNIGHT) if isinstance(c, str) else c for c in row] for row in cells]
