"""The tool lists that sessions offer. Equal lists are one object, so callers can memoise on them."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from vakra_engine._core.signature import Signature
from vakra_engine.data.records import Family
from vakra_engine.tool_runtime.chaining.definitions import (
    FAMILIES,
    GET_DATA,
    GETTER,
    ToolParameter,
    getter_name,
)
from vakra_engine.tool_runtime.chaining.wording import OwnToolWording
from vakra_engine.tool_runtime.protocol import Tool

if TYPE_CHECKING:
    from vakra_engine.data.upstream import Upstream
    from vakra_engine.data.upstream.chaining import ChainingWording


class ToolLists:
    def __init__(self, upstream: "Upstream | None") -> None:
        self._upstream = upstream
        self.tools = lru_cache(maxsize=2048)(self._tools)
        self._fixed = lru_cache(maxsize=None)(self._fixed_tools)
        self._getter = lru_cache(maxsize=16384)(self._getter_tool)

    @cached_property
    def _wording(self) -> "ChainingWording | OwnToolWording":
        return self._upstream.chaining_wording if self._upstream else OwnToolWording()

    @cached_property
    def _getter_schema(self) -> dict[str, Any]:
        return self._wording.described(_input_schema(GETTER))

    def _tools(self, family: Family, getters: tuple[tuple[str, str], ...]) -> tuple[Tool, ...]:
        """`getters` holds the name and the type of each column that has one."""
        return (*(self._getter(column, dtype) for column, dtype in getters), *self._fixed(family))

    def _fixed_tools(self, family: Family) -> tuple[Tool, ...]:
        tools = (self._tool(name, operation.signature) for name, operation in FAMILIES[family].items())
        return (*tools, self._tool("get_data", GET_DATA))

    def _tool(self, name: str, signature: Signature) -> Tool:
        schema = self._wording.described(_input_schema(signature), name)
        return Tool(name, self._wording.description(name), schema, "chaining")

    def _getter_tool(self, column: str, dtype: str) -> Tool:
        description = self._wording.getter_description(column, dtype)
        return Tool(getter_name(column), description, self._getter_schema, "chaining")


def _input_schema(signature: Signature) -> dict[str, Any]:
    """A JSON Schema laid out as pydantic lays it out, since models are shown it as text."""
    listed = signature.parameters
    enums = {each.enum_name: _sorted(each.schema, title=each.enum_name) for each in listed if each.enum_name}
    required = [each.name for each in listed if each.default is UNSET]
    return {
        **({"$defs": enums} if enums else {}),
        **({} if signature.open_ended else {"additionalProperties": False}),
        "properties": {each.name: _property(each) for each in listed},
        **({"required": required} if required else {}),
        "title": signature.title,
        "type": "object",
    }


def _sorted(schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    return dict(sorted((schema | more).items()))


def _property(parameter: ToolParameter) -> dict[str, Any]:
    if parameter.enum_name:
        return {"$ref": f"#/$defs/{parameter.enum_name}"}
    if parameter.name.startswith("data_label"):
        return dict(parameter.schema)
    default = {} if parameter.default is UNSET else {"default": parameter.default}
    return _sorted(parameter.schema, title=parameter.name.replace("_", " ").title(), **default)
