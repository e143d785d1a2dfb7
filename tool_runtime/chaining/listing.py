"""The tool lists that sessions offer. Equal lists are one object, so callers can memoise on them."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from vakra_engine.data.records import Family
from vakra_engine.tool_runtime.chaining.definitions import FAMILIES, GET_DATA, GETTER, getter_name
from vakra_engine.tool_runtime.chaining.parameters import Signature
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
        return self._wording.described(GETTER.schema())

    def _tools(self, family: Family, getters: tuple[tuple[str, str], ...]) -> tuple[Tool, ...]:
        """`getters` holds the name and the type of each column that has one."""
        return (*(self._getter(column, dtype) for column, dtype in getters), *self._fixed(family))

    def _fixed_tools(self, family: Family) -> tuple[Tool, ...]:
        signatures = {name: each.signature for name, each in FAMILIES[family].items()} | {
            "get_data": GET_DATA
        }
        return tuple(self._tool(name, signature) for name, signature in signatures.items())

    def _tool(self, name: str, signature: Signature) -> Tool:
        return Tool(
            name,
            self._wording.description(name),
            self._wording.described(signature.schema(), name),
            "chaining",
        )

    def _getter_tool(self, column: str, dtype: str) -> Tool:
        description = self._wording.getter_description(column, dtype)
        return Tool(getter_name(column), description, self._getter_schema, "chaining")
