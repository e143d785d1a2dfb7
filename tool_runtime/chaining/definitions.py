"""Every chaining tool: its name, its signature and the operation behind it."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from msgspec import UNSET, Struct

from vakra_engine._core import operations
from vakra_engine._core.chain import Operation
from vakra_engine._core.concatenation import concatenate
from vakra_engine._core.signature import Signature
from vakra_engine._core.table import Table
from vakra_engine.data.helpers.errors import TaskTooLarge
from vakra_engine.data.records import Family
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.regular_expressions import search_rows

CONDITIONS = (
    "equal_to",
    "not_equal_to",
    "greater_than",
    "less_than",
    "greater_than_equal_to",
    "less_than_equal_to",
    "contains",
    "like",
)
AGGREGATIONS = ("min", "max", "sum", "mean", "count", "std", "argmin", "argmax")


class ToolParameter(Struct, frozen=True):
    name: str
    schema: dict[str, Any]  # without its title and default
    default: Any = UNSET
    enum_name: str | None = None  # the schema is listed under `$defs` by this name


def _any_of(*options: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": list(options)}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"items": items, "type": "array"}


def _choice(name: str, enum_name: str, *values: str) -> ToolParameter:
    return ToolParameter(name, {"enum": list(values), "type": "string"}, enum_name=enum_name)


def _fixed(name: str, kind: str, value: Any) -> ToolParameter:
    return ToolParameter(name, {"const": value, "type": kind}, value)


_STRING, _INTEGER, _NUMBER, _BOOLEAN, _NULL = (
    {"type": kind} for kind in ("string", "integer", "number", "boolean", "null")
)
_OPERAND = _any_of(
    _INTEGER, _NUMBER, _array(_any_of(_INTEGER, _NUMBER, _NULL)), _array(_INTEGER), _array(_NUMBER)
)
_TABLE = ToolParameter("data_label", _STRING)
_KEY = ToolParameter("key_name", _STRING)
_OPTIONAL_KEY = ToolParameter("key_name", _STRING, "")
_VALUE = ToolParameter("value", _any_of(_STRING, _NUMBER, _INTEGER, _NULL))
_DISTINCT = ToolParameter("distinct", _BOOLEAN, False)
_LIMIT = ToolParameter("limit", _INTEGER, -1)
_RANKING = ToolParameter("ranking_array", _any_of(_array(_NUMBER), _array(_INTEGER), _NULL), None)


def _filter(condition: ToolParameter) -> Operation:
    signature = Signature("FilterDataInput", _TABLE, _KEY, _VALUE, condition)
    return Operation(signature, partial(operations.filter_rows, search_rows), "filtered")


def _sort(ascending: ToolParameter) -> Operation:
    signature = Signature("SortDataInput", _TABLE, _OPTIONAL_KEY, ascending, _RANKING)
    return Operation(signature, operations.sort_rows, "sorted")


def _aggregate(operation: ToolParameter, limit: ToolParameter) -> Operation:
    signature = Signature("AggregateDataInput", _TABLE, _OPTIONAL_KEY, operation, _DISTINCT, limit)
    return Operation(signature, operations.aggregate_column)


def _transform(title: str, run: Callable[..., Any], *parameters: ToolParameter) -> Operation:
    return Operation(Signature(title, _TABLE, _KEY, *parameters), run, "transformed")


def _concatenate(first: Table, second: Table) -> Table:
    rows = len(first) + len(second)
    if rows > limits.MAX_ROWS or rows * len(first.names) > limits.MAX_STORED_CELLS:
        raise TaskTooLarge(f"A concatenated table of {rows:,} rows is too large.")
    return concatenate(first, second)


_CALCULATOR = Operation(
    Signature(
        "CalculatorInput",
        ToolParameter("input_1", _OPERAND),
        ToolParameter("input_2", _OPERAND),
        _choice("operation", "CalculatorOperation", *operations.ARITHMETIC),
    ),
    operations.calculate,
)
_CONCATENATE = Operation(
    Signature(
        "ConcatenateDataInput", ToolParameter("data_label_1", _STRING), ToolParameter("data_label_2", _STRING)
    ),
    _concatenate,
    "concatenated",
)
_UNIQUE = Operation(
    Signature("SelectUniqueDataInput", ToolParameter("unique_array", _array({}))), operations.unique
)
_RETRIEVE = Operation(
    Signature(
        "RetrieveDataInput",
        _TABLE,
        ToolParameter("key_name", _any_of(_STRING, _array(_STRING))),
        _DISTINCT,
        _LIMIT,
    ),
    operations.retrieve_columns,
    "retrieved",
)
_TRUNCATE = Operation(
    Signature(
        "TruncateInput",
        ToolParameter(
            "truncate_array", _any_of({"additionalProperties": _array({}), "type": "object"}, _array({}))
        ),
        ToolParameter("n", {"minimum": 0, "type": "integer"}),
    ),
    operations.truncate,
)

GET_DATA = Signature(
    "GetDataInput", ToolParameter("tool_universe_id", _any_of(_STRING, _NULL), None), open_ended=True
)
GETTER = Signature("GetterInput", _TABLE)

# In the order that upstream lists them. Getters come before these, and `get_data` after.
FAMILIES: dict[Family, dict[str, Operation]] = {
    "slot_filling": {
        "aggregate_data": _aggregate(
            _choice("aggregation_operation", "AggregationOperation", *AGGREGATIONS), _LIMIT
        ),
        "Calculator": _CALCULATOR,
        "concatenate_data": _CONCATENATE,
        "filter_data": _filter(_choice("condition", "FilterCondition", *CONDITIONS)),
        "retrieve_data": _RETRIEVE,
        "select_unique_values": _UNIQUE,
        "sort_data": _sort(ToolParameter("ascending", _BOOLEAN, False)),
        "transform_data": _transform(
            "TransformDataInput",
            operations.transform_column,
            _choice("operation_type", "TransformOperation", "substring", "abs", "datetime"),
            ToolParameter(
                "operation_args", _any_of({"additionalProperties": True, "type": "object"}, _NULL), None
            ),
        ),
    },
    "selection": {
        "Calculator": _CALCULATOR,
        "concatenate_data": _CONCATENATE,
        "select_unique_values": _UNIQUE,
        "transform_data_to_substring": _transform(
            "TransformDataToSubstringInput",
            operations.to_substring,
            ToolParameter("start_index", _INTEGER),
            ToolParameter("end_index", _INTEGER),
        ),
        "transform_data_to_absolute_value": _transform(
            "TransformDataToAbsoluteValueInput", operations.to_absolute
        ),
        "transform_data_to_datetime_part": _transform(
            "TransformDataToDatetimePartInput",
            operations.to_date_part,
            ToolParameter("datetime_pattern", _STRING),
        ),
        "truncate": _TRUNCATE,
        **{f"select_data_{each}": _filter(_fixed("condition", "string", each)) for each in CONDITIONS},
        "sort_data_ascending": _sort(_fixed("ascending", "boolean", True)),
        "sort_data_descending": _sort(_fixed("ascending", "boolean", False)),
        **{
            f"compute_data_{each}": _aggregate(
                _fixed("aggregation_operation", "string", each), _fixed("limit", "integer", -1)
            )
            for each in AGGREGATIONS
        },
    },
}


def getter_name(column: str) -> str:
    return f"get_{column}s"


@lru_cache(maxsize=16_384)
def getter(column: str) -> Operation:
    return Operation(GETTER, partial(operations.whole_column, column))
