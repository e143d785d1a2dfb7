"""What each table tool does, in terms of the core's kernels. Parameters carry the tools' own names."""

from typing import Any

from vakra_engine._core import transforms
from vakra_engine._core.aggregates import aggregate
from vakra_engine._core.builder import column_from_values
from vakra_engine._core.concatenation import concatenate
from vakra_engine._core.distinct import distinct_rows
from vakra_engine._core.filters import select_compared
from vakra_engine._core.like import select_like
from vakra_engine._core.selection import Selection
from vakra_engine._core.sorting import sorted_rows
from vakra_engine._core.table import Column, Table, ToolFailure
from vakra_engine.data.helpers.errors import TaskTooLarge
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.regular_expressions import rows_matching

_Value = str | float | None


def filter_rows(data_label: Table, key_name: str, value: _Value, condition: str) -> Table:
    if not data_label:
        raise ToolFailure("list index out of range")
    table = data_label.inferred()
    column = table.column(key_name)
    value = _comparable(value, column)
    if condition == "contains":
        return table.take(_rows_containing(column, value))
    if condition == "like":
        return table.take(_rows_like(column, value))
    return table.take(select_compared(column, condition, value))


def _comparable(value: _Value, column: Column) -> _Value:
    if value is None:
        return None
    try:
        if column.dtype == "object":
            return str(value) if type(value) is int and type(column[0]) is str else value
        return int(value) if column.dtype == "int64" else float(value)
    except ValueError as error:
        raise ToolFailure(str(error)) from None


def _rows_like(column: Column, pattern: _Value) -> Selection:
    if not isinstance(pattern, str):
        raise ToolFailure(f"'{type(pattern).__name__}' object has no attribute 'replace'")
    return select_like(column, _checked_pattern(pattern))


def _rows_containing(column: Column, pattern: _Value) -> Selection:
    if column.dtype != "object":
        raise ToolFailure("Can only use .str accessor with string values!")
    if column.holds_only_blobs:
        raise ToolFailure("Cannot use .str.contains with values of inferred dtype 'bytes'.")
    if not isinstance(pattern, str):
        raise ToolFailure("first argument must be string or compiled pattern")
    return rows_matching(column, _checked_pattern(pattern))


def _checked_pattern(pattern: str) -> str:
    if len(pattern) > limits.MAX_PATTERN_LENGTH:
        raise ToolFailure(f"the pattern is longer than {limits.MAX_PATTERN_LENGTH:,} characters")
    return pattern


def sort_rows(data_label: Table, key_name: str, ascending: bool, ranking_array: list[float] | None) -> Table:
    table = data_label.inferred()
    if ranking_array is not None:
        key = _ranking(ranking_array, len(table))
    elif not key_name:
        raise ToolFailure("Either key_name or ranking_array must be provided")
    elif not table:
        raise ToolFailure("Empty data can't be sorted. ")
    else:
        key = table.column(key_name)
    return table.take(sorted_rows(key, ascending), sorts=True)


def _ranking(values: list[float], rows: int) -> Column:
    if not values:
        raise ToolFailure("ranking_array cannot be empty")
    if len(values) != rows:
        raise ToolFailure(f"ranking_array length ({len(values)}) must match data row count ({rows})")
    if float in map(type, values):
        return column_from_values(map(float, values))
    if -(2**63) <= min(values) <= max(values) < 2**63:
        return column_from_values(values)
    ranks = {value: rank for rank, value in enumerate(sorted(values))}
    return column_from_values(ranks[value] for value in values)


def aggregate_column(
    data_label: Table, key_name: str, aggregation_operation: str, distinct: bool, limit: int
) -> float:
    if not key_name and aggregation_operation != "count":
        operation = f"AggregationOperation.{aggregation_operation.upper()}"
        raise ToolFailure(f"Can't aggregate '*' with aggregation type {operation}")
    if not data_label.columns or (key_name and not data_label):
        raise ToolFailure("Empty data can't be aggregated. ")
    column = data_label.column(key_name) if key_name else data_label.columns[0]
    return aggregate(_narrowed(column, distinct, limit), aggregation_operation)


def retrieve_columns(data_label: Table, key_name: str | list[str], distinct: bool, limit: int) -> Table:
    names = (key_name,) if isinstance(key_name, str) else tuple(dict.fromkeys(key_name))
    distinct = distinct and isinstance(key_name, str)
    columns = (transforms.nan_as_null(_narrowed(data_label.column(name), distinct, limit)) for name in names)
    return Table(names, tuple(columns), data_label.is_sorted)


def _narrowed(column: Column, distinct: bool, limit: int) -> Column:
    if distinct:
        column = column.take(distinct_rows(column))
    return column.head(limit) if 0 <= limit < len(column) else column


def whole_column(data_label: Table, key_name: str) -> Column:
    return transforms.nan_as_null(data_label.column(key_name))


def concatenate_tables(data_label_1: Table, data_label_2: Table) -> Table:
    rows = len(data_label_1) + len(data_label_2)
    if rows > limits.MAX_ROWS or rows * len(data_label_1.names) > limits.MAX_STORED_CELLS:
        raise TaskTooLarge(f"A concatenated table of {rows:,} rows is too large.")
    return concatenate(data_label_1, data_label_2)


def transform_column(
    data_label: Table, key_name: str, operation_type: str, operation_args: dict[str, Any] | None
) -> Table:
    if operation_type == "abs":
        return to_absolute(data_label, key_name)
    if operation_type == "substring":
        given = operation_args or {}
        return to_substring(data_label, key_name, given.get("start_index", 0), given.get("end_index", -1))
    if operation_args is not None and "pattern" not in operation_args:
        raise ToolFailure("'pattern'")
    return to_date_part(data_label, key_name, "%Y" if operation_args is None else operation_args["pattern"])


def to_substring(data_label: Table, key_name: str, start_index: object, end_index: object) -> Table:
    sliced = transforms.substring(data_label.column(key_name), start_index, end_index)
    return _replaced(data_label, key_name, sliced)


def to_absolute(data_label: Table, key_name: str) -> Table:
    return _replaced(data_label, key_name, transforms.absolute(data_label.column(key_name)))


def to_date_part(data_label: Table, key_name: str, datetime_pattern: object) -> Table:
    parts = transforms.date_part(data_label.column(key_name), datetime_pattern)
    return _replaced(data_label, key_name, parts)


def _replaced(table: Table, name: str, column: Column) -> Table:
    columns = list(table.columns)
    columns[table.names.index(name)] = column
    return Table(table.names, tuple(columns), table.is_sorted)
