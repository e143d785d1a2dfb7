"""Rewrites of JSON schemas for servers that take only some of the language."""

from collections.abc import Callable
from typing import Any

from vakra_engine.models.protocol.wire import mapping

Schema = dict[str, Any]
_CHOICES = ("anyOf", "oneOf", "allOf")
_DEFINITIONS = ("$defs", "definitions")


def plain_schema(schema: Schema) -> Schema:
    """The schema with references and choices folded in, since Ollama's templates drop them."""
    definitions = {
        f"#/{group}/{name}": definition
        for group in _DEFINITIONS
        for name, definition in mapping(schema.get(group)).items()
    }
    # Ollama takes a list of types for a property, but not for the whole.
    return {**_plain(schema, definitions), "type": "object"}


def _plain(schema: Any, definitions: dict[str, Any]) -> Schema:
    plain = {key: value for key, value in mapping(schema).items() if key not in _DEFINITIONS}
    if reference := str(plain.pop("$ref", "")):
        # A definition is not available inside itself, which ends a recursive one.
        others = {name: definition for name, definition in definitions.items() if name != reference}
        return _plain({**mapping(definitions.get(reference)), **plain}, others)
    if "properties" in plain:
        properties = mapping(plain["properties"])
        plain["properties"] = {name: _plain(value, definitions) for name, value in properties.items()}
    if isinstance(plain.get("items"), dict):
        plain["items"] = _plain(plain["items"], definitions)
    if "const" in plain:
        plain["enum"] = [plain.pop("const")]
    for keyword in _CHOICES:
        if isinstance(options := plain.pop(keyword, None), list):
            plain = {**_merged([_plain(option, definitions) for option in options]), **plain}
    return plain


def _merged(options: list[Schema]) -> Schema:
    options = [option for option in options if option.get("type") != "null"]
    if len(options) == 1:
        return options[0]
    merged: Schema = {}
    types: list[str] = []
    for option in options:
        kind = option.get("type", [])
        types += [each for each in (kind if isinstance(kind, list) else [kind]) if each not in types]
        if "items" in option:
            merged.setdefault("items", option["items"])
        if "properties" in option:
            merged["properties"] = {**option["properties"], **merged.get("properties", {})}
    if types:
        merged["type"] = types[0] if len(types) == 1 else types
    if options and all(isinstance(option.get("enum"), list) for option in options):
        merged["enum"] = [value for option in options for value in option["enum"]]
    return merged


def rename_properties(schema: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(schema, list):
        return [rename_properties(each, rename) for each in schema]
    if not isinstance(schema, dict):
        return schema
    renamed = dict(schema)
    for key, value in schema.items():
        if key == "properties":
            renamed[key] = {
                rename(name): rename_properties(each, rename) for name, each in mapping(value).items()
            }
        elif key == "required" and isinstance(value, list):
            renamed[key] = [rename(name) for name in value if isinstance(name, str)]
        elif key in _DEFINITIONS:
            renamed[key] = {name: rename_properties(each, rename) for name, each in mapping(value).items()}
        elif key in (*_CHOICES, "items"):
            renamed[key] = rename_properties(value, rename)
    return renamed


def rename_keys(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): rename_keys(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [rename_keys(item, names) for item in value]
    return value
