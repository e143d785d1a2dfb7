"""Makes a form from a tool's schema, and a call's arguments from the filled form."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.viewer.alignment import HANDLE_ARGUMENTS
from vakra_engine.viewer.results import as_json

FIELD_PREFIX = "argument."
_JSON_TYPES = {
    str: {"string"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}, list: {"array"},
    dict: {"object"}, type(None): {"null"},
}  # fmt: skip


class FormField(NamedTuple):
    name: str
    types: tuple[str, ...]
    required: bool
    description: str
    default: str
    choices: tuple[str, ...]
    suggestions: tuple[str, ...]
    value: str


def form_fields(
    schema: Mapping[str, Any],
    arguments: Mapping[str, Any],
    handles: Sequence[str],
    columns: Sequence[str],
    lists: Sequence[str] = (),
) -> list[FormField]:
    """Makes a field for each of a tool's parameters, and for each of `arguments` that the tool lacks.

    `lists` are the references to earlier calls that gave a list.
    """
    fields = []
    parameters = _parameters(schema)
    for name in dict.fromkeys([*parameters, *arguments]):
        parameter = parameters.get(name, {})
        variants = _variants(parameter, schema)
        types = _types(variants)
        value = _written(arguments[name], types) if name in arguments else ""
        choices = [_written(choice, types) for choice in _choices(variants)]
        if name in HANDLE_ARGUMENTS and handles and not value:
            value = handles[-1]
        suggestions = handles if name in HANDLE_ARGUMENTS else columns if name == "key_name" else ()
        if "array" in types and name != "key_name":
            suggestions = lists
            value = value or (lists[-1] if lists and name in schema.get("required", ()) else "")
        field = FormField(
            name=name,
            types=types,
            required=name in schema.get("required", ()),
            description=str(parameter.get("description", "" if name in parameters else "Not a parameter.")),
            default=as_json(parameter["default"]) if "default" in parameter else "",
            choices=tuple(dict.fromkeys([*choices, value] if choices and value else choices)),
            suggestions=tuple(suggestions),
            value=value,
        )
        fields.append(field)
    return fields


def read_arguments(
    schema: Mapping[str, Any], form: Mapping[str, str], before: Mapping[str, Any]
) -> dict[str, Any]:
    """Reads a call's arguments from a filled form, leaving out blank fields.

    An untouched field keeps its value from `before`, even if that is of the wrong type.
    """
    parameters = _parameters(schema)
    arguments = {}
    for key, text in form.items():
        if key.startswith(FIELD_PREFIX) and text:
            name = key.removeprefix(FIELD_PREFIX)
            types = _types(_variants(parameters.get(name, {}), schema))
            untouched = name in before and text == _written(before[name], types)
            arguments[name] = before[name] if untouched else _read(text, types)
    return arguments


def _read(text: str, types: tuple[str, ...]) -> Any:
    """Parses a field as JSON if that gives a type that the tool takes, or else keeps it as text."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    except RecursionError as error:
        raise VakraError("An argument is nested too deeply.", "Go back and simplify it.") from error
    return value if "string" not in types or _JSON_TYPES[type(value)].intersection(types) else text


def _written(value: Any, types: tuple[str, ...]) -> str:
    """The plainest text that reads back as `value`."""
    if isinstance(value, str) and value and value.isprintable() and _read(value, types) == value:
        return value
    return as_json(value)


def _parameters(schema: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        name: found if isinstance(found, dict) else {} for name, found in schema.get("properties", {}).items()
    }


def _variants(parameter: Mapping[str, Any], schema: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The alternatives of a union, with references into `$defs` followed."""
    variants = parameter.get("anyOf") or parameter.get("oneOf") or parameter.get("allOf") or [parameter]
    definitions = schema.get("$defs", {})
    return [definitions.get(variant.get("$ref", "").rpartition("/")[2], variant) for variant in variants]


def _types(variants: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    names: list[str] = []
    for variant in variants:
        declared = variant.get("type", [])
        names += [declared] if isinstance(declared, str) else declared
    return tuple(dict.fromkeys(names))


def _choices(variants: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Every value that the parameter takes, or none if they cannot be listed."""
    choices: list[Any] = []
    for variant in variants:
        if "enum" in variant or "const" in variant:
            choices += variant.get("enum") or [variant.get("const")]
        elif variant.get("type") == "boolean":
            choices += [True, False]
        elif variant.get("type") != "null":
            return []
    return choices
