"""Keeps the results of slow queries in the cache folder, keyed by the content of their database."""

import sqlite3
import struct
import zlib
from contextlib import suppress
from typing import BinaryIO

import msgspec

from vakra_engine.data.catalog.records import Endpoint
from vakra_engine.data.helpers.cache import content_key, load_value, read_entry, store_value, write_entry
from vakra_engine.data.helpers.errors import InputChanged
from vakra_engine.tool_runtime.endpoints.connections import Statement
from vakra_engine.tool_runtime.endpoints.spilled_rows import Rows, SpilledRows

_FORMAT = 1
_PREFIX = struct.Struct("<II")  # a checksum of the header and the rows, and the header's length


class QueryResult(msgspec.Struct, frozen=True):
    rows: Rows | None  # None if the query ran past its budget
    characters: int | None = None  # in the reply, if the rows are spilled


class _Header(msgspec.Struct):
    row_starts: list[int]
    byte_starts: list[int]
    characters: int | None


def has_been_slow(endpoint: Endpoint) -> bool:
    """Whether results of this SQL were ever stored. Others are not looked for, which needs a digest."""
    return load_value("endpoints", content_key(_FORMAT, endpoint.sql), bool) is not None


def load_result(endpoint: Endpoint, statement: Statement, max_steps: int) -> QueryResult | None:
    """The stored result, or None if it is absent or damaged."""
    name = _entry_name(endpoint, statement, max_steps)
    stored = read_entry("endpoints", name) if name else None
    if stored is None or len(stored) < _PREFIX.size:
        return None
    checksum, header_size = _PREFIX.unpack_from(stored)
    body = stored[_PREFIX.size :]
    if checksum == zlib.crc32(body):
        with suppress(msgspec.DecodeError):
            header = msgspec.msgpack.decode(body[:header_size], type=_Header | None)
            if header is None:
                return QueryResult(None)
            rows = SpilledRows(body[header_size:], header.row_starts, header.byte_starts)
            return QueryResult(list(rows) if header.characters is None else rows, header.characters)
    return None


def store_result(endpoint: Endpoint, statement: Statement, max_steps: int, result: QueryResult) -> None:
    """Store the result, unless the database has changed since before its query began."""
    rows = SpilledRows.of(result.rows or [])
    header = msgspec.msgpack.encode(
        None if result.rows is None else _Header(rows.row_starts, rows.byte_starts, result.characters)
    )

    def write(file: BinaryIO) -> None:
        checksum = zlib.crc32(rows.content, zlib.crc32(header))
        file.writelines((_PREFIX.pack(checksum, len(header)), header, rows.content))

    name = _entry_name(endpoint, statement, max_steps)
    if name and write_entry("endpoints", name, write) and not has_been_slow(endpoint):
        store_value("endpoints", content_key(_FORMAT, endpoint.sql), True)


def _entry_name(endpoint: Endpoint, statement: Statement, max_steps: int) -> str | None:
    """The name of the query's entry, or None if its database has changed."""
    try:
        digest = None if statement.version.touched() else statement.version.digest()
    except InputChanged:
        return None
    if digest is None:
        return None
    # Versions of SQLite differ in their sums of floats, in the order of unsorted rows, and in their steps.
    conditions = (_FORMAT, digest, sqlite3.sqlite_version, max_steps)
    return f"{content_key(*conditions, statement.sql, repr(statement.values), repr(endpoint.reply))}.rows"
