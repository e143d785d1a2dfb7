"""Reads tables and joins out of SQLite, within the limits."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from vakra_engine._core.builder import vectors_from_rows
from vakra_engine._core.vector import Vector
from vakra_engine.data.database import connect_read_only, quote
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.start_sql import row_id_name

_STEPS_PER_CHECK = 10_000_000
_BATCH_ROWS = 512
_MODEST_JOIN_ROWS = 250_000
_IDS = {"ids": True}
# `sqlite3` drops the GIL for every cell. Threads that fetch at once spend their time passing it around.
_ONE_FETCH_AT_A_TIME = threading.Lock()


class TableTooLarge(Exception):
    """The message completes the sentence "The starting table ..."."""


@contextmanager
def limited_connection(path: Path, closed: threading.Event) -> Iterator[sqlite3.Connection]:
    """A connection whose queries stop when they have run too long, or when `closed` is set."""
    checks = 0

    def should_stop() -> bool:
        nonlocal checks
        checks += 1
        return closed.is_set() or checks * _STEPS_PER_CHECK > limits.MAX_QUERY_STEPS

    with closing(connect_read_only(path)) as connection:
        connection.set_progress_handler(should_stop, _STEPS_PER_CHECK)
        try:
            yield connection
        except sqlite3.OperationalError as error:
            if checks * _STEPS_PER_CHECK > limits.MAX_QUERY_STEPS:
                raise TableTooLarge(f"takes SQLite more than {limits.MAX_QUERY_STEPS:,} steps") from None
            # `sqlite3` swallows an exception in the handler, and Ctrl-C is the only one that it can raise.
            if str(error) == "interrupted" and not closed.is_set():
                raise KeyboardInterrupt from None
            raise


def result_columns(connection: sqlite3.Connection, query: str) -> list[str]:
    return [column[0] for column in connection.execute(f"{query} LIMIT 0").description]


def usable_row_id(connection: sqlite3.Connection, table: str, columns: list[str]) -> str | None:
    """What to call the table's row id. Views and WITHOUT ROWID tables have none."""
    listed = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
    name = row_id_name(columns)
    if name is None or not connection.execute(listed, (table,)).fetchone():
        return None
    try:
        connection.execute(f"SELECT {name} FROM {quote(table)} LIMIT 0")
    except sqlite3.OperationalError:
        return None
    return name


def storable_rows(width: int) -> int:
    return min(limits.MAX_ROWS, limits.MAX_STORED_CELLS // width)


def has_more_rows(connection: sqlite3.Connection, query: str, most: int) -> bool:
    return connection.execute(f"SELECT 1 FROM ({query}) LIMIT 1 OFFSET {most}", _IDS).fetchone() is not None


def fetch_vectors(connection: sqlite3.Connection, query: str) -> list[Vector]:
    try:
        return _fetch_vectors(connection.execute(query))
    except sqlite3.OperationalError as error:
        if "decode" not in str(error):
            raise
    # The built-in decoder is much faster, so this one is kept for text that is not UTF-8.
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    return _fetch_vectors(connection.execute(query))


def _fetch_vectors(cursor: sqlite3.Cursor) -> list[Vector]:
    def next_batch() -> list[Any]:
        with _ONE_FETCH_AT_A_TIME:
            return cursor.fetchmany(_BATCH_ROWS)

    return vectors_from_rows(len(cursor.description), iter(next_batch, []))


def fetch_row_ids(connection: sqlite3.Connection, query: str, width: int) -> list[bytes]:
    """Each column of a row-id query as comma-separated text, which SQLite builds without the GIL."""
    connection.text_factory = bytes
    lists = ", ".join(f"group_concat(r{number})" for number in range(width))
    modest = min(_MODEST_JOIN_ROWS, limits.MAX_ROWS)
    count, *listed = connection.execute(
        f"SELECT count(*), {lists} FROM ({query} LIMIT {modest + 1})", _IDS
    ).fetchone()
    if count > modest:
        # Counting takes no memory, so a runaway join is refused before it takes any.
        if has_more_rows(connection, query, limits.MAX_ROWS):
            raise TableTooLarge(f"has more than {limits.MAX_ROWS:,} rows")
        listed = connection.execute(f"SELECT {lists} FROM ({query} LIMIT {limits.MAX_ROWS})", _IDS).fetchone()
    return [text or b"" for text in listed]
