"""A tool's parameters: their JSON Schema, and a fast check that agrees with it."""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET, Struct

_SCHEMA_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
_LONGEST_QUOTE = 2000


class ToolParameter(Struct, frozen=True):
    name: str
    schema: dict[str, Any]  # without its title and default
    default: Any = UNSET
    enum_name: str | None = None  # the schema is listed under `$defs` by this name


class Signature:
    """A tool's parameters. `Operation`, in the core, checks and binds most calls from these attributes."""

    def __init__(self, title: str, *parameters: ToolParameter, open_ended: bool = False) -> None:
        self.title = title
        self.defaults = {each.name: each.default for each in parameters if each.default is not UNSET}
        self.integers = tuple(each.name for each in parameters if each.schema.get("type") == "integer")
        self.choices = {each.name: each.schema.get("enum", ()) for each in parameters}
        self.plain_types = {each.name: _plain_types(each.schema) for each in parameters}
        self._parameters = {parameter.name: parameter for parameter in parameters}
        self._required = [name for name in self._parameters if name not in self.defaults]
        self._open_ended = open_ended

    def schema(self) -> dict[str, Any]:
        """Laid out as pydantic lays it out, since models are shown it as text."""
        listed = self._parameters.values()
        enums = {
            each.enum_name: _sorted(each.schema, title=each.enum_name) for each in listed if each.enum_name
        }
        return {
            **({"$defs": enums} if enums else {}),
            **({} if self._open_ended else {"additionalProperties": False}),
            "properties": {each.name: _property(each) for each in listed},
            **({"required": list(self._required)} if self._required else {}),
            "title": self.title,
            "type": "object",
        }

    def violation(self, arguments: Mapping[str, Any]) -> str | None:
        """Why the arguments do not fit, in the words of the `jsonschema` package."""
        doubtful = [name for name in arguments if type(arguments[name]) not in self.plain_types.get(name, ())]
        unknown = sorted(str(name) for name in doubtful if name not in self._parameters)
        if unknown and not self._open_ended:
            verb = "was" if len(unknown) == 1 else "were"
            names = ", ".join(map(_quoted, unknown))
            return f"Additional properties are not allowed ({names} {verb} unexpected)"
        for name in self._required:
            if name not in arguments:
                return f"{name!r} is a required property"
        for name in sorted(self._parameters.keys() & doubtful, reverse=True):
            if problem := _problem(arguments[name], self._parameters[name].schema):
                return f"{_quoted(arguments[name])} {problem}" if problem.startswith("is ") else problem
        return None


def _sorted(schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    return dict(sorted((schema | more).items()))


def _property(parameter: ToolParameter) -> dict[str, Any]:
    if parameter.enum_name:
        return {"$ref": f"#/$defs/{parameter.enum_name}"}
    if parameter.name.startswith("data_label"):
        return dict(parameter.schema)
    default = {} if parameter.default is UNSET else {"default": parameter.default}
    return _sorted(parameter.schema, title=parameter.name.replace("_", " ").title(), **default)


def _plain_types(schema: dict[str, Any]) -> frozenset[type]:
    """The types whose every value fits the schema."""
    options = schema.get("anyOf", [schema])
    free = (
        each
        for each in options
        if each.keys() == {"type"} or each.get("items") == {} or each.get("additionalProperties") is True
    )
    return frozenset(kind for each in free for kind in _SCHEMA_TYPES[each["type"]])


def _problem(value: Any, schema: dict[str, Any]) -> str | None:
    if "anyOf" in schema:
        fits = any(_problem(value, option) is None for option in schema["anyOf"])
        return None if fits else "is not valid under any of the given schemas"
    whole_float = schema["type"] == "integer" and type(value) is float and value.is_integer()
    if type(value) not in _SCHEMA_TYPES[schema["type"]] and not whole_float:
        return f"is not of type {schema['type']!r}"
    if "enum" in schema and value not in schema["enum"]:
        return f"is not one of {schema['enum']!r}"
    if "const" in schema and value != schema["const"]:
        return f"{schema['const']!r} was expected"
    if "minimum" in schema and value < schema["minimum"]:
        return f"is less than the minimum of {schema['minimum']}"
    return None if _members_fit(value, schema) else "is not valid under any of the given schemas"


def _members_fit(value: Any, schema: dict[str, Any]) -> bool:
    if schema.get("items"):
        return set(map(type, value)) <= _plain_types(schema["items"])
    if isinstance(each := schema.get("additionalProperties"), dict):
        return all(_problem(member, each) is None for member in value.values())
    return True


def _quoted(value: Any) -> str:
    try:
        text = repr(value)
    except (RecursionError, ValueError):
        return f"A very large {type(value).__name__}"
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
