"""The tools that work on values from the call itself, and on no table."""

import math
import operator
from collections.abc import Callable
from typing import Any

from vakra_engine._core.table import ToolFailure

_Operand = float | list[float | None]


def _divide(dividend: float, divisor: float) -> float:
    """Upstream refuses negative divisors along with zero."""
    return dividend / divisor if divisor > 0 else math.nan


ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
}


def calculate(input_1: _Operand, input_2: _Operand, operation: str) -> float | list[float]:
    apply = ARITHMETIC[operation]
    if not isinstance(input_1, list) and not isinstance(input_2, list):
        return apply(input_1, input_2)
    left, right = (each if isinstance(each, list) else [each] for each in (input_1, input_2))
    if len(left) == 1 and right:
        left = left * len(right)
    elif len(right) == 1 and left:
        right = right * len(left)
    if len(left) != len(right):
        raise ToolFailure(f"Incompatible list lengths: {len(left)} and {len(right)}")
    results = [math.nan if a is None or b is None else apply(a, b) for a, b in zip(left, right, strict=True)]
    return list(map(float, results)) if float in map(type, results) else results


def unique(unique_array: list[Any]) -> list[Any]:
    try:
        return list(dict.fromkeys(unique_array))
    except TypeError as error:
        raise ToolFailure(str(error)) from None


def truncate(truncate_array: list[Any] | dict[str, Any], n: int) -> list[Any]:
    if isinstance(truncate_array, dict):
        raise ToolFailure("unhashable type: 'slice'")
    return truncate_array[:n]
