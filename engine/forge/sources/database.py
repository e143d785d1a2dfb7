"""Makes the suite's own copy of a SQLite database or a folder of CSV files."""

import csv
import io
import logging
import shutil
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from vakra_engine.data.database import connect_read_only, quote
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import open_binary
from vakra_engine.forge.sources.csv_tables import SUFFIXES, read_sheet

_DATABASE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_log = logging.getLogger(__name__)


def locate(source: Path) -> Path:
    """Finds the data: `source` itself, or the one database in a folder without CSV files (BIRD's layout)."""
    if not source.exists():
        raise VakraError(f"There is nothing at {source}.", "Give a SQLite file or a folder of CSV files.")
    if not source.is_dir() or _files(source, SUFFIXES):
        return source
    databases = _files(source, _DATABASE_SUFFIXES)
    if len(databases) != 1:
        raise VakraError(
            f"{source} holds no CSV files, and {len(databases) or 'no'} SQLite files.",
            "Name one SQLite file, or save each sheet there as CSV.",
        )
    return databases[0]


def copy_database(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(target)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            if source.is_dir() or source.suffix.lower() in SUFFIXES:
                _import_csv(source, copy)
                return
            with closing(connect_read_only(source)) as original:
                original.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        raise VakraError(
            f"Cannot copy {source}: {error}.", "Check the source and the free disk space."
        ) from error


def copy_with_indexes(source: Path, target: Path, columns: Iterable[tuple[str, str]]) -> None:
    """Makes an indexed scratch copy for the thousands of queries of drafting. `source` stays as it is."""
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA synchronous = OFF")
        try:
            for number, (table, column) in enumerate(sorted(columns)):
                copy.execute(f"CREATE INDEX vakra_forge_{number} ON {quote(table)} ({quote(column)})")
        except sqlite3.Error as error:
            raise VakraError(f"Cannot write {target}: {error}.", "Check the free disk space.") from error


def readable_names(source: Path) -> dict[tuple[str, str], str]:
    """Spelled-out column names from BIRD's `database_description` folder, if the source has one."""
    folder = (source if source.is_dir() else source.parent) / "database_description"
    names: dict[tuple[str, str], str] = {}
    for path in _files(folder, (".csv",)) if folder.is_dir() else []:
        # BIRD's descriptions mix encodings within a file; the two columns used here are plain.
        with io.TextIOWrapper(open_binary(path), "utf-8-sig", errors="replace", newline="") as file:
            try:
                rows = [[cell.strip() for cell in row[:2]] for row in csv.reader(file)]
            except csv.Error as error:
                raise VakraError(f"{path}: {error}.", "Mend the file, or remove it.") from error
        names |= {(path.stem.lower(), row[0].lower()): row[1] for row in rows[1:] if len(row) == 2 and row[1]}
    return names


def _files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    return sorted(path for path in visible if path.suffix.lower() in suffixes and path.is_file())


def _import_csv(source: Path, connection: sqlite3.Connection) -> None:
    for workbook in _files(source, (".xlsx", ".xls", ".ods")) if source.is_dir() else []:
        _log.warning(f"{workbook} was left out. Save each of its sheets as CSV to include it.")
    seen: dict[str, Path] = {}
    for path in _files(source, SUFFIXES) if source.is_dir() else [source]:
        if (other := seen.setdefault(path.stem.lower(), path)) != path:
            raise VakraError(f"{other} and {path} would be the same table.", "Rename one of them.")
        names, columns = read_sheet(path)
        if not names:
            _log.warning(f"{path} is empty, and was left out.")
            continue
        definitions = ", ".join(
            f"{quote(n)} {_declared_type(c)}" for n, c in zip(names, columns, strict=True)
        )
        connection.execute(f"CREATE TABLE {quote(path.stem)} ({definitions})")
        marks = ", ".join("?" * len(names))
        connection.executemany(f"INSERT INTO {quote(path.stem)} VALUES ({marks})", zip(*columns, strict=True))
    connection.commit()


def _declared_type(column: Sequence[Any]) -> str:
    types = set(map(type, column))
    return "REAL" if float in types else "INTEGER" if int in types else "TEXT"
