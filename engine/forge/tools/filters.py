"""Translates SQL's tests into filter calls."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

from sqlglot import exp

from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.tools.families import Reference, Steps
from vakra_engine.forge.tools.starting_table import Key, Start
from vakra_engine.forge.tools.statements import literal_of, number_of

_CONDITIONS: dict[type, tuple[str, str]] = {  # as written, and with the sides exchanged
    exp.EQ: ("equal_to", "equal_to"),
    exp.NEQ: ("not_equal_to", "not_equal_to"),
    exp.GT: ("greater_than", "less_than"),
    exp.LT: ("less_than", "greater_than"),
    exp.GTE: ("greater_than_equal_to", "less_than_equal_to"),
    exp.LTE: ("less_than_equal_to", "greater_than_equal_to"),
}


class Filters:
    """`figure` computes the other side of a comparison, where that is not a literal."""

    def __init__(self, start: Start, steps: Steps, figure: Callable[[exp.Expr], Any]) -> None:
        self._start = start
        self._steps = steps
        self._figure = figure

    def apply(self, data: Reference, test: exp.Expr) -> Reference:
        test = test.unnest()
        if isinstance(test, exp.And):
            return self.apply(self.apply(data, test.this), test.expression)
        if isinstance(test, exp.Or):
            return self._steps.union(self.apply(data, test.this), self.apply(data, test.expression))
        if isinstance(test, exp.Not) and _is_null_test(test.this):
            return self._steps.filter(data, self._start.key(test.this.this).name, "not_equal_to", None)
        if _is_null_test(test):
            condition = "not_equal_to" if test.args.get("negate") else "equal_to"
            return self._steps.filter(data, self._start.key(test.this).name, condition, None)
        if isinstance(test, exp.Between):
            low, high = ("greater_than_equal_to", test.args["low"]), ("less_than_equal_to", test.args["high"])
            return self._compare(data, test.this, low, high)
        if isinstance(test, exp.In) and test.expressions:
            options = [self._compare(data, test.this, ("equal_to", option)) for option in test.expressions]
            return reduce(self._steps.union, options)
        if isinstance(test, exp.Like) and test.expression.is_string and not test.args.get("negate"):
            return self._like(data, test.this, test.expression.name)
        if type(test) not in _CONDITIONS:
            raise Rejected("not_translatable")
        written, exchanged = _CONDITIONS[type(test)]
        if literal_of(test.this) is not None:
            return self._compare(data, test.expression, (exchanged, test.this))
        return self._compare(data, test.this, (written, test.expression))

    def without_nulls(self, data: Reference, key: Key) -> Reference:
        return self._steps.filter(data, key.name, "not_equal_to", None) if key.has_nulls else data

    def operand(self, data: Reference, node: exp.Expr) -> tuple[Reference, Key, bool]:
        """Transforms a column as `node` does. The flag says that a date has become a number."""
        node = node.unnest()
        if isinstance(node, exp.Cast):
            return self.operand(data, node.this)
        if isinstance(node, exp.TimeToStr) and node.args["format"].name in ("%Y", "%m", "%d"):
            key = self._start.key(node.this if isinstance(node.this, exp.Column) else node.this.this)
            return self._steps.year_month_or_day(data, key.name, node.args["format"].name), key, True
        if isinstance(node, exp.Substring) and node.args.get("length"):
            first, length = number_of(node.args["start"]), number_of(node.args["length"])
            if isinstance(first, int) and isinstance(length, int) and first > 0:
                key = self._start.key(node.this)
                cut = self._steps.substring(
                    self.without_nulls(data, key), key.name, first - 1, first - 1 + length
                )
                return cut, key, False
        return data, self._start.key(node), False

    def _compare(self, data: Reference, side: exp.Expr, *bounds: tuple[str, exp.Expr]) -> Reference:
        data, key, is_date_part = self.operand(data, side)
        for condition, other in bounds:
            value = literal_of(other.unnest())
            if value is None:
                value = self._figure(other)
            elif (
                isinstance(value, str)
                and value.isdecimal()
                and (is_date_part or key.column.storage == "integer")
            ):
                value = int(value)
            if condition == "not_equal_to":
                data = self.without_nulls(data, key)
            data = self._steps.filter(data, key.name, condition, value)
        return data

    def _like(self, data: Reference, side: exp.Expr, pattern: str) -> Reference:
        data, key, _ = self.operand(data, side)
        inner = pattern[1:-1]
        if pattern[:1] == pattern[-1:] == "%" and inner and not set(inner) & set("%_"):
            # `contains` ignores letter case, as SQLite's LIKE does and the `like` condition does not.
            return self._steps.filter(data, key.name, "contains", re.sub(r"([^\w\s'-])", r"\\\1", inner))
        if "%" not in pattern:
            return self._steps.filter(data, key.name, "equal_to", pattern)
        return self._steps.filter(self.without_nulls(data, key), key.name, "like", pattern)


def _is_null_test(node: exp.Expr) -> bool:
    return isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)
