"""Worse tool descriptions, to show how much an agent leans on them. Calls are unaffected."""

from typing import Any

from msgspec import structs

from vakra_engine.tool_runtime.faults.base import Fault
from vakra_engine.tool_runtime.protocol import Tool

_PREAMBLE = (
    "This operation is one of several that the service offers, and should be chosen with care. "
    "Callers are advised to review the related operations before deciding on it."
)


class Vague(Fault):
    name = "vague"
    order = 80

    @staticmethod
    def describe(tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        return tuple(
            structs.replace(tool, description="Returns data.", input_schema=_undescribed(tool.input_schema))
            for tool in tools
        )


class Wordy(Fault):
    """Pads each description with those of its neighbours, without saying anything untrue."""

    name = "wordy"
    order = 90

    @staticmethod
    def describe(tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        def padded(position: int, tool: Tool) -> Tool:
            others = (*tools[max(position - 2, 0) : position], *tools[position + 1 : position + 3])
            related = " ".join(f'A different operation is described as "{o.description}".' for o in others)
            description = f'{_PREAMBLE} {related} This operation itself is described as "{tool.description}".'
            return structs.replace(tool, description=description)

        return tuple(padded(position, tool) for position, tool in enumerate(tools))


def _undescribed(schema: dict[str, Any]) -> dict[str, Any]:
    properties = {
        name: {key: value for key, value in rules.items() if key != "description"}
        if isinstance(rules, dict)
        else rules
        for name, rules in schema.get("properties", {}).items()
    }
    return {key: value for key, value in schema.items() if key != "description"} | {"properties": properties}
