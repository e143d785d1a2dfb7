"""The project's own descriptions of the chaining tools, for when no copy of upstream is at hand."""

from typing import Any

_CONDITIONS = {
    "equal_to": "equals `value` (null finds missing cells)",
    "not_equal_to": "differs from `value`",
    "greater_than": "is above `value`",
    "less_than": "is below `value`",
    "greater_than_equal_to": "is at least `value`",
    "less_than_equal_to": "is at most `value`",
    "contains": "holds `value`, a regular expression, in any letter case",
    "like": "fits the SQL LIKE pattern `value`, in exact letter case",
}
_AGGREGATES = {
    "min": "the smallest number in",
    "max": "the largest number in",
    "sum": "the total of",
    "mean": "the average of",
    "count": "the number of rows, missing cells included, in",
    "std": "the population standard deviation of",
    "argmin": "the position, from 0, of the smallest value in",
    "argmax": "the position, from 0, of the largest value in",
}
_NEW_TABLE = "Gives a new table's handle and its first three rows."
_TOOLS = {
    "get_data": "Give the starting table's handle, its columns and its first three rows.",
    "aggregate_data": "Reduce one column of a table to a number.",
    "Calculator": "Add, subtract, multiply or divide two numbers, or two lists item by item.",
    "concatenate_data": f"Append one table to another that has the same columns. {_NEW_TABLE}",
    "filter_data": f"Keep the rows whose cell in one column meets a condition. {_NEW_TABLE}",
    "retrieve_data": f"Keep only the named columns. {_NEW_TABLE}",
    "select_unique_values": "Drop repeats from a list, keeping each first occurrence.",
    "sort_data": f"Order a table's rows, largest first unless `ascending` is true. {_NEW_TABLE}",
    "sort_data_ascending": f"Order a table's rows, smallest first. {_NEW_TABLE}",
    "sort_data_descending": f"Order a table's rows, largest first. {_NEW_TABLE}",
    "transform_data": f"Turn a column's cells into slices, absolute values or date parts. {_NEW_TABLE}",
    "transform_data_to_substring": f"Replace each text in a column by a slice of it. {_NEW_TABLE}",
    "transform_data_to_absolute_value": f"Drop the sign of each number in a column. {_NEW_TABLE}",
    "transform_data_to_datetime_part": f"Replace each ISO date in a column by one part of it. {_NEW_TABLE}",
    "truncate": "Keep the first `n` items of a list.",
    **{
        f"select_data_{name}": f"Keep the rows whose cell in `key_name` {meaning}. {_NEW_TABLE}"
        for name, meaning in _CONDITIONS.items()
    },
    **{f"compute_data_{name}": f"Give {meaning} a column." for name, meaning in _AGGREGATES.items()},
}
_HANDLE = "A table's handle, from an earlier reply."
_OPERAND = "A number, or a list of numbers."
_PARAMETERS = {
    "data_label": _HANDLE,
    "data_label_1": _HANDLE,
    "data_label_2": _HANDLE,
    "key_name": "A column's name, spelled as in the table's preview.",
    "value": "What to compare each cell with.",
    "condition": "`contains` takes a regular expression and ignores case; `like` takes % and _ as wildcards.",
    "distinct": "Whether to drop repeated values first.",
    "limit": "How many leading values to use; -1 for all.",
    "ranking_array": "One number for each row, to order by in place of a column.",
    "operation_args": 'For substring, {"start_index": 0, "end_index": 4}. For datetime, {"pattern": "%Y"}.',
    "start_index": "The first character to keep, from 0.",
    "end_index": "The first character to leave out.",
    "datetime_pattern": "%Y, %m or %d.",
    "input_1": _OPERAND,
    "input_2": _OPERAND,
    "tool_universe_id": "Leave this out to stay with the current task's table.",
}


class OwnToolWording:
    def description(self, tool: str) -> str:
        return _TOOLS[tool]

    def getter_description(self, column: str, dtype: str) -> str:
        return f"List every value of a table's column {column} ({dtype})."

    def described(self, schema: dict[str, Any], tool: str = "") -> dict[str, Any]:
        properties = {
            name: each | {"description": _PARAMETERS[name]}
            if name in _PARAMETERS and "const" not in each
            else each
            for name, each in schema["properties"].items()
        }
        return schema | {"properties": properties}
