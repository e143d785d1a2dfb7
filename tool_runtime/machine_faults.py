"""Tells the machine's failures from a query's. Shown to an agent as a reply, they would cost it the task."""

import sqlite3
from pathlib import Path

from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError

_OUT_OF_ROOM = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_NOMEM}
_UNREADABLE = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR}


def raise_if_machine_fault(error: Exception, database: Path) -> None:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _OUT_OF_ROOM:  # only SQLite's temporary files are ever written, as when it sorts
        raise TaskTooLarge(
            f"Cannot query {database}: {error}.", "Free some memory, or some space in TMPDIR."
        ) from error
    if code in _UNREADABLE:
        raise VakraError(
            f"Cannot query {database}: {error}.",
            "Check free space, the limit on open files, and that no program is writing to it.",
        ) from error
