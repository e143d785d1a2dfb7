"""Plain Python twins of the kernels. They fail with TypeError or ValueError."""

import math
import operator
import re
import warnings
from datetime import datetime

import numpy as np

COMPARISONS = {
    "equal_to": operator.eq,
    "not_equal_to": operator.ne,
    "greater_than": operator.gt,
    "less_than": operator.lt,
    "greater_than_equal_to": operator.ge,
    "less_than_equal_to": operator.le,
}


def is_missing(cell):
    return cell is None or cell != cell


def inferred(values):
    types = set(map(type, values))
    if types & {str, bytes} or types == {type(None)}:
        return "object", values
    if types == {int}:
        return "int64", values
    return "float64", [math.nan if cell is None else float(cell) for cell in values]


def compared(values, condition, value):
    def passes(cell):
        if value is None:
            return {"equal_to": is_missing(cell), "not_equal_to": not is_missing(cell)}.get(condition, False)
        if is_missing(cell) or value != value:
            return condition == "not_equal_to"
        return COMPARISONS[condition](cell, value)

    return [row for row, cell in enumerate(values) if passes(cell)]


def containing(values, pattern):
    search = re.compile(pattern, re.IGNORECASE).search
    return [row for row, cell in enumerate(values) if isinstance(cell, str) and search(cell)]


def like(values, pattern):
    parts = re.findall(r"\\\.\*|\.\*|.", pattern.replace("%", ".*").replace("_", "."), re.DOTALL)
    translated = "".join(part if part in ("\\.*", ".*", ".") else re.escape(part) for part in parts)
    return [row for row, cell in enumerate(values) if cell == cell and re.match(f"{translated}$", cell)]


def sorted_rows(values, ascending):
    _, values = inferred(values)
    present = [row for row, cell in enumerate(values) if not is_missing(cell)]
    missing = [row for row, cell in enumerate(values) if is_missing(cell)]
    return sorted(present, key=values.__getitem__, reverse=not ascending) + missing


def distinct_rows(values):
    first = {}
    for row, cell in enumerate(values):
        first.setdefault(cell, row)
    return list(first.values())


def aggregate(values, operation):
    if operation == "count":
        return len(values)
    if operation.startswith("arg"):
        return values.index(max(values) if operation == "argmax" else min(values))
    if any(cell is None or isinstance(cell, str | bytes) for cell in values):
        raise TypeError(operation)
    with warnings.catch_warnings(action="ignore"):
        return float(getattr(np, f"nan{operation}")(values))


def substring(values, start, end):
    return [cell[start:end] for cell in values]


def absolute(values):
    if any(type(cell) is int and cell == -(2**63) for cell in values):
        raise ValueError("does not fit")
    return [abs(cell) for cell in values]


def date_part(values, pattern):
    def part(cell):
        try:
            date = datetime.fromisoformat(cell)
        except (TypeError, ValueError):
            return cell
        return {"%Y": date.year, "%m": date.month, "%d": date.day}.get(pattern)

    return [part(cell) for cell in values]


def nan_as_null(values):
    return [None if is_missing(cell) else cell for cell in values]


def concatenate(top, bottom):
    """Of two tables of one column."""
    (top_type, top), (bottom_type, bottom) = inferred(top), inferred(bottom)
    if top_type == bottom_type:
        return top_type, top + bottom
    filled = {
        dtype: not all(map(is_missing, side)) for dtype, side in ((top_type, top), (bottom_type, bottom))
    }
    if "object" not in filled or filled == {"object": False, "float64": True}:
        return "float64", [math.nan if cell is None else float(cell) for cell in top + bottom]
    return "object", top + bottom
