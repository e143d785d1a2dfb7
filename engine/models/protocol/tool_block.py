"""Encodes the `tools` part of a request, with names and schemas rewritten to what the server accepts."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.wire import mapping
from vakra_engine.tool_runtime.protocol import Tool

Schema = dict[str, Any]
_CHOICES = ("anyOf", "oneOf", "allOf")
_DEFINITIONS = ("$defs", "definitions")
_BYTES_PER_TOKEN = 3.5  # schemas and tool results are JSON, which takes more tokens than prose
_MAX_NAME = 64
_REFUSED_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")


class OfferedTool(Struct, frozen=True):
    """One tool as the server sees it."""

    tool: Tool
    alias: str  # the name that is sent
    originals: dict[str, str]  # the real name of each aliased property
    encoded: bytes
    digest: bytes

    def restore_names(self, arguments: dict[str, Any]) -> dict[str, Any]:
        restored: dict[str, Any] = _rename_keys(arguments, self.originals) if self.originals else arguments
        return restored


class ToolBlock(Struct, frozen=True):
    """All the tools of a request, encoded."""

    by_alias: dict[str, OfferedTool]
    size: int
    digest: bytes
    # One piece for each tool, so that different shortlists share those bytes in memory.
    parts: tuple[bytes, ...]


def safe_name(name: str) -> str:
    """Turn a name into one that every provider accepts. A hash keeps the changed names distinct."""
    if 0 < len(name) <= _MAX_NAME and not _REFUSED_IN_NAMES.search(name):
        return name
    suffix = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{_REFUSED_IN_NAMES.sub('_', name)[: _MAX_NAME - 9]}_{suffix}"


@lru_cache(maxsize=256)
def tool_block(tools: tuple[Tool, ...], *, for_ollama: bool) -> ToolBlock:
    offered = [_encode_tool(tool, for_ollama) for tool in tools]
    parts = [each.encoded for each in offered]
    if parts:
        parts[0] = b',"tools":[' + parts[0][1:]
        parts.append(b"]")
    digest = hashlib.sha256(b"".join([each.digest for each in offered])).digest()
    by_alias = {each.alias: each for each in offered}
    return ToolBlock(by_alias, sum(map(len, parts)), digest, tuple(parts))


@lru_cache(maxsize=16_384)
def _encode_tool(tool: Tool, for_ollama: bool) -> OfferedTool:
    schema = {"type": "object", **tool.input_schema}
    schema["properties"] = schema.get("properties") or {}
    originals: dict[str, str] = {}

    def alias_property(name: str) -> str:
        if (alias := safe_name(name)) != name:
            originals[alias] = name
        return alias

    if for_ollama:
        alias, schema = tool.name, _flat_schema(schema)
    else:
        alias, schema = safe_name(tool.name), _rename_properties(schema, alias_property)
    function = {"name": alias, "description": tool.description, "parameters": schema}
    encoded = b"," + wire.encode({"type": "function", "function": function})
    return OfferedTool(tool, alias, originals, encoded, hashlib.sha256(encoded).digest())


def tokens_in(size: int) -> int:
    return round(size / _BYTES_PER_TOKEN)


def estimate_tokens(tools: Sequence[Tool], *texts: str) -> int:
    """Estimate the prompt tokens of a request with these tools and messages."""
    block = tool_block(tuple(tools), for_ollama=False)
    return tokens_in(block.size + sum(len(text.encode(errors="replace")) for text in texts))


def _flat_schema(schema: Schema) -> Schema:
    """Inline each `$ref` and merge each `anyOf`, `oneOf` and `allOf`, since Ollama's templates drop them."""
    definitions = {
        f"#/{group}/{name}": definition
        for group in _DEFINITIONS
        for name, definition in mapping(schema.get(group)).items()
    }
    # Ollama accepts a list of types for a property, but not at the top level.
    return {**_flatten(schema, definitions), "type": "object"}


def _flatten(schema: Any, definitions: dict[str, Any]) -> Schema:
    flat = {key: value for key, value in mapping(schema).items() if key not in _DEFINITIONS}
    if reference := str(flat.pop("$ref", "")):
        # Hide the definition from its own body, so that a recursive one does not expand for ever.
        others = {name: definition for name, definition in definitions.items() if name != reference}
        return _flatten({**mapping(definitions.get(reference)), **flat}, others)
    if "properties" in flat:
        properties = mapping(flat["properties"])
        flat["properties"] = {name: _flatten(value, definitions) for name, value in properties.items()}
    if isinstance(flat.get("items"), dict):
        flat["items"] = _flatten(flat["items"], definitions)
    if "const" in flat:
        flat["enum"] = [flat.pop("const")]
    for keyword in _CHOICES:
        if isinstance(options := flat.pop(keyword, None), list):
            flat = {**_merged([_flatten(option, definitions) for option in options]), **flat}
    return flat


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


def _rename_properties(schema: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(schema, list):
        return [_rename_properties(each, rename) for each in schema]
    if not isinstance(schema, dict):
        return schema
    renamed = dict(schema)
    for key, value in schema.items():
        if key == "properties":
            renamed[key] = {
                rename(name): _rename_properties(each, rename) for name, each in mapping(value).items()
            }
        elif key == "required" and isinstance(value, list):
            renamed[key] = [rename(name) for name in value if isinstance(name, str)]
        elif key in _DEFINITIONS:
            renamed[key] = {name: _rename_properties(each, rename) for name, each in mapping(value).items()}
        elif key in (*_CHOICES, "items"):
            renamed[key] = _rename_properties(value, rename)
    return renamed


def _rename_keys(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _rename_keys(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_rename_keys(item, names) for item in value]
    return value
