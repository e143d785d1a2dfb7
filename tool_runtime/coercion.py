"""Converts arguments to a schema's types before a replay, as upstream's evaluator does."""

from collections.abc import Callable, Mapping
from typing import Any

_BOOLEAN_WORDS = dict.fromkeys(("true", "t", "1", "yes", "y"), True) | dict.fromkeys(
    ("false", "f", "0", "no", "n"), False
)


def coerce_arguments(arguments: Mapping[str, Any], input_schema: Mapping[str, Any] | None) -> dict[str, Any]:
    """Gold spells `1` as `"1"`. A value that does not convert, or whose schema is a union, is kept."""
    properties = (input_schema or {}).get("properties")
    if not isinstance(properties, dict):
        return dict(arguments)
    return {name: _coerce(value, properties.get(name)) for name, value in arguments.items()}


def _coerce(value: Any, schema: object) -> Any:
    if not isinstance(schema, dict):
        return value
    kind = schema.get("type")
    if isinstance(kind, list):
        kind = next((each for each in kind if each != "null"), None)
    if kind == "array":
        items = value if isinstance(value, list) else [value]
        return [_coerce(item, schema.get("items")) for item in items]
    if kind == "object" and isinstance(value, dict):
        return coerce_arguments(value, schema)
    if not isinstance(kind, str) or kind not in _SCALARS:
        return value
    try:
        return _SCALARS[kind](value)
    except (ValueError, OverflowError):
        return value


def _integer(value: Any) -> Any:
    match value:
        case str() if value.strip().removeprefix("-").isdigit():
            return int(value)
        case float() if value.is_integer():
            return int(value)
        case bool():
            return int(value)
    return value


def _number(value: Any) -> Any:
    return float(value) if type(value) in (str, int) else value


def _boolean(value: Any) -> Any:
    if isinstance(value, str):
        return _BOOLEAN_WORDS.get(value.strip().lower(), value)
    return bool(value) if isinstance(value, int | float) else value


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "integer": _integer,
    "number": _number,
    "boolean": _boolean,
    "string": str,
}
