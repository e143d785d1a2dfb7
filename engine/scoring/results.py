"""Any tool's result as columns of plain cells, whatever the shape of its reply."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, cast

from vakra_engine._core.builder import column_from_values
from vakra_engine._core.table import Table
from vakra_engine.tool_runtime.protocol import Reply

Cell = int | float | str | bytes | None
_CONTAINERS = (list, tuple, dict)
_SCALARS = (str, int, float)


class Field(NamedTuple):
    name: str
    cells: Sequence[Cell]


def fields_of(value: Any, limit: int | None = None) -> list[Field]:
    """The columns of a table, a number, a list of values or rows, or a JSON object that wraps them."""
    if isinstance(value, Table):
        named = zip(value.names, value.columns, strict=True)
        return [
            Field(name, (cells if limit is None else cells.head(limit)).to_list()) for name, cells in named
        ]
    name = ""
    while isinstance(value, dict) and len(value) == 1:
        ((name, value),) = value.items()
    if isinstance(value, dict):
        return _fields_of_object(value)
    rows = value[:limit] if isinstance(value, list | tuple) else [value]
    if set(map(type, rows)).isdisjoint(_CONTAINERS):
        return [Field(name, rows)]
    names = [key for key, _ in _leaves(rows[0], name)]
    columns = zip_longest(*map(_flat_row, rows))
    return [Field(key or name, cells) for key, cells in zip_longest(names, columns)] or [Field(name, ())]


def table_of(value: Any, *, is_sorted: bool = False) -> Table:
    if isinstance(value, Table):
        return value
    return table_of_fields(fields_of(value), is_sorted=is_sorted)


def table_of_fields(fields: Sequence[Field], *, is_sorted: bool = False) -> Table:
    try:
        columns = tuple([column_from_values(field.cells) for field in fields])
    except (TypeError, OverflowError, UnicodeError):
        columns = tuple([column_from_values(map(_storable, field.cells)) for field in fields])
    return Table(tuple([str(index) for index in range(len(fields))]), columns, is_sorted)


def cells_of(value: Any) -> list[Cell]:
    if value is None or isinstance(value, _SCALARS):
        return [value]
    return [cell for field in fields_of(value) for cell in field.cells]


def passages_of(value: Any) -> list[str]:
    """The texts of a retriever's reply, live or as gold stores it."""
    items = value.get("results") if isinstance(value, dict) else value
    if not isinstance(items, list):
        return []
    texts = (item.get("text") if isinstance(item, dict) else item for item in items)
    return [text for text in texts if isinstance(text, str)]


def count_rows(reply: Reply) -> int:
    """The number of rows in a reply's result."""
    value = reply.value
    return len(value) if isinstance(value, Table) else len(fields_of(value)[0].cells)


def is_missing(cell: Cell) -> bool:
    return cell is None or cell != cell


def _fields_of_object(value: dict[str, Any]) -> list[Field]:
    lists = [each for each in value.values() if isinstance(each, list)]
    is_flat = not any(isinstance(cell, _CONTAINERS) for each in lists for cell in each)
    if len(lists) == len(value) and is_flat and len(set(map(len, lists))) == 1:
        return [Field(name, cells) for name, cells in value.items()]
    return [Field(name, [cell]) for name, cell in _leaves(value, "")] or [Field("", ())]


def _flat_row(row: Any) -> Iterable[Cell]:
    cells = row.values() if isinstance(row, dict) else row
    if isinstance(row, _CONTAINERS) and set(map(type, cells)).isdisjoint(_CONTAINERS):
        return cast(Iterable[Cell], cells)
    return [cell for _, cell in _leaves(row, "")]


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Cell]]:
    pending = [(name, value)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(value.items())
        elif isinstance(value, list | tuple):
            pending += [(name, item) for item in reversed(value)]
        else:
            yield name, value


def _storable(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return cell.encode(errors="backslashreplace").decode()
    if isinstance(cell, int):
        if cell.bit_length() < 64:
            return int(cell)
        return float(cell) if cell.bit_length() < 1024 else math.inf
    return cell
