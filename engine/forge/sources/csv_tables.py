"""Reads CSV files as spreadsheets save them: finds the delimiter, the header and each column's type."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.forge.schema.vocabulary import UNITS
from vakra_engine.forge.schema.words import plain_words
from vakra_engine.forge.sources import cell_values
from vakra_engine.forge.sources.cell_values import DecimalMark

MAX_COLUMNS = 2_000  # SQLite's limit
_DELIMITERS = ",;\t|"
_ROWS_TO_SNIFF = 200
_SHARE_OF_EQUAL_ROWS = 0.75
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt", re.I)
_UNIT = re.compile(r"\([^\d()]+\)|\[\D+\]|[-$€£¥%#]?")
_log = logging.getLogger(__name__)


class Sheet(NamedTuple):
    names: list[str]
    columns: list[Sequence[Any]]

    def rows(self, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        return zip(*(self.columns[self.names.index(name)] for name in names), strict=True)


class SheetRow(NamedTuple):
    line: int
    cells: list[str]
    follows_gap: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        return max(position for position, cell in enumerate(self.cells, start=1) if cell)


def read_sheet(path: Path) -> Sheet:
    text = cell_values.read_any_encoding(path)
    if hint := re.match(r'"?sep=(.)"?\n', text, re.I):
        delimiter, text = hint[1], text[hint.end() - 1 :]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _delimiter_fit(text, candidate))
    return sheet_of(list(_rows(text, delimiter, path)), str(path), delimiter)


def is_delimited(path: Path) -> bool:
    """Whether a text file is a table and not prose: most of its lines have the same number of cells."""
    text = cell_values.read_any_encoding(path)
    share, _, width = max(_delimiter_fit(text, delimiter) for delimiter in _DELIMITERS)
    return width > 1 and share >= _SHARE_OF_EQUAL_ROWS and len(re.findall(r"\S.*", text[:100_000])) > 2


def sheet_of(rows: list[SheetRow], place: str, delimiter: str = ",", unit: str = "line") -> Sheet:
    """Finds the table among rows that are not blank. `place` and `unit` word the messages."""
    if not rows:
        return Sheet([], [])
    header, *body = _without_footer(rows[_header_position(rows) :], f"{place}, {unit}")
    body = [row for row in body if row.cells != header.cells]
    if body and all(cell.lower() in UNITS or _UNIT.fullmatch(cell) for cell in body[0].cells):
        _log.warning(f"{place}, {unit} {body.pop(0).line}: left out as a row of units.")
    width = len(header.cells)
    if long := next((row for row in body if any(row.cells[width:])), None):
        raise VakraError(
            f"{place}, {unit} {long.line}: {len(long.cells)} cells, but the header has {width}.",
            f"Put quotes round any value that contains {delimiter!r}.",
        )
    columns = [[_cell(row.cells, position) for row in body] for position in range(width)]
    kept = [position for position in range(width) if header.cells[position] or any(columns[position])]
    if all(cell_values.possible_marks([header.cells[position]]) for position in kept):
        raise VakraError(
            f"{place}, {unit} {header.line}: the first row holds numbers, not column names.",
            "Add a header row.",
        )
    names = _names([header.cells[position] for position in kept])
    return Sheet(names, _typed([columns[position] for position in kept], names, delimiter, place))


def _delimiter_fit(text: str, delimiter: str) -> tuple[float, bool, int]:
    """How well a delimiter cuts the opening rows into equal numbers of cells."""
    reader = csv.reader(io.StringIO(text[:1_000_000]), delimiter=delimiter, skipinitialspace=True)
    try:
        widths = Counter(len(row) for row in islice(reader, _ROWS_TO_SNIFF) if any(row))
    except csv.Error:
        return 0, False, 0
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    if width < 2:
        return 0.5 * (delimiter == ";"), False, 1
    # Commas also turn up inside numbers, so they lose a tie.
    return count / widths.total(), delimiter != ",", width


def _rows(text: str, delimiter: str, path: Path) -> Iterator[SheetRow]:
    lines = io.StringIO(re.sub(r'" +$', '"', text, flags=re.M))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, follows_gap = 1, False
    try:
        for raw in reader:
            if len(raw) > MAX_COLUMNS and any(raw[MAX_COLUMNS:]):
                raise VakraError(
                    f"{path}, line {line}: more than the limit of {MAX_COLUMNS:,} columns.",
                    "Split the table.",
                )
            cells = [cell.strip() for cell in raw[:MAX_COLUMNS]]
            if any(cells):
                yield SheetRow(line, cells, follows_gap)
            line, follows_gap = reader.line_num + 1, not any(cells)
    except csv.Error as error:
        hint = "Check that the quotes on that row are closed"
        hint += ", or shorten the cell." if "field limit" in str(error) else "."
        raise VakraError(f"{path}, line {line}: {error}.", hint) from error


def _header_position(rows: Sequence[SheetRow]) -> int:
    """Finds the header row. Titles and notes above it fill only the first few columns."""
    opening = rows[:_ROWS_TO_SNIFF]
    usual = median_high(row.extent for row in opening)
    for position, row in enumerate(opening):
        reaches_across = row.extent >= usual and row.filled >= min(usual, 2) - (row.extent == 2)
        if (reaches_across or row.filled > usual / 2 + 1) and not row.cells[0].startswith("# "):
            return position
    return 0


def _without_footer(rows: list[SheetRow], place: str) -> list[SheetRow]:
    end = len(rows)
    for position in range(len(rows) - 1, 1, -1) if rows[0].filled > 1 else ():
        row = rows[position]
        first, *others = filter(None, row.cells)
        is_total = _TOTAL.fullmatch(first) and all(cell_values.possible_marks([cell]) for cell in others)
        if is_total or (not others and (row.follows_gap or len(row.cells) == 1)):
            end = position
        elif others:
            break
    for row in rows[end:]:
        _log.warning(f"{place} {row.line}: left out as a total or a note, and not a row of data.")
    return rows[:end]


def _cell(cells: Sequence[str], position: int) -> str | None:
    cell = cells[position] if position < len(cells) else ""
    return None if cell in ("", "NULL", "null", "\\N") else cell


def _names(header: Sequence[str]) -> list[str]:
    names: dict[str, str] = {}
    for position, cell in enumerate(header, start=1):
        name = " ".join(cell.split()) or f"column {position}"
        while name.lower() in names:
            name = f"{name} {position}"
        names[name.lower()] = name
    return list(names.values())


def _typed(
    columns: list[list[str | None]], names: list[str], delimiter: str, sheet: str
) -> list[Sequence[Any]]:
    options = [cell_values.possible_marks(column) for column in columns]
    settled = {mark for marks in options if len(marks) == 1 for mark in marks}
    typed: list[Sequence[Any]] = []
    for name, column, marks in zip(names, columns, options, strict=True):
        place = f"{sheet}, column {name!r}"
        if "date" in plain_words(name) and (dates := cell_values.serial_dates(column)):
            typed.append(dates)
        elif not marks:
            typed.append(cell_values.iso_dates(column, place) or column)
            if odd_one := cell_values.non_numeric_cell(column):
                _log.warning(f"{place} is read as text, because {odd_one[:40]!r} is not a number.")
        else:
            typed.append(cell_values.numbers(column, _decimal_mark(column, marks, settled, delimiter, place)))
    return typed


def _decimal_mark(
    column: list[str | None], marks: set[DecimalMark], settled: set[DecimalMark], delimiter: str, place: str
) -> DecimalMark:
    """Chooses a column's decimal mark from its own cells, or else from the file's other columns."""
    for evidence in (marks, settled):
        if len(evidence) == 1:
            return min(evidence)
    example = next((cell for cell in column if cell and set(cell) & set(".,")), None)
    if example is None or (delimiter == "," and "," not in example):
        return "."
    mark: DecimalMark = "," if delimiter == ";" else "."
    value = cell_values.numbers([example], mark)[0]
    _log.warning(
        f"{place}: {example} could be read in two ways, and was read as {value}. If that is "
        "wrong, save the numbers without thousands separators and with a decimal point."
    )
    return mark
