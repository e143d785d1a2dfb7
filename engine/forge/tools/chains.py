"""Translates a SQL statement into a chain of capability 1 calls."""

from collections.abc import Mapping
from functools import reduce

from msgspec import Struct
from sqlglot import exp

from vakra_engine.data.records import Call, Family, SourceTable
from vakra_engine.data.suite_writer import STARTING_LABEL
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.tables import TableProfile
from vakra_engine.forge.tools.families import Reference, Steps
from vakra_engine.forge.tools.filters import Filters
from vakra_engine.forge.tools.starting_table import Start
from vakra_engine.forge.tools.statements import limit_of, number_of, source_tables

MAX_CALLS = 12
_ARITHMETIC: dict[type, str] = {exp.Add: "add", exp.Sub: "subtract", exp.Mul: "multiply", exp.Div: "divide"}
_AGGREGATES: dict[type, str] = {
    exp.Sum: "sum",
    exp.Avg: "mean",
    exp.Min: "min",
    exp.Max: "max",
    exp.Count: "count",
}


class Chain(Struct, frozen=True):
    family: Family
    tables: tuple[SourceTable, ...]
    joins: tuple[tuple[str, str], ...]
    calls: tuple[Call, ...]
    results: tuple[str, ...]  # for each column of the statement, the label of the call that gives it


def translate(tree: exp.Query, tables: Mapping[str, TableProfile], family: Family) -> Chain:
    """The tools differ from SQL over nulls, letter case and division: run a chain before trusting it."""
    if not isinstance(tree, exp.Select) or tree.ctes:
        raise Rejected("not_translatable")
    start, steps = Start(tree, tables), Steps(family)
    results = _Translator(start, steps, family).columns(tree)
    if len(steps.calls) > MAX_CALLS:
        raise Rejected("too_many_calls")
    used = {value for call in steps.calls for value in call.arguments.values() if isinstance(value, str)}
    # Scoring takes the results that no later call consumes to be the answer.
    if results != [reference for call in steps.calls if (reference := f"${call.label}$") not in used]:
        raise Rejected("not_translatable")
    return Chain(
        family, start.tables, start.joins, tuple(steps.calls), tuple(str(r).strip("$") for r in results)
    )


class _Translator:
    def __init__(self, start: Start, steps: Steps, family: Family) -> None:
        self._start = start
        self._steps = steps
        self._has_lists = family == "selection"
        self._filters = Filters(start, steps, self._figure)

    def columns(self, select: exp.Select) -> list[Reference | float]:
        wanted = [node.unalias() for node in select.selects]
        if not source_tables(select) or any(_aggregates(node) for node in wanted):
            return [self._figure(node, is_result=True) for node in wanted]
        data, limit = self._sorted(select), limit_of(select)
        distinct = bool(select.args.get("distinct") or select.args.get("group")) and len(wanted) == 1
        return [self._values(data, node, distinct, limit) for node in wanted]

    def _rows(self, select: exp.Select | None) -> Reference:
        if select is None or select.args.get("having") or select.args.get("offset"):
            raise Rejected("not_translatable")
        return reduce(self._filters.apply, self._start.filters(select), f"${STARTING_LABEL}$")

    def _sorted(self, select: exp.Select) -> Reference:
        data, order = self._rows(select), select.args.get("order")
        # Sorting is stable, so the least significant key goes first.
        for ordering in reversed(order.expressions if order else []):
            data, key, _ = self._filters.operand(data, ordering.this)
            data = self._steps.sort(data, key.name, ascending=not ordering.args.get("desc"))
        return data

    def _values(
        self, data: Reference, node: exp.Expr, distinct: bool, limit: int | None
    ) -> Reference | float:
        node = _uncast(node)
        if (number := number_of(node)) is not None:
            return number
        if type(node) in _ARITHMETIC and self._has_lists and not distinct:
            first, second = (
                self._values(data, side, distinct, limit) for side in (node.this, node.expression)
            )
            return self._steps.calculate(_ARITHMETIC[type(node)], first, second)
        data, key, _ = self._filters.operand(data, node)
        return self._steps.column(data, key.name, distinct=distinct, limit=limit)

    def _figure(self, node: exp.Expr, *, is_result: bool = False) -> Reference | float:
        node = _uncast(node)
        if (number := number_of(node)) is not None:
            return number
        if type(node) in _ARITHMETIC:
            first, second = self._figure(node.this), self._figure(node.expression)
            return self._steps.calculate(_ARITHMETIC[type(node)], first, second)
        if isinstance(node, exp.Select) and len(node.selects) == 1:
            return self._subquery(node)
        if type(node) not in _AGGREGATES or (node.parent_select and node.parent_select.args.get("group")):
            raise Rejected("not_translatable")
        return self._aggregate(node, is_result)

    def _subquery(self, select: exp.Select) -> Reference | float:
        wanted, order = select.selects[0].unalias(), select.args.get("order")
        if _aggregates(wanted):
            return self._figure(wanted)
        key = self._start.key(wanted)
        if order and limit_of(select) == 1 and self._start.key(order.expressions[0].this) == key:
            operation = "max" if order.expressions[0].args.get("desc") else "min"
            return self._steps.aggregate(self._rows(select), operation, key.name)
        raise Rejected("not_translatable")

    def _aggregate(self, node: exp.Expr, is_result: bool) -> Reference:
        operation, data, argument = _AGGREGATES[type(node)], self._rows(node.parent_select), node.this
        distinct = isinstance(argument, exp.Distinct)
        argument = _uncast(argument.expressions[0] if distinct else argument or exp.Star())
        if choice := _choice(argument, operation):
            test, argument = choice
            data = self._filters.apply(data, test)
        if isinstance(argument, exp.Star | exp.Literal):
            if operation != "count" and (operation, number_of(argument)) != ("sum", 1):
                raise Rejected("not_translatable")
            return self._steps.aggregate(data, "count")
        data, key, _ = self._filters.operand(data, argument)
        if operation == "count":
            data = self._filters.without_nulls(data, key)
            return self._steps.aggregate(data, operation, key.name if distinct else None, distinct=distinct)
        if is_result and operation in ("min", "max") and key.column.storage in ("text", "date"):
            ordered = self._steps.sort(data, key.name, ascending=operation == "min")
            return self._steps.column(ordered, key.name, limit=1)
        return self._steps.aggregate(data, operation, key.name, distinct=distinct)


def _uncast(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Cast | exp.Paren | exp.Subquery):
        node = node.this
    return node


def _aggregates(node: exp.Expr) -> bool:
    return any(found.parent_select is node.parent_select for found in node.find_all(exp.AggFunc))


def _choice(node: exp.Expr, operation: str) -> tuple[exp.Expr, exp.Expr] | None:
    """The test and the value of `CASE WHEN test THEN value END`, if the other rows add nothing."""
    if isinstance(node, exp.Predicate | exp.Connector) and operation == "sum":
        return node, exp.Literal.number(1)
    if isinstance(node, exp.Case) and not node.this and len(node.args["ifs"]) == 1:
        branch, otherwise = node.args["ifs"][0], node.args.get("default")
    elif isinstance(node, exp.If):
        branch, otherwise = node, node.args.get("false")
    else:
        return None
    if (
        otherwise is None
        or isinstance(otherwise, exp.Null)
        or (operation == "sum" and number_of(otherwise) == 0)
    ):
        return branch.this, _uncast(branch.args["true"])
    return None
