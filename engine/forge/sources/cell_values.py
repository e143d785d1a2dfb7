"""Reads text, numbers and dates as spreadsheets write them."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import read_bytes, read_text

DecimalMark = Literal[".", ","]

_MISSING = {"na", "n/a", "nan", "-", "–", "—", "none"}
_INVISIBLE = dict.fromkeys("\xa0\u202f", " ") | dict.fromkeys("\0\x1a\u200b\ufeff", "")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?")
_LONGEST_NUMBER = 60  # characters
_SERIAL_DAY_ZERO = date(1899, 12, 30)
_DECORATION = re.compile(r"^(?:US)?[$€£¥]\s*|\s*(?:[$€£¥%]|EUR|USD|GBP)$")
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:0|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|[1-9]\d{{0,14}})(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]\d\d?)?",
        re.ASCII,
    )
    for mark, groups in {".": ",'’ ", ",": ".'’ "}.items()
}
_DATE = re.compile(r"(\d{1,4})([-./])(\d\d?)\2(\d{1,4})((?:[ T]\d\d:\d\d(?::\d\d)?)?)", re.ASCII)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_WORDED_DATE = re.compile(r"(?:(\d\d?)[- ]([a-z]{3})[a-z]*|([a-z]{3})[a-z]*\.? (\d\d?),?)[- ](\d{4})", re.I)
_log = logging.getLogger(__name__)


def read_any_encoding(path: Path) -> str:
    """Reads a Unicode file, or else one in a legacy encoding, with a warning that names it."""
    try:
        text = read_text(path)
    except VakraError:
        if not (text := _read_legacy(path)):
            raise
    if text.startswith("PK\x03\x04"):
        raise VakraError(
            f"{path} is a ZIP archive or a workbook, not text.",
            "Unpack it, or end its name in .xlsx or .ods.",
        )
    return without_invisible(text)


def without_invisible(text: str) -> str:
    """Replaces no-break spaces with plain ones, and removes characters that show as nothing."""
    for invisible, plain in _INVISIBLE.items():
        text = text.replace(invisible, plain)
    return text


def _read_legacy(path: Path) -> str:
    """Reads a file in the code page that fits it best, as Excel saves CSV. Empty if it is not text."""
    from charset_normalizer import from_bytes

    raw = read_bytes(path)
    if b"\0" in raw or (best := from_bytes(raw).best()) is None:
        return ""
    # Short Western texts fit many Latin code pages equally well, and Windows-1252 is by far the likeliest.
    western = raw.decode("cp1252", errors="replace")
    is_western = "\ufffd" not in western and not re.search(r"[^\x00-\x7f]{3}|[a-z][³¹¿¾][a-z]", western)
    encoding = "cp1252" if is_western else best.encoding
    _log.warning(f"{path} is not UTF-8, and was read as {encoding}. Save it as UTF-8 if that is wrong.")
    return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")


def _undecorated(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell)
    sign = "-" if cell[0] in "-−" or (cell[0], cell[-1]) == ("(", ")") else ""
    return sign + _DECORATION.sub("", cell[1:].removesuffix(")") if sign else cell)


def _present(cells: Iterable[str | None]) -> set[str]:
    filled = set(filter(None, cells))
    return {
        cell for cell in filled if cell.lower() not in _MISSING and not _SPREADSHEET_ERROR.fullmatch(cell)
    }


def possible_marks(cells: Sequence[str | None]) -> set[DecimalMark]:
    """The decimal marks under which every cell is a number. The set is empty for a column of text."""
    present = _present(cells)
    if not present or max(map(len, present)) > _LONGEST_NUMBER:
        return set()
    marks: tuple[DecimalMark, ...] = (".", ",")
    return {mark for mark in marks if all(_NUMBERS[mark].fullmatch(_undecorated(cell)) for cell in present)}


def numbers(cells: Sequence[str | None], mark: DecimalMark) -> list[int | float | None]:
    values: dict[str | None, int | float] = {}
    for cell in _present(cells):
        digits = re.sub(rf"[^-+\deE{mark}]", "", _undecorated(cell)).replace(",", ".")
        values[cell] = int(digits) if re.fullmatch(r"[-+]?\d{1,18}", digits) else float(digits)
    return [values.get(cell) for cell in cells]


def serial_dates(cells: Sequence[str | None]) -> list[str | None] | None:
    """Converts a spreadsheet's day numbers (1950s to 2060s) to ISO dates. None if any cell is not one."""
    present = _present(cells)
    if not present or not all(re.fullmatch(r"[2-5][0-9]{4}", cell) for cell in present):
        return None
    days = {cell: (_SERIAL_DAY_ZERO + timedelta(int(cell))).isoformat() for cell in present}
    return [days.get(cell or "") for cell in cells]


def non_numeric_cell(cells: Sequence[str | None]) -> str | None:
    """The cell that keeps a column of numbers from being read as one, if it is a rare exception."""
    present = sorted(_present(cells))[:1000]
    texts = [cell for cell in present if not possible_marks([cell])]
    return texts[0] if texts and len(texts) <= len(present) / 5 and not texts[0].isdecimal() else None


def iso_dates(cells: Sequence[str | None], place: str) -> list[str | None] | None:
    """Converts the cells to ISO dates. None if any is no date, or if day and month could be swapped."""
    present = _present(cells)
    if not present or not all(_DATE.fullmatch(cell) or _WORDED_DATE.fullmatch(cell) for cell in present):
        return None
    readings = []
    for day_first in (True, False):
        try:
            readings.append({cell: _iso_date(cell, day_first) for cell in present})
        except ValueError:
            continue
    if len(readings) == 2 and readings[0] != readings[1]:
        _log.warning(
            f"{place}: dates such as {min(present)} could have the day or the month first, so they stay "
            "text. Write them as 2024-01-31 to get questions about them."
        )
        return None
    return [readings[0].get(cell or "") for cell in cells] if readings else None


def _iso_date(cell: str, day_first: bool) -> str:
    if worded := _WORDED_DATE.fullmatch(cell):
        month = _MONTHS.index((worded[2] or worded[3]).lower()) + 1
        return date(int(worded[5]), month, int(worded[1] or worded[4])).isoformat()
    first, _, second, third, time = _DATE.findall(cell)[0]
    year, month, day = first, second, third
    if len(first) != 4:
        year, month, day = (third, second, first) if day_first else (third, first, second)
    if len(year) != 4:
        raise ValueError(cell)
    return f"{date(int(year), int(month), int(day)).isoformat()}{time}"
