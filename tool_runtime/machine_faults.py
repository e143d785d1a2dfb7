"""Tells the machine's failures from a query's. Shown to an agent as a reply, they would cost it the task."""

import sqlite3
from pathlib import Path

from vakra_engine.data.helpers.errors import VakraError

_CODES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOMEM,
}


def raise_if_machine_fault(error: Exception, database: Path) -> None:
    if getattr(error, "sqlite_errorcode", 0) & 0xFF in _CODES:
        raise VakraError(
            f"Cannot query {database}: {error}.",
            "Check free space, the limit on open files, and that no program is writing to it.",
        ) from error
