"""Makes the suite's own SQLite copy of a source's tables."""

import csv
import io
import logging
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from vakra_engine.data.database import connect_read_only, quote
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import open_binary
from vakra_engine.forge.direct_sql import DirectSql
from vakra_engine.forge.settings import Source
from vakra_engine.forge.sources.files import (
    DESCRIPTIONS_FOLDER,
    data_files,
    format_of,
    open_files,
    visible_files,
)
from vakra_engine.forge.sources.personal_data import warn_of_personal_data
from vakra_engine.forge.sources.server import open_server
from vakra_engine.forge.sources.tables import InputTable, OpenSource, TableChoice, plain_value
from vakra_engine.forge.sources.translation import MIDNIGHT, CopyChanges, Translator

_log = logging.getLogger(__name__)


def default_name(source: Source) -> str:
    """The name of the database, the file or the folder. A folder with one database is BIRD's layout."""
    if not isinstance(path := source.database, Path):
        return path.name
    if not path.is_dir():
        return path.resolve().stem
    held = [(each, format_of(each)) for each in visible_files(path) if each.suffix.lower() != ".txt"]
    databases = [each for each, found in held if found in ("sqlite", "duckdb")]
    is_alone = len(databases) == 1 and not any(found == "csv" for _, found in held)
    return databases[0].resolve().stem if is_alone else path.resolve().name


@contextmanager
def import_data(source: Source, target: Path) -> Iterator[Callable[[str], str]]:
    """Writes the chosen tables to `target`, and gives a `Translator` for the source's SQL."""
    choice, changes = TableChoice(source.include, source.exclude), CopyChanges({}, set(), set())
    with ExitStack() as stack:
        whole_file = None
        if isinstance(source.database, Path):
            other_inputs = list(filter(None, (source.questions, source.documents, source.tasks_file)))
            files = data_files(source.database, choice, other_inputs)
            if choice.is_everything and list(files.values()) == ["sqlite"]:
                whole_file, opened = next(iter(files)), OpenSource(())
            else:
                opened = stack.enter_context(open_files(files, choice))
        else:
            opened = stack.enter_context(open_server(source.database, choice))
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(target)) as copy:
                copy.execute("PRAGMA synchronous = OFF")
                if whole_file:
                    with closing(connect_read_only(whole_file)) as original:
                        original.backup(copy)
                    copy.execute("PRAGMA journal_mode = DELETE")
                _write_tables(copy, opened.tables, choice, changes)
                choice.check_all_matched(source.database)
                if not copy.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise VakraError(
                        f"{source.database} gives no table.", "Give data with a header and rows."
                    )
                warn_of_personal_data(copy)
        except sqlite3.Error as error:
            raise VakraError(
                f"Cannot copy {source.database}: {error}.", "Check the source and the free disk space."
            ) from error
        if whole_file:
            yield lambda sql: sql
        else:
            yield Translator(opened, stack.enter_context(closing(DirectSql(target))), choice, changes)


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


def readable_names(source: Source) -> dict[tuple[str, str], str]:
    """Spelled-out column names from BIRD's `database_description` folder, if the source has one."""
    if source.path is None:
        return {}
    folder = (source.path if source.path.is_dir() else source.path.parent) / DESCRIPTIONS_FOLDER
    names: dict[tuple[str, str], str] = {}
    for path in sorted(folder.glob("[!.]*.[cC][sS][vV]")):
        # BIRD's descriptions mix encodings within a file; the two columns used here are plain.
        with io.TextIOWrapper(open_binary(path), "utf-8-sig", errors="replace", newline="") as file:
            try:
                rows = [[cell.strip() for cell in row[:2]] for row in csv.reader(file)]
            except csv.Error as error:
                raise VakraError(f"{path}: {error}.", "Mend the file, or remove it.") from error
        names |= {(path.stem.lower(), row[0].lower()): row[1] for row in rows[1:] if len(row) == 2 and row[1]}
    return names


def _write_tables(
    copy: sqlite3.Connection, tables: Iterable[InputTable], choice: TableChoice, changes: CopyChanges
) -> None:
    written: dict[str, InputTable] = {}
    for table in tables:
        if not table.columns:
            _log.warning(f"{table.place} is empty, and was left out.")
        if not (columns := choice.columns_of(table)):
            continue
        name = table.name
        if first := written.get(name.lower()):
            if not (first.qualifier and table.qualifier and first.qualifier != table.qualifier):
                _log.warning(
                    f"{table.place} was left out, because {first.place} has a table of that name. "
                    "Rename one of them to keep both."
                )
                continue
            name = changes.renamed[table.qualifier.lower(), name.lower()] = f"{table.qualifier}_{name}"
        written[name.lower()] = table
        _write_table(copy, name, table, columns, changes)
    copy.commit()


def _write_table(
    copy: sqlite3.Connection, name: str, table: InputTable, columns: Sequence[str], changes: CopyChanges
) -> None:
    """Rows go through a temporary table, since a column's type depends on all its values."""
    quoted = list(map(quote, columns))
    copy.execute(f"CREATE TEMP TABLE vakra_rows ({', '.join(quoted)})")
    rows = (list(map(plain_value, row)) for row in table.read(columns))
    copy.executemany(f"INSERT INTO vakra_rows VALUES ({', '.join('?' * len(columns))})", rows)
    types = table.declared_types or {column: _settle_type(copy, column, changes) for column in columns}
    definitions = [f"{quote(column)} {types[column] and quote(types[column])}" for column in columns]
    if table.primary_key and set(table.primary_key) <= set(columns):
        definitions.append(f"PRIMARY KEY ({', '.join(map(quote, table.primary_key))})")
    for column, (other, key) in table.references.items():
        if column in columns:
            target = f"{quote(other)} ({quote(key)})" if key else quote(other)
            definitions.append(f"FOREIGN KEY ({quote(column)}) REFERENCES {target}")
    copy.execute(f"CREATE TABLE main.{quote(name)} ({', '.join(definitions)})")
    copy.execute(f"INSERT INTO main.{quote(name)} SELECT * FROM vakra_rows")
    copy.execute("DROP TABLE vakra_rows")


def _settle_type(copy: sqlite3.Connection, name: str, changes: CopyChanges) -> str:
    """Types a column by its values, so that the same data gives the same suite in every format.

    A workbook cannot tell 12 from 12.00, nor a date from its midnight.
    """
    column = quote(name)
    kinds, is_whole, is_dated = copy.execute(
        f"SELECT group_concat(DISTINCT typeof({column})), min({column} = CAST({column} AS INTEGER)), "
        f"min({column} GLOB '????-??-??{MIDNIGHT}') FROM vakra_rows WHERE {column} IS NOT NULL"
    ).fetchone()
    if kinds and set(kinds.split(",")) <= {"integer", "real"}:
        if is_whole and "real" in kinds:
            changes.whole.add(name.lower())
        return "INTEGER" if is_whole else "REAL"
    if is_dated:
        changes.dated.add(name.lower())
        copy.execute(f"UPDATE vakra_rows SET {column} = substr({column}, 1, 10)")
    return "BLOB" if kinds == "blob" else "TEXT"
