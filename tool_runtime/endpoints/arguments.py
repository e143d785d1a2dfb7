"""Checks a call's arguments, and turns them into a statement with its bound values.

Upstream checks arguments against the JSON Schema, writes them into a URL and parses them back.
"""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET

from vakra_engine.data.catalog.records import (
    PLACEHOLDER_LIST,
    Endpoint,
    Fixed,
    Parameter,
    ParameterType,
    Pattern,
    Scalar,
    Split,
)

_EXACT_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}
_WHOLE_NUMBER = re.compile(r"([-+]?[0-9]+)(?:\.0+)?")


class Unparsable(Exception):
    """The arguments fit the schema, but the route would not take them."""


def schema_violation(parameters: tuple[Parameter, ...], arguments: Mapping[str, Any]) -> str | None:
    """The one fault that upstream's validator would report, in its words."""
    mistyped: Parameter | None = None
    for parameter in parameters:
        value = arguments.get(parameter.name, UNSET)
        if value is UNSET:
            if parameter.default is UNSET:
                return f"{parameter.name!r} is a required property"
        elif not _has_type(value, parameter.type) and (mistyped is None or parameter.name > mistyped.name):
            mistyped = parameter
    if mistyped is None:
        return None
    return f"{arguments[mistyped.name]!r} is not of type '{mistyped.type}'"


def _has_type(value: Any, kind: ParameterType) -> bool:
    if isinstance(value, bool):
        return kind == "boolean"
    if isinstance(value, float):
        return kind == "number" or (kind == "integer" and value.is_integer())
    if isinstance(value, int):
        return kind in ("integer", "number")
    return kind == "string" and isinstance(value, str)


def parse_arguments(parameters: tuple[Parameter, ...], arguments: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for parameter in parameters:
        value = arguments.get(parameter.name, UNSET)
        if value is UNSET:
            if parameter.default is UNSET:
                raise Unparsable(f"'{parameter.name}' is missing")
            value = parameter.default
        elif type(value) is not _EXACT_TYPES[parameter.type]:
            value = _parse(str(value), parameter)
        values[parameter.name] = value
    return values


def _parse(written: str, parameter: Parameter) -> Scalar:
    try:
        if parameter.type == "string":
            return written
        if parameter.type == "number":
            return float(written)
        if parameter.type == "integer" and (whole := _WHOLE_NUMBER.fullmatch(written.strip())):
            return int(whole[1])
    except ValueError:
        pass
    raise Unparsable(f"'{parameter.name}' cannot be {written}")


def bind(endpoint: Endpoint, values: dict[str, Any]) -> tuple[str, tuple[Scalar, ...]]:
    """The statement and its values. Raises `ValueError` if an argument cannot be split as asked."""
    sql = endpoint.sql
    if endpoint.bindings is None:
        return sql, tuple(values.values())
    bound: list[Scalar] = []
    for binding in endpoint.bindings:
        match binding:
            case str():
                bound.append(values[binding])
            case Fixed(value):
                bound.append(value)
            case Pattern(template):
                bound.append(template.format_map(values))
            case Split(name, separator, integers):
                if values[name] is None:
                    raise ValueError(f"'{name}' has no value to split")
                pieces = values[name].split(separator)
                bound.extend(map(int, pieces) if integers else pieces)
                sql = sql.replace(PLACEHOLDER_LIST, ",".join("?" * len(pieces)))
    return sql, tuple(bound)
