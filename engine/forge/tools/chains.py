"""Translates a SQL statement into a chain of capability 1 calls."""

import re
from collections.abc import Mapping
from functools import reduce

from msgspec import Struct
from sqlglot import exp

from vakra_engine.data.records import Call, Family, SourceTable
from vakra_engine.data.suite_writer import STARTING_LABEL
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.tables import TableProfile
from vakra_engine.forge.tools.call_builder import CallBuilder, LabelRef
from vakra_engine.forge.tools.starting_table import StartingColumn, StartingColumns, filter_tests
from vakra_engine.forge.tools.statements import limit_of, literal_of, number_of, source_tables

MAX_CALLS = 12
_ARITHMETIC: dict[type, str] = {exp.Add: "add", exp.Sub: "subtract", exp.Mul: "multiply", exp.Div: "divide"}
_AGGREGATES: dict[type, str] = {
    exp.Sum: "sum",
    exp.Avg: "mean",
    exp.Min: "min",
    exp.Max: "max",
    exp.Count: "count",
}
_CONDITIONS: dict[type, tuple[str, str]] = {  # as written, and with the sides exchanged
    exp.EQ: ("equal_to", "equal_to"),
    exp.NEQ: ("not_equal_to", "not_equal_to"),
    exp.GT: ("greater_than", "less_than"),
    exp.LT: ("less_than", "greater_than"),
    exp.GTE: ("greater_than_equal_to", "less_than_equal_to"),
    exp.LTE: ("less_than_equal_to", "greater_than_equal_to"),
}


class Chain(Struct, frozen=True):
    family: Family
    tables: tuple[SourceTable, ...]
    joins: tuple[tuple[str, str], ...]
    calls: tuple[Call, ...]
    results: tuple[str, ...]  # for each column of the statement, the label of the call that gives it


def translate(tree: exp.Query, tables: Mapping[str, TableProfile], family: Family) -> Chain:
    """Translates a statement into calls of one tool family, or rejects it.

    The tools differ from SQL over nulls, letter case and division, so run a chain before trusting it.
    """
    if not isinstance(tree, exp.Select) or tree.ctes:
        raise Rejected("not_translatable")
    start, builder = StartingColumns(tree, tables), CallBuilder(family)
    results = _ChainTranslator(start, builder, family).columns(tree)
    if len(builder.calls) > MAX_CALLS:
        raise Rejected("too_many_calls")
    used = {value for call in builder.calls for value in call.arguments.values() if isinstance(value, str)}
    # Scoring takes the results that no later call consumes to be the answer.
    if results != [reference for call in builder.calls if (reference := f"${call.label}$") not in used]:
        raise Rejected("not_translatable")
    labels = tuple(str(result).strip("$") for result in results)
    return Chain(family, start.tables, start.joins, tuple(builder.calls), labels)


class _ChainTranslator:
    def __init__(self, start: StartingColumns, builder: CallBuilder, family: Family) -> None:
        self._start = start
        self._builder = builder
        self._has_lists = family == "selection"

    def columns(self, select: exp.Select) -> list[LabelRef | float]:
        wanted = [node.unalias() for node in select.selects]
        if not source_tables(select) or any(_has_aggregate(node) for node in wanted):
            return [self._scalar(node, is_result=True) for node in wanted]
        data, limit = self._sorted(select), limit_of(select)
        distinct = bool(select.args.get("distinct") or select.args.get("group")) and len(wanted) == 1
        return [self._values(data, node, distinct, limit) for node in wanted]

    def _rows(self, select: exp.Select | None) -> LabelRef:
        if select is None or select.args.get("having") or select.args.get("offset"):
            raise Rejected("not_translatable")
        return reduce(self._filter, filter_tests(select), f"${STARTING_LABEL}$")

    def _sorted(self, select: exp.Select) -> LabelRef:
        data, order = self._rows(select), select.args.get("order")
        # Sorting is stable, so the least significant key goes first.
        for ordering in reversed(order.expressions if order else []):
            data, key, _ = self._operand(data, ordering.this)
            data = self._builder.sort(data, key.name, ascending=not ordering.args.get("desc"))
        return data

    def _values(self, data: LabelRef, node: exp.Expr, distinct: bool, limit: int | None) -> LabelRef | float:
        node = _uncast(node)
        if (number := number_of(node)) is not None:
            return number
        if type(node) in _ARITHMETIC and self._has_lists and not distinct:
            first, second = (
                self._values(data, side, distinct, limit) for side in (node.this, node.expression)
            )
            return self._builder.calculate(_ARITHMETIC[type(node)], first, second)
        data, key, _ = self._operand(data, node)
        return self._builder.column(data, key.name, distinct=distinct, limit=limit)

    def _scalar(self, node: exp.Expr, *, is_result: bool = False) -> LabelRef | float:
        node = _uncast(node)
        if (number := number_of(node)) is not None:
            return number
        if type(node) in _ARITHMETIC:
            first, second = self._scalar(node.this), self._scalar(node.expression)
            return self._builder.calculate(_ARITHMETIC[type(node)], first, second)
        if isinstance(node, exp.Select) and len(node.selects) == 1:
            return self._subquery(node)
        if type(node) not in _AGGREGATES or (node.parent_select and node.parent_select.args.get("group")):
            raise Rejected("not_translatable")
        return self._aggregate(node, is_result)

    def _subquery(self, select: exp.Select) -> LabelRef | float:
        wanted, order = select.selects[0].unalias(), select.args.get("order")
        if _has_aggregate(wanted):
            return self._scalar(wanted)
        key = self._start.key(wanted)
        if order and limit_of(select) == 1 and self._start.key(order.expressions[0].this) == key:
            operation = "max" if order.expressions[0].args.get("desc") else "min"
            return self._builder.aggregate(self._rows(select), operation, key.name)
        raise Rejected("not_translatable")

    def _aggregate(self, node: exp.Expr, is_result: bool) -> LabelRef:
        operation, data, argument = _AGGREGATES[type(node)], self._rows(node.parent_select), node.this
        distinct = isinstance(argument, exp.Distinct)
        argument = _uncast(argument.expressions[0] if distinct else argument or exp.Star())
        if choice := _conditional_value(argument, operation):
            test, argument = choice
            data = self._filter(data, test)
        if isinstance(argument, exp.Star | exp.Literal):
            if operation != "count" and (operation, number_of(argument)) != ("sum", 1):
                raise Rejected("not_translatable")
            return self._builder.aggregate(data, "count")
        data, key, _ = self._operand(data, argument)
        if operation == "count":
            data = self._without_nulls(data, key)
            return self._builder.aggregate(data, operation, key.name if distinct else None, distinct=distinct)
        if is_result and operation in ("min", "max") and key.column.storage in ("text", "date"):
            ordered = self._builder.sort(data, key.name, ascending=operation == "min")
            return self._builder.column(ordered, key.name, limit=1)
        return self._builder.aggregate(data, operation, key.name, distinct=distinct)

    def _filter(self, data: LabelRef, test: exp.Expr) -> LabelRef:
        test = test.unnest()
        if isinstance(test, exp.And):
            return self._filter(self._filter(data, test.this), test.expression)
        if isinstance(test, exp.Or):
            return self._builder.union(self._filter(data, test.this), self._filter(data, test.expression))
        if isinstance(test, exp.Not) and _is_null_test(test.this):
            return self._builder.filter(data, self._start.key(test.this.this).name, "not_equal_to", None)
        if _is_null_test(test):
            condition = "not_equal_to" if test.args.get("negate") else "equal_to"
            return self._builder.filter(data, self._start.key(test.this).name, condition, None)
        if isinstance(test, exp.Between):
            low, high = ("greater_than_equal_to", test.args["low"]), ("less_than_equal_to", test.args["high"])
            return self._compare(data, test.this, low, high)
        if isinstance(test, exp.In) and test.expressions:
            options = [self._compare(data, test.this, ("equal_to", option)) for option in test.expressions]
            return reduce(self._builder.union, options)
        if isinstance(test, exp.Like) and test.expression.is_string and not test.args.get("negate"):
            return self._like(data, test.this, test.expression.name)
        if type(test) not in _CONDITIONS:
            raise Rejected("not_translatable")
        written, exchanged = _CONDITIONS[type(test)]
        if literal_of(test.this) is not None:
            return self._compare(data, test.expression, (exchanged, test.this))
        return self._compare(data, test.this, (written, test.expression))

    def _without_nulls(self, data: LabelRef, key: StartingColumn) -> LabelRef:
        return self._builder.filter(data, key.name, "not_equal_to", None) if key.has_nulls else data

    def _operand(self, data: LabelRef, node: exp.Expr) -> tuple[LabelRef, StartingColumn, bool]:
        """Adds calls that transform a column as `node` does. The flag says that a date became a number."""
        node = node.unnest()
        if isinstance(node, exp.Cast):
            return self._operand(data, node.this)
        if isinstance(node, exp.TimeToStr) and node.args["format"].name in ("%Y", "%m", "%d"):
            key = self._start.key(node.this if isinstance(node.this, exp.Column) else node.this.this)
            return self._builder.year_month_or_day(data, key.name, node.args["format"].name), key, True
        if isinstance(node, exp.Substring) and node.args.get("length"):
            first, length = number_of(node.args["start"]), number_of(node.args["length"])
            if isinstance(first, int) and isinstance(length, int) and first > 0:
                key = self._start.key(node.this)
                data = self._without_nulls(data, key)
                return self._builder.substring(data, key.name, first - 1, first - 1 + length), key, False
        return data, self._start.key(node), False

    def _compare(self, data: LabelRef, side: exp.Expr, *bounds: tuple[str, exp.Expr]) -> LabelRef:
        data, key, is_date_part = self._operand(data, side)
        is_integer = is_date_part or key.column.storage == "integer"
        for condition, other in bounds:
            value = literal_of(other.unnest())
            if value is None:
                value = self._scalar(other)
            elif is_integer and isinstance(value, str) and value.isdecimal():
                value = int(value)
            if condition == "not_equal_to":
                data = self._without_nulls(data, key)
            data = self._builder.filter(data, key.name, condition, value)
        return data

    def _like(self, data: LabelRef, side: exp.Expr, pattern: str) -> LabelRef:
        data, key, _ = self._operand(data, side)
        inner = pattern[1:-1]
        if pattern[:1] == pattern[-1:] == "%" and inner and not set(inner) & set("%_"):
            # `contains` ignores letter case, as SQLite's LIKE does and the `like` condition does not.
            return self._builder.filter(data, key.name, "contains", re.sub(r"([^\w\s'-])", r"\\\1", inner))
        if "%" not in pattern:
            return self._builder.filter(data, key.name, "equal_to", pattern)
        return self._builder.filter(self._without_nulls(data, key), key.name, "like", pattern)


def _uncast(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Cast | exp.Paren | exp.Subquery):
        node = node.this
    return node


def _has_aggregate(node: exp.Expr) -> bool:
    return any(found.parent_select is node.parent_select for found in node.find_all(exp.AggFunc))


def _conditional_value(node: exp.Expr, operation: str) -> tuple[exp.Expr, exp.Expr] | None:
    """The test and the value of `CASE WHEN test THEN value END`, if the other rows add nothing."""
    if isinstance(node, exp.Predicate | exp.Connector) and operation == "sum":
        return node, exp.Literal.number(1)
    if isinstance(node, exp.Case) and not node.this and len(node.args["ifs"]) == 1:
        branch, otherwise = node.args["ifs"][0], node.args.get("default")
    elif isinstance(node, exp.If):
        branch, otherwise = node, node.args.get("false")
    else:
        return None
    if isinstance(otherwise, exp.Null | None) or (operation == "sum" and number_of(otherwise) == 0):
        return branch.this, _uncast(branch.args["true"])
    return None


def _is_null_test(node: exp.Expr) -> bool:
    return isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)
