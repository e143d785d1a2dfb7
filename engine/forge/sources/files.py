"""Opens a data file, or a folder of them, with the reader that each needs."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from vakra_engine.data.database import SQLITE_HEADER
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import open_binary
from vakra_engine.forge.sources.csv_tables import is_delimited, read_sheet
from vakra_engine.forge.sources.duckdb_files import open_duckdb, parquet_tables
from vakra_engine.forge.sources.sqlite_files import open_sqlite
from vakra_engine.forge.sources.tables import InputTable, OpenSource, TableChoice
from vakra_engine.forge.sources.workbooks import workbook_tables

# Where two files have a table of one name, the format that comes first here gives it.
DataFormat = Literal["csv", "sqlite", "duckdb", "parquet", "workbook", "text"]
DESCRIPTIONS_FOLDER = "database_description"

_FORMATS = "CSV, Excel, OpenDocument, Parquet, SQLite and DuckDB"
_BY_SUFFIX: dict[str, DataFormat] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    ".parquet": "parquet",
    ".duckdb": "duckdb",
}
_NEXT_STEPS = {
    r"zip|gz|tgz|bz2|xz|zst|7z|rar|tar": "Unpack it first.",
    r"sql|dump|bak": "Load it into its database, and give that database's file or URL.",
    r"pdf|docx?|html?|md": "If it is a document, give it with --documents.",
    r"txt": "Its lines do not split into equal numbers of cells. If it is a table, end its name in .csv.",
    r"db|sqlite3?": "It is neither a SQLite nor a DuckDB file. If it is encrypted, give a decrypted copy.",
}
# Hidden files, what programs keep beside a file for themselves, and the team's own tasks.
_NOT_DATA = re.compile(
    r"^(\.|~\$|__\w+__|_SUCCESS$|Thumbs\.db$|desktop\.ini$)|[-.](wal|shm|journal)$|\.tasks\.ya?ml$", re.I
)
_log = logging.getLogger(__name__)


def data_files(source: Path, choice: TableChoice, other_inputs: Collection[Path]) -> dict[Path, DataFormat]:
    """Finds the files that hold tables, and warns of all else in a folder, apart from `other_inputs`."""
    if not source.exists():
        raise VakraError(f"There is nothing at {source}.", "Give a data file, a folder of them, or a URL.")
    if not source.is_dir():
        if found := format_of(source):
            return {source: found}
        raise VakraError(f"{source} is not in a format that the forge reads.", _next_step(source))
    files, known = {}, {path.resolve() for path in other_inputs}
    for path in visible_files(source):
        if path.resolve() in known or path.name == DESCRIPTIONS_FOLDER or not choice.has_file(path.name):
            continue
        if found := format_of(path):
            files[path] = found
        else:
            _log.warning(f"{path} was left out. {_next_step(path)}")
    if not files:
        raise VakraError(f"{source} holds no file of tables.", f"The forge reads {_FORMATS} files.")
    return dict(sorted(files.items(), key=lambda item: get_args(DataFormat).index(item[1])))


def visible_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _NOT_DATA.search(path.name))


def format_of(path: Path) -> DataFormat | None:
    """Tells a database or a Parquet file by its first bytes, and others by their names."""
    if path.is_dir():
        return "parquet" if _parquet_parts(path) else None
    if not path.is_file():
        return None
    with open_binary(path) as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise VakraError(f"{path} is a Git LFS pointer, not the file.", "Run `git lfs pull`.")
    if start.startswith(SQLITE_HEADER):
        return "sqlite"
    if start[8:12] == b"DUCK" and b"\0" in start:
        return "duckdb"
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if path.suffix.lower() in (".txt", ".dat"):
        return "text" if is_delimited(path) else None
    return _BY_SUFFIX.get(path.suffix.lower())


@contextmanager
def open_files(files: dict[Path, DataFormat], choice: TableChoice) -> Iterator[OpenSource]:
    """One database keeps its own dialect. Any other set of files is queried in SQLite's."""
    path, found = next(iter(files.items()))
    if len(files) == 1 and found in _DATABASES:
        with _DATABASES[found](path, choice) as opened:
            yield opened
    else:
        yield OpenSource(table for each in files.items() for table in _tables(*each, choice))


_DATABASES = {"sqlite": open_sqlite, "duckdb": open_duckdb}


def _tables(path: Path, found: DataFormat, choice: TableChoice) -> Iterator[InputTable]:
    if found in _DATABASES:
        with _DATABASES[found](path, choice) as opened:
            yield from opened.tables
    elif found == "parquet":
        yield from parquet_tables(path, _parquet_parts(path) if path.is_dir() else [path], choice)
    elif found == "workbook":
        yield from workbook_tables(path, choice)
    elif choice.has_table(path.stem):
        sheet = read_sheet(path)
        yield InputTable(path.stem, str(path), sheet.names, sheet.rows)


def _parquet_parts(folder: Path) -> list[Path]:
    """The files of a table that is stored in parts, as Spark and pandas write it."""
    parts = sorted(path for path in folder.rglob("[!._]*.parquet") if path.is_file())
    is_part = re.compile(r".*=|part[-_.]|data_\d|[0-9a-f]{32}").match
    is_dataset = folder.suffix == ".parquet" or all(is_part(str(path.relative_to(folder))) for path in parts)
    return parts if is_dataset else []


def _next_step(path: Path) -> str:
    if path.is_dir():
        return "Folders inside the source are not read: move up any file of tables."
    steps = (step for suffixes, step in _NEXT_STEPS.items() if re.fullmatch(suffixes, path.suffix[1:], re.I))
    return next(steps, f"Only {_FORMATS} files are read: export its tables to one of those.")
