"""Turns a tool's response into something small enough to draw: a table where it is one, else text."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from vakra_engine._core.table import Table
from vakra_engine.reports.wording import counted

MAX_ROWS = 50
MAX_COLUMNS = 60
MAX_CELL = 400
MAX_TEXT = 4_000
MAX_PARSED = 8 << 20
ROWS_ON_A_PAGE = 100
MAX_WHOLE_CELL = 50_000
MAX_WHOLE_COLUMNS = 2_000
_FEW_ROWS = 10
# How a response is cut for a model, for the store, and as gold's.
_CUT = re.compile(r"(?: \[cut: these are the first [^\]]+\]| \[[\d,]+ more characters not stored\]|\.\.\.)\Z")


class ShownResult(NamedTuple):
    text: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    caption: str = ""
    handle: str | None = None
    size: int = 0  # the rows of the whole result


class _Window(NamedTuple):
    """The part of a table that is drawn."""

    start: int
    rows: int
    cell: int  # characters
    columns: int = MAX_COLUMNS


def shortened(text: str, limit: int = MAX_TEXT) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def one_line(text: str) -> str:
    """Joins a text's lines with dots, since the values of a list would otherwise run together."""
    return " · ".join(filter(None, map(str.strip, text.splitlines())))


def kept_text(response: str) -> tuple[str, bool]:
    """A stored response without the mark of a cut, and whether it was cut."""
    found = _CUT.search(response, max(0, len(response) - 100))
    return (response[: found.start()], True) if found else (response, False)


def show_result(response: str) -> ShownResult:
    """The start of a response, for a call's box."""
    if table := _parsed(response, _Window(0, MAX_ROWS, MAX_CELL)):
        return table
    caption = f"The first {MAX_TEXT:,} of {len(response):,} characters" if len(response) > MAX_TEXT else ""
    return ShownResult(shortened(response), caption=caption)


def rows_of_text(response: str, start: int) -> ShownResult | None:
    """A page of a response's rows, or None if it is no table."""
    return _parsed(response, _Window(start, ROWS_ON_A_PAGE, MAX_WHOLE_CELL, MAX_WHOLE_COLUMNS))


def rows_of_table(table: Table, start: int) -> ShownResult:
    places = range(len(table))[start : start + ROWS_ON_A_PAGE]
    rows = [[column[place] for column in table.columns] for place in places]
    window = _Window(start, ROWS_ON_A_PAGE, MAX_WHOLE_CELL, MAX_WHOLE_COLUMNS)
    return _grid([name or "value" for name in table.names], rows, len(table), window)


def _parsed(response: str, window: _Window) -> ShownResult | None:
    try:
        value = json.loads(response) if len(response) <= MAX_PARSED else None
        table = _preview(value, window) or _table(value, window)
    except (ValueError, RecursionError):
        return None
    return table if table and table.columns else None


def _preview(value: Any, window: _Window) -> ShownResult | None:
    """Shows a chaining tool's reply, which describes a table column by column, as that table."""
    match value:
        case {"handle": str(handle), "num_records": int(size), "key_details": list(details)}:
            columns = {}
            for detail in details:
                match detail:
                    case {"name": str(name), "first_3_values": list(values)}:
                        columns[name] = values
            rows = list(zip(*columns.values(), strict=False))[window.start :]
            return _grid(list(columns), rows, size, window)._replace(handle=shortened(handle, MAX_CELL))
    return None


def _table(value: Any, window: _Window) -> ShownResult | None:
    if not isinstance(value, dict):
        return _list("value", value, window) if isinstance(value, list) and value else None
    lists = [name for name, item in value.items() if isinstance(item, list)]
    if len(lists) != 1:
        return _grid(list(value), [list(value.values())], 1, window)
    shown = _list(lists[0], value[lists[0]], window)
    # The fields beside a list, such as a page number, go in the caption.
    others = ", ".join(f"{key}: {as_text(item)}" for key, item in value.items() if key != lists[0])
    return shown._replace(caption=f"{shown.caption}; {shortened(others, MAX_CELL)}") if others else shown


def _list(name: str, items: list[Any], window: _Window) -> ShownResult:
    rows, columns = items[window.start : window.start + window.rows], [name]
    if rows and all(isinstance(item, dict) for item in rows):
        columns = list(dict.fromkeys(key for item in rows for key in item))
        rows = [[item.get(key, "") for key in columns[: window.columns]] for item in rows]
    elif rows and all(isinstance(item, list) for item in rows):
        width = max(map(len, rows))
        columns = columns if width == 1 else [str(index + 1) for index in range(width)]
    else:
        rows = [[item] for item in rows]
    return _grid(columns, rows, len(items), window)


def _grid(columns: list[str], rows: Sequence[Sequence[Any]], size: int, window: _Window) -> ShownResult:
    # A few rows have room for long cells, such as passages.
    limit = max(window.cell, MAX_TEXT if len(rows) <= _FEW_ROWS else 0)
    cells = [[shortened(as_text(value), limit) for value in row[: window.columns]] for row in rows]
    caption = counted(size, "row")
    if len(cells) < size:
        caption += f", the first {len(cells)} shown"
    if len(columns) > window.columns:
        caption += f"; the first {window.columns} of {len(columns):,} columns"
    names = [shortened(name, MAX_CELL) for name in columns[: window.columns]]
    return ShownResult(columns=names, rows=cells, caption=caption, size=size)
