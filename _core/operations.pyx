# cython: boundscheck=True, wraparound=True
"""What each chaining tool does, in terms of the kernels. Parameters come in the order of the tool's own."""

from vakra_engine._core.table cimport Column, Table, table_of
from vakra_engine._core.vector cimport FLOATS, INTS

import operator
from math import nan

from vakra_engine._core.aggregates import aggregate
from vakra_engine._core.builder import column_from_values
from vakra_engine._core.distinct import distinct_rows
from vakra_engine._core.filters import select_compared
from vakra_engine._core.sorting import sorted_rows
from vakra_engine._core.table import ToolFailure
from vakra_engine._core.transforms import absolute, date_part, nan_as_null, substring


def filter_rows(search, Table table not None, key, value, str condition):
    """`search(column, condition, pattern)` selects the rows for `contains` and `like`."""
    if not table.count:
        raise ToolFailure("list index out of range")
    table = table.inferred()
    cdef Column column = table.column(key)
    select = search if condition in ("contains", "like") else select_compared
    return table.take(select(column, condition, None if value is None else _comparable(value, column)))


cdef object _comparable(value, Column column):
    try:
        if column.vector.layout in (INTS, FLOATS):
            return int(value) if column.vector.layout == INTS else float(value)
    except ValueError as error:
        raise ToolFailure(str(error)) from None
    return str(value) if type(value) is int and type(column[0]) is str else value


def sort_rows(Table table not None, key, bint ascending, list ranking):
    table = table.inferred()
    if ranking is None and not key:
        raise ToolFailure("Either key_name or ranking_array must be provided")
    if ranking is None and not table.count:
        raise ToolFailure("Empty data can't be sorted. ")
    column = table.column(key) if ranking is None else _ranking(ranking, table.count)
    return table.take(sorted_rows(column, ascending), True)


cdef Column _ranking(list values, Py_ssize_t rows):
    if not values:
        raise ToolFailure("ranking_array cannot be empty")
    if len(values) != rows:
        raise ToolFailure(f"ranking_array length ({len(values)}) must match data row count ({rows})")
    if float in map(type, values):
        return column_from_values(map(float, values))
    if -(2**63) <= min(values) <= max(values) < 2**63:
        return column_from_values(values)
    ranks = {value: rank for rank, value in enumerate(sorted(values))}
    return column_from_values([ranks[value] for value in values])


def aggregate_column(Table table not None, key, str operation, bint distinct, limit):
    if not key and operation != "count":
        raise ToolFailure(f"Can't aggregate '*' with aggregation type AggregationOperation.{operation.upper()}")
    if not table.columns or (key and not table.count):
        raise ToolFailure("Empty data can't be aggregated. ")
    return aggregate(_narrowed(table.column(key) if key else table.columns[0], distinct, limit), operation)


def retrieve_columns(Table table not None, keys, bint distinct, limit):
    names = (keys,) if type(keys) is str else tuple(dict.fromkeys(keys))
    columns = [nan_as_null(_narrowed(table.column(name), distinct and type(keys) is str, limit)) for name in names]
    return table_of(names, tuple(columns), table.is_sorted, False)


cdef Column _narrowed(Column column, bint distinct, limit):
    cdef Py_ssize_t count = limit if 0 <= limit < column.count else column.count
    return column.take(distinct_rows(column, count)) if distinct else column.head(count)


def whole_column(key, Table table not None):
    return nan_as_null(table.column(key))


def transform_column(Table table not None, key, operation, dict options):
    if operation == "abs":
        return to_absolute(table, key)
    if operation == "substring":
        given = options or {}
        return to_substring(table, key, given.get("start_index", 0), given.get("end_index", -1))
    if options is not None and "pattern" not in options:
        raise ToolFailure("'pattern'")
    return to_date_part(table, key, "%Y" if options is None else options["pattern"])


def to_substring(Table table not None, key, start, end):
    return _replaced(table, key, substring(table.column(key), start, end))


def to_absolute(Table table not None, key):
    return _replaced(table, key, absolute(table.column(key)))


def to_date_part(Table table not None, key, pattern):
    return _replaced(table, key, date_part(table.column(key), pattern))


cdef Table _replaced(Table table, name, Column column):
    cdef list columns = list(table.columns)
    columns[table.names.index(name)] = column
    return table_of(table.names, tuple(columns), table.is_sorted, False)


def _divide(dividend, divisor):
    """Upstream refuses negative divisors along with zero."""
    return dividend / divisor if divisor > 0 else nan


ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": _divide}


def calculate(first, second, operation):
    apply = ARITHMETIC[operation]
    if type(first) is not list and type(second) is not list:
        return apply(first, second)
    left, right = [each if type(each) is list else [each] for each in (first, second)]
    if len(left) == 1 and right:
        left = left * len(right)
    elif len(right) == 1 and left:
        right = right * len(left)
    if len(left) != len(right):
        raise ToolFailure(f"Incompatible list lengths: {len(left)} and {len(right)}")
    results = [nan if a is None or b is None else apply(a, b) for a, b in zip(left, right)]
    return list(map(float, results)) if float in map(type, results) else results


def unique(items):
    try:
        return list(dict.fromkeys(items))
    except TypeError as error:
        raise ToolFailure(str(error)) from None


def truncate(items, count):
    if type(items) is dict:
        raise ToolFailure("unhashable type: 'slice'")
    return items[:count]
