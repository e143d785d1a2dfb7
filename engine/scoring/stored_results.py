"""Compares live results with the answers and responses that gold has stored, which may be huge."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from vakra_engine._core.fingerprint import cells_fingerprint
from vakra_engine._core.matching import same_result
from vakra_engine._core.table import Table
from vakra_engine.data.helpers.cache import cached_value, content_key
from vakra_engine.data.records import LargeValue
from vakra_engine.scoring.results import (
    MAX_CHARS_KEPT,
    Cell,
    Field,
    cells_of,
    fields_of,
    is_long,
    table_of,
    table_of_fields,
)

_NUMERAL = re.compile(r"-?\d{1,18}(?:\.\d{1,30})?")
_FINGERPRINT_VERSION = 1


def agrees(values: Sequence[Any], stored: Any) -> bool:
    """Whether results hold what gold stored: bare rows or columns, with some numbers as text.

    Gold may have dropped repeated rows.
    """
    if isinstance(stored, LargeValue) or any(map(is_long, values)):
        return _holds_same_cells([table_of(value) for value in values], stored)
    live = [field for value in values for field in fields_of(value)]
    return _holds(live, stored) or _holds(_without_repeats(live), stored)


def stored_start(stored: Any) -> Any:
    """A stored value or, if it is too large to load, the start of its text or its first cells."""
    if not isinstance(stored, LargeValue):
        return stored
    if stored.kind == "scalar":
        return stored.head(MAX_CHARS_KEPT)
    return next(filter(None, _cell_batches(stored)), [])


def _holds(live: Sequence[Field], stored: Any) -> bool:
    kept = fields_of(stored)
    if [list(each.cells) for each in live] == [list(each.cells) for each in kept] or _same(live, kept):
        return True
    if isinstance(stored, list) and len(live) == len(stored) > 1:
        by_column = zip(live, stored, strict=True)
        if all(_same([field], [Field("", cells_of(column))]) for field, column in by_column):
            return True
    if 1 not in (len(live), len(live[0].cells), len(kept), len(kept[0].cells)):
        return False
    # One row and one column cannot be told apart once a reply has wrapped them.
    return _same([Field("", [cell for field in live for cell in field.cells])], [Field("", cells_of(stored))])


def _same(live: Sequence[Field], kept: Sequence[Field]) -> bool:
    def table(fields: Sequence[Field], read: Callable[[Cell], Cell] | None) -> Any:
        return table_of_fields([Field("", [*map(read, each.cells)]) for each in fields] if read else fields)

    if len({len(field.cells) for field in live}) > 1:
        return False
    if len(live[0].cells) != len(kept[0].cells):
        return False
    return any(same_result(table(live, read), table(kept, read)) for read in (None, _as_number))


def _as_number(cell: Cell) -> Cell:
    if isinstance(cell, str) and _NUMERAL.fullmatch(cell):
        return float(cell) if "." in cell else int(cell)
    return cell


def _without_repeats(fields: Sequence[Field]) -> list[Field]:
    if len({len(field.cells) for field in fields}) > 1 or not fields[0].cells:
        return [Field(field.name, list(dict.fromkeys(field.cells))) for field in fields]
    rows = dict.fromkeys(zip(*(field.cells for field in fields), strict=True))
    return [Field("", cells) for cells in zip(*rows, strict=True)]


def _holds_same_cells(tables: list[Table], stored: Any) -> bool:
    """Compare by fingerprint, so that neither side is ever a whole list. Layout does not count."""
    columns = tuple(column for table in tables for column in table.columns)
    if isinstance(stored, LargeValue) and stored.kind == "scalar" and sum(map(len, columns)) > 1:
        return False
    if len(set(map(len, tables))) == 1:
        tables = [Table(("",) * len(columns), columns)]
    for read in (None, _as_number):
        kept = _stored_fingerprint(stored, read)
        if any(kept == _total(tables, distinct=distinct) for distinct in (False, True)):
            return True
    return False


def _stored_fingerprint(stored: Any, read: Callable[[Cell], Cell] | None) -> int:
    def compute() -> int:
        batches = ([*map(read, cells)] if read else cells for cells in _cell_batches(stored))
        return _total(table_of_fields([Field("", cells)]) for cells in batches)

    if not isinstance(stored, LargeValue):
        return compute()
    return cached_value(
        "gold", content_key("cells", _FINGERPRINT_VERSION, stored.key, not read), int, compute
    )


def _total(tables: Iterable[Table], *, distinct: bool = False) -> int:
    return sum(cells_fingerprint(table, distinct) for table in tables) % 2**64


def _cell_batches(stored: Any) -> Iterator[list[Cell]]:
    is_large = isinstance(stored, LargeValue)
    for batch in stored.batches() if is_large else [[stored]]:
        cells = [value for _, value in batch] if is_large and stored.kind == "object" else batch
        while not (kinds := set(map(type, cells))).isdisjoint((list, tuple, dict)):
            cells = [member for cell in cells for member in _members(cell)]
        yield [cell for cell in cells if type(cell) is not LargeValue] if LargeValue in kinds else cells
        for cell in cells if LargeValue in kinds else ():
            if type(cell) is LargeValue:
                yield from _cell_batches(cell)


def _members(value: Any) -> Iterable[Any]:
    return (
        value if isinstance(value, list | tuple) else value.values() if isinstance(value, dict) else (value,)
    )
