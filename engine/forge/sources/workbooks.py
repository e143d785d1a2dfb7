"""Reads the sheets of Excel and OpenDocument workbooks as tables."""

import logging
import re
import zipfile
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
    load_workbook,
)

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.forge.sources.cell_values import without_invisible
from vakra_engine.forge.sources.csv_tables import MAX_COLUMNS, SheetRow, sheet_of
from vakra_engine.forge.sources.tables import InputTable, TableChoice

MAX_UNPACKED_BYTES = 2**30
# What programs call a sheet that nobody has named.
_DEFAULT_NAME = re.compile(r"(sheet|worksheet|tabelle|feuille?|hoja|blad|foglio|planilha|лист) ?\d*", re.I)
_log = logging.getLogger(__name__)

_CellRange = tuple[tuple[int, int], tuple[int, int]]


def workbook_tables(path: Path, choice: TableChoice) -> Iterator[InputTable]:
    can_merge = path.suffix.lower() != ".ods"  # the reader does not give OpenDocument's merged cells
    try:
        check_unpacked_size(path)
        with load_workbook(path) as workbook:
            sheets = [each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            for each in sheets:
                place = f"{path}, sheet {each.name!r}"
                name = path.stem if each is sheets[0] and _DEFAULT_NAME.fullmatch(each.name) else each.name
                hidden = "" if each.visible == SheetVisibleEnum.Visible else f"{place}, which is hidden,"
                if choice.has_table(name.strip(), path.stem, optional=hidden):
                    worksheet = workbook.get_sheet_by_name(each.name, load_merged_cells=can_merge)
                    merged = worksheet.merged_cell_ranges if can_merge else []
                    sheet = sheet_of(_rows(worksheet, merged, place), place, unit="row")
                    for column, cells in zip(*sheet, strict=True):
                        if cells and all(cell is None for cell in cells):
                            _log.warning(
                                f"{place}, column {column!r} is empty. If it holds formulas, open the "
                                "workbook and save it, so that their results are stored."
                            )
                    yield InputTable(name.strip(), place, sheet.names, sheet.rows, qualifier=path.stem)
    except PasswordError:
        raise VakraError(f"{path} is protected by a password.", "Save a copy without one.") from None
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        raise VakraError(
            f"{path} cannot be read as a workbook: {str(error).rstrip('.')}.",
            "Open it in a spreadsheet program, and save it as .xlsx, .ods or CSV.",
        ) from error


def check_unpacked_size(path: Path) -> None:
    """Refuse an office file that is too large to read. Most are ZIP archives, of any size once unpacked."""
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES:
        raise VakraError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20:,} MB.", "Split it."
        )


def _rows(sheet: CalamineSheet, merged: list[_CellRange], place: str) -> list[SheetRow]:
    if sheet.width > MAX_COLUMNS:
        raise VakraError(f"{place} has more than the limit of {MAX_COLUMNS:,} columns.", "Split the table.")
    grid, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    # A cell that is merged down a column belongs to each of its rows.
    for (first, column), (last, _) in merged:
        if first >= top and 0 <= column - left < sheet.width:
            for row in grid[first - top + 1 : last - top + 1]:
                row[column - left] = grid[first - top][column - left]
    timed = {at for row in grid for at, cell in enumerate(row) if isinstance(cell, datetime)}
    rows: list[SheetRow] = []
    for number, row in enumerate(grid, top + 1):
        if any(cells := [_as_text(cell, at in timed) for at, cell in enumerate(row)]):
            rows.append(SheetRow(number, cells, bool(rows) and rows[-1].line < number - 1))
    return rows


def _as_text(cell: Any, has_time: bool) -> str:
    """A cell as a clean CSV file would have it, so that both are typed by the same rules."""
    if isinstance(cell, float):
        text = f"{cell:.15g}"  # a spreadsheet's precision
        # With exactly three decimals, the point could be taken for a separator of thousands.
        return f"{text}0" if re.fullmatch(r"-?\d+\.\d{3}", text) else text
    if isinstance(cell, date):
        return f"{cell:%Y-%m-%d %H:%M:%S}" if has_time else cell.isoformat()
    return str(int(cell)) if isinstance(cell, bool) else without_invisible(str(cell)).strip()
