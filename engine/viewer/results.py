"""Turns a tool's response into something small enough to draw: a table where it is one, else text."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from vakra_engine.reports.wording import counted

MAX_ROWS = 50
MAX_COLUMNS = 60
MAX_CELL = 400
MAX_TEXT = 4_000
MAX_PARSED = 8 << 20


class ShownResult(NamedTuple):
    text: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    caption: str = ""
    handle: str | None = None
    is_cut: bool = False


def shortened(text: str, limit: int = MAX_TEXT) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def one_line(text: str) -> str:
    """Joins a text's lines with dots, since the values of a list would otherwise run together."""
    return " · ".join(filter(None, map(str.strip, text.splitlines())))


def show_result(response: str) -> ShownResult:
    try:
        value = json.loads(response) if len(response) <= MAX_PARSED else None
        table = _preview(value) or _table(value)
    except (ValueError, RecursionError):
        table = None
    if table and table.columns:
        return table
    is_cut = len(response) > MAX_TEXT
    caption = f"The first {MAX_TEXT:,} of {len(response):,} characters" if is_cut else ""
    return ShownResult(shortened(response), caption=caption, is_cut=is_cut)


def _preview(value: Any) -> ShownResult | None:
    """Shows a chaining tool's reply, which describes a table column by column, as that table."""
    match value:
        case {"handle": str(handle), "num_records": int(size), "key_details": list(details)}:
            columns = {}
            for detail in details:
                match detail:
                    case {"name": str(name), "first_3_values": list(values)}:
                        columns[name] = values
            rows = list(zip(*columns.values(), strict=False))
            return _grid(list(columns), rows, size)._replace(handle=shortened(handle, MAX_CELL))
    return None


def _table(value: Any) -> ShownResult | None:
    if isinstance(value, dict) and value:
        lists = [(name, item) for name, item in value.items() if isinstance(item, list)]
        if len(lists) == len(value) == 1:
            return _list(*lists[0])
        if len(lists) == 1:
            return _list_with_fields(*lists[0], value)
        return _grid(list(value), [list(value.values())], 1)
    return _list("value", value) if isinstance(value, list) and value else None


def _list_with_fields(name: str, items: list[Any], whole: dict[str, Any]) -> ShownResult:
    """Shows a list as a table, with the fields beside it, such as a page number, in the caption."""
    shown = _list(name, items)
    others = ", ".join(f"{key}: {_cell(item)}" for key, item in whole.items() if key != name)
    return shown._replace(caption=f"{shown.caption}; {shortened(others, MAX_CELL)}")


def _list(name: str, items: list[Any]) -> ShownResult:
    first = items[:MAX_ROWS]
    if not first:
        return _grid([name], [], 0)
    if all(isinstance(item, dict) for item in first):
        columns = list(dict.fromkeys(key for item in first for key in item))
        rows = [[item.get(key, "") for key in columns[:MAX_COLUMNS]] for item in first]
        return _grid(columns, rows, len(items))
    if all(isinstance(item, list) for item in first):
        width = max(map(len, first))
        return _grid([name] if width == 1 else [str(index + 1) for index in range(width)], first, len(items))
    return _grid([name], [[item] for item in first], len(items))


def _grid(columns: list[str], rows: Sequence[Sequence[Any]], size: int) -> ShownResult:
    cells = [[_cell(value) for value in row[:MAX_COLUMNS]] for row in rows[:MAX_ROWS]]
    caption = counted(size, "row")
    if len(cells) < size:
        caption += f", the first {len(cells)} shown"
    if len(columns) > MAX_COLUMNS:
        caption += f"; the first {MAX_COLUMNS} of {len(columns):,} columns"
    names = [shortened(name, MAX_CELL) for name in columns[:MAX_COLUMNS]]
    return ShownResult(columns=names, rows=cells, caption=caption, is_cut=len(cells) < size)


def _cell(value: Any) -> str:
    return shortened(as_text(value), MAX_CELL)
