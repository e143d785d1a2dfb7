"""Any tool's result as columns of plain cells, whatever the shape of its reply."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, cast

from msgspec import Struct

from vakra_engine._core.builder import column_from_values
from vakra_engine._core.responses import rows_within
from vakra_engine._core.table import Column, Table
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS, Reply

Cell = int | float | str | bytes | None
# Results are matched whole, in the core. This much of one is read into Python, to check an answer against.
MAX_ROWS_READ = 100_000
MAX_BYTES_READ = 8 * 2**20
MAX_CHARS_KEPT = 64_000  # of a long reply's text: more than a model or the judge is shown
_SEQUENCES = (list, tuple)
_CONTAINERS = (*_SEQUENCES, dict)
_SCALARS = (str, int, float)


class Field(NamedTuple):
    name: str
    cells: Sequence[Cell]


class LongList(Struct, frozen=True, eq=False):
    """Stands for a list of values or rows that is too long to read whole."""

    table: Table


class BoundedReply(Reply, frozen=True, kw_only=True):
    """A reply as scoring keeps it, which may hold only the start of its text and of its rows."""

    rows: int  # in the whole result
    size: int  # the `weight` of the whole reply

    def weight(self) -> int:
        return self.size


def bounded(reply: Reply) -> Reply:
    """The reply, in a form whose `text` and `value` are safe to read however large it is. This may block."""
    table = reply.columns()
    if table is None or not is_long(table):
        return reply
    return BoundedReply(
        reply.head(MAX_CHARS_KEPT),
        value=LongList(table),
        fault=reply.fault,
        rows=len(table),
        size=reply.weight(),
    )


def is_long(value: Any) -> bool:
    """Whether a result has more rows or text than are read into Python."""
    return isinstance(value, LongList) or (
        isinstance(value, Table) and _rows_read(value, MAX_ROWS_READ) < len(value)
    )


def fields_of(value: Any, limit: int | None = None) -> list[Field]:
    """The columns of a table, a number, a list of values or rows, or a JSON object that wraps them.

    `limit` keeps the first rows, and of a table or `LongList` no more than hold `MAX_BYTES_READ` of text.
    """
    name = ""
    while type(value) is dict and len(value) == 1:
        ((name, value),) = value.items()
    if type(value) in _SCALARS:
        return [Field(name, [value])]
    if isinstance(value, LongList):
        value = value.table
    if isinstance(value, Table):
        count = len(value) if limit is None else _rows_read(value, limit)
        return [
            Field(name, _first_cells(column, count))
            for name, column in zip(value.names, value.columns, strict=True)
        ]
    if isinstance(value, dict):
        return _fields_of_object(value)
    rows = value[:limit] if isinstance(value, _SEQUENCES) else [value]
    if set(map(type, rows)).isdisjoint(_CONTAINERS):
        return [Field(name, rows)]
    names = [key for key, _ in _leaves(rows[0], name)]
    columns = zip_longest(*map(_flat_row, rows))
    return [Field(key or name, cells) for key, cells in zip_longest(names, columns)] or [Field(name, ())]


def table_of(value: Any, *, is_sorted: bool = False) -> Table:
    if isinstance(value, Table):
        return value
    if isinstance(value, LongList):
        return Table(value.table.names, value.table.columns, is_sorted)
    return table_of_fields(fields_of(value), is_sorted=is_sorted)


def table_of_fields(fields: Sequence[Field], *, is_sorted: bool = False) -> Table:
    try:
        columns = tuple([column_from_values(field.cells) for field in fields])
    except (TypeError, OverflowError, UnicodeError):
        columns = tuple([column_from_values(map(_storable, field.cells)) for field in fields])
    return Table(tuple(map(str, range(len(fields)))), columns, is_sorted)


def cells_of(value: Any) -> list[Cell]:
    """A result's cells, column by column. Of a long one, only the first rows."""
    if value is None or isinstance(value, _SCALARS):
        return [value]
    limit = MAX_ROWS_READ if isinstance(value, Table | LongList) else None
    return [cell for field in fields_of(value, limit) for cell in field.cells]


def passages_of(value: Any) -> list[str]:
    """The texts of a retriever's reply, live or as gold stores it."""
    items = value.get("results") if isinstance(value, dict) else value
    if not isinstance(items, list):
        return []
    texts = (item.get("text") if isinstance(item, dict) else item for item in items)
    return [text for text in texts if isinstance(text, str)]


def count_rows(reply: Reply) -> int:
    """The number of rows in a reply's result."""
    if isinstance(reply, BoundedReply):
        return reply.rows
    value = reply.value
    return len(value) if isinstance(value, Table) else len(fields_of(value)[0].cells)


def is_missing(cell: Cell) -> bool:
    return cell is None or cell != cell


def _rows_read(table: Table, limit: int) -> int:
    rows = min(limit, len(table))
    if rows <= PREVIEW_ROWS:
        return rows
    share = MAX_BYTES_READ // len(table.columns)
    return max(PREVIEW_ROWS, min(rows_within(column.head(rows), share) for column in table.columns))


def _first_cells(column: Column, rows: int) -> list[Cell]:
    # Single cells can be read without loading their column.
    return [column[row] for row in range(rows)] if rows <= PREVIEW_ROWS else column.head(rows).to_list()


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
        elif isinstance(value, _SEQUENCES):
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
