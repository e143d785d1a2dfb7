"""Reads a SQLite database table by table, for a suite that is to hold only part of it, or more."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from vakra_engine.data.database import connect_read_only, quote
from vakra_engine.forge.direct_sql import DirectSql, Rows
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.sources.tables import InputTable, OpenSource, TableChoice

_TABLES = r"""SELECT name, type, rootpage FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name"""
_KEYS = 'SELECT "from", "table", "to" FROM pragma_foreign_key_list(?) GROUP BY id HAVING count(*) = 1'
_log = logging.getLogger(__name__)


@contextmanager
def open_sqlite(path: Path, choice: TableChoice) -> Iterator[OpenSource]:
    with closing(connect_read_only(path)) as connection, closing(DirectSql(path)) as direct:
        connection.text_factory = lambda raw: raw.decode(errors="replace")

        def query(sql: str) -> Rows | None:
            try:
                return direct.rows(sql)
            except Rejected:
                return None

        yield OpenSource(_tables(connection, path, choice), "sqlite", query)


def _tables(connection: sqlite3.Connection, path: Path, choice: TableChoice) -> Iterator[InputTable]:
    listed = connection.execute(_TABLES).fetchall()
    # A search index keeps copies of other tables' text, in tables that are named after it.
    virtual = tuple(f"{name}_" for name, kind, root in listed if kind == "table" and not root)
    for name, kind, _ in listed:
        place = f"{path}, {kind} {name!r}"
        if f"{name}_" in virtual:
            _log.warning(f"{place} is a virtual table, and was left out.")
        elif not name.startswith(virtual) and choice.has_table(
            name, optional=place if kind == "view" else ""
        ):
            info = connection.execute("SELECT name, type, pk FROM pragma_table_xinfo(?)", (name,)).fetchall()
            yield InputTable(
                name,
                place,
                [column for column, _, _ in info],
                partial(_read, connection, name),
                {column: (other, key or "") for column, other, key in connection.execute(_KEYS, (name,))},
                declared_types={column: declared for column, declared, _ in info},
                primary_key=[column for column, _, at in sorted(info, key=lambda row: row[2]) if at],
            )


def _read(connection: sqlite3.Connection, table: str, columns: Sequence[str]) -> Iterator[Sequence[Any]]:
    return connection.execute(f"SELECT {', '.join(map(quote, columns))} FROM {quote(table)} NOT INDEXED")
