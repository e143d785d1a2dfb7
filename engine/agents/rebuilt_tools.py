"""Tools as upstream's agent sees them, for `official` rules.

Upstream rebuilds each schema as a pydantic model. That changes what the model is shown, converts and
refuses arguments before the tool does, and sends every default.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from vakra_engine.tool_runtime.protocol import Tool

_TYPES: dict[str, type] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
_CONTAINERS: dict[str, dict[str, Any]] = {"array": {"items": {}}, "object": {"additionalProperties": True}}
# A tool without parameters is shown with LangChain's own, less LangChain's long description of `config`.
_LEAKED_PARAMETERS: dict[str, Any] = {
    "args": {"default": None, "items": {}, "type": "array"},
    "config": {"type": "object"},
    "kwargs": {"additionalProperties": True, "default": None, "type": "object"},
}


class ArgumentsRefused(Exception):
    """The rebuilt schema turned the call down. The message is for the model."""


def rebuild(tool: Tool) -> Tool:
    properties = tool.input_schema.get("properties") or {}
    shown = {name: _shown(spec, _is_nullable(tool, name)) for name, spec in properties.items()}
    required = [name for name, spec in properties.items() if "default" not in spec]
    if not properties:
        shown, required = _LEAKED_PARAMETERS, ["config"]
    schema = {"properties": shown, **({"required": required} if required else {}), "type": "object"}
    return Tool(tool.name, tool.description or f"Tool: {tool.name}", schema, tool.kind)


def arguments_recorded(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in _LEAKED_PARAMETERS}


def arguments_sent(tool: Tool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What reaches the original `tool`: converted values and defaults, without unknown keys."""
    from pydantic import ValidationError

    properties = tool.input_schema.get("properties")
    if not properties:
        return {name: value for name, value in arguments.items() if name != "config"}
    sent, problems = {}, []
    for name, spec in properties.items():
        if name not in arguments and "default" not in spec:
            problems.append(f"{name}: Field required")
            continue
        sent[name] = value = arguments.get(name, spec.get("default"))
        json_type = _json_type(spec)
        if json_type is None or name not in arguments or (value is None and _is_nullable(tool, name)):
            continue
        try:
            sent[name] = _converter(json_type).validate_python(value)
        except ValidationError as error:
            problems.append(f"{name}: {error.errors()[0]['msg']}")
    if problems:
        details = "\n".join(problems)
        raise ArgumentsRefused(
            f"Error invoking tool '{tool.name}' with arguments {dict(arguments)}:\n{details}"
        )
    return sent


@cache
def _converter(json_type: str) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(_TYPES[json_type])


def _json_type(spec: Mapping[str, Any]) -> str | None:
    """None for unions and references, which take any value."""
    if "anyOf" in spec:
        return None
    named = "string" if "enum" in spec else spec.get("type")
    return named if isinstance(named, str) and named in _TYPES else None


def _is_nullable(tool: Tool, name: str) -> bool:
    schema = tool.input_schema
    return name not in schema.get("required", ()) or "default" in schema["properties"][name]


def _shown(spec: Mapping[str, Any], nullable: bool) -> dict[str, Any]:
    json_type = _json_type(spec)
    shown: dict[str, Any] = {} if json_type is None else {**_CONTAINERS.get(json_type, {}), "type": json_type}
    if nullable:
        shown = {"anyOf": [shown, {"type": "null"}]}
    if "default" in spec:
        shown["default"] = spec["default"]
    shown["description"] = spec.get("description", "")
    if choices := spec.get("enum"):
        shown["description"] = (
            f"{shown['description']} Allowed values: {', '.join(map(str, choices))}".strip()
        )
    return dict(sorted(shown.items()))
