"""Turns tool responses into plain answers, for the agents that have no model to word one."""

import json
from collections.abc import Sequence
from typing import Any

REFUSAL = "I can not answer."
NOTHING = "None"


def shown(response: str) -> Any:
    """The value that a response shows. Of a table, that is only its preview's rows."""
    try:
        value = json.loads(response)
    except ValueError:
        return response
    match value:
        case {"handle": str(), "num_records": int(), "key_details": columns}:
            return [list(row) for row in zip(*(column["first_3_values"] for column in columns), strict=True)]
    return value


def state(values: Sequence[Any]) -> str:
    """Spell one value after another, with a line for each row. Blank texts alone are spelled as nothing."""
    text = "\n".join(_rows(value) for value in values)
    return text if text.replace(",", "").strip() else NOTHING


def typed_value(values: Sequence[Any]) -> Any:
    """Put results in the shape of a typed answer: a value, a list, or a list of rows."""
    tables = [_table(value) for value in values]
    if len({len(table) for table in tables}) > 1:
        return [[cell for row in table for cell in row] for table in tables]
    rows = [[cell for part in parts for cell in part] for parts in zip(*tables, strict=True)]
    if any(len(row) != 1 for row in rows):
        return rows
    return rows[0][0] if len(rows) == 1 else [cell for (cell,) in rows]


def _table(value: Any) -> list[list[Any]]:
    while isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    return [_flat(row) for row in (value if isinstance(value, list) else [value])]


def _flat(value: Any) -> list[Any]:
    if isinstance(value, dict | list):
        return [
            cell for item in (value.values() if isinstance(value, dict) else value) for cell in _flat(item)
        ]
    return [value]


def _rows(value: Any) -> str:
    while isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    if isinstance(value, list) and any(isinstance(row, list | dict) for row in value):
        return "\n".join(map(_cells, value))
    return _cells(value)


def _cells(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return ", ".join(map(_cells, value)) or NOTHING
    return str(value)
