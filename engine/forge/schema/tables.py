"""Profiles a database's columns by their values, since declared types are often absent or wrong."""

import re
import sqlite3
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from vakra_engine.data.database import quote
from vakra_engine.forge.schema.vocabulary import ACRONYMS, COMMON, FILE_WORDS
from vakra_engine.forge.schema.words import plain_words, singular, words_of

SAMPLE_ROWS = 240
_FEWEST_SERIALS = 12
_MOST_CHOICES = 6
_SHADOW_ENDINGS = (
    "config", "content", "data", "docsize", "idx", "node", "parent", "rowid", "segdir", "segments", "stat",
)  # fmt: skip
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")

Storage = Literal["integer", "real", "text", "date", "other"]


class ColumnProfile(Struct, frozen=True):
    name: str
    words: list[str]
    storage: Storage  # `other` is blobs, mixed types or nothing but nulls
    filled: int
    distinct: int
    sample: list[Any]
    is_serial: bool = False  # it numbers the rows, whatever it is called

    @property
    def unique(self) -> bool:
        return self.distinct == self.filled > 0

    @property
    def choices(self) -> str:
        """Lists a column's few codes for a tool's description, as in `, one of: F, M`.

        Questions say "female" where the data says "F", so an agent must be told the codes.
        """
        values = sorted({str(value) for value in self.sample})
        is_short = 1 < len(values) == self.distinct <= _MOST_CHOICES and max(map(len, values)) < 20
        return f", one of: {', '.join(values)}" if is_short else ""


class TableProfile(Struct, frozen=True):
    name: str
    words: list[str]  # the last is singular
    rows: int
    columns: dict[str, ColumnProfile]
    primary_key: tuple[str, ...]
    identity: str  # a column that picks out a row
    sampled: list[Any]  # identities spread evenly through the table

    def column(self, name: str) -> ColumnProfile | None:
        """Looks a column up as SQLite does, in any letter case."""
        return next((c for c in self.columns.values() if c.name.lower() == name.lower()), None)


def read_tables(
    connection: sqlite3.Connection, readable: Mapping[tuple[str, str], str]
) -> dict[str, TableProfile]:
    """Profiles every ordinary table. `readable` gives better names by lower-case table and column."""
    listed = connection.execute(
        "SELECT name, rootpage FROM sqlite_master WHERE type = 'table' "
        r"AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
    ).fetchall()
    # A virtual table has no page of its own, and keeps its data in shadow tables that are named after it.
    shadows = {f"{name}_{ending}" for name, page in listed if not page for ending in _SHADOW_ENDINGS}
    names = sorted(name for name, page in listed if page and name not in shadows)
    known = {form for name in names for word in plain_words(name) for form in (word, singular(word))}
    return {name: _read_table(connection, name, known, readable) for name in names}


def _read_table(
    connection: sqlite3.Connection, name: str, known: set[str], readable: Mapping[tuple[str, str], str]
) -> TableProfile:
    declared = connection.execute("SELECT name, pk FROM pragma_table_info(?)", (name,)).fetchall()
    key = tuple(column for column, position in sorted(declared, key=lambda pair: pair[1]) if position)
    # Given a table's name, this lists a key only if the table is WITHOUT ROWID.
    without_rowid = connection.execute("SELECT 1 FROM pragma_index_info(?)", (name,)).fetchone()
    identity = _identity(connection, name, key if without_rowid else (), [column for column, _ in declared])
    (rows,) = connection.execute(f"SELECT count(*) FROM {quote(name)}").fetchone()
    identities = connection.execute(f"SELECT {quote(identity)} FROM {quote(name)} ORDER BY 1")
    sampled = [value for (value,) in islice(identities, 0, None, rows // SAMPLE_ROWS + 1)]
    said = [word for word in words_of(name, known) if word not in FILE_WORDS and not word.isdigit()]
    *rest, last = said or ["record"]
    own = [*rest, *singular(last).split()]
    columns = {}
    for column, _ in declared:
        words = words_of(column, known) or ["value"]
        if ACRONYMS.isdisjoint(words):
            words = words_of(readable.get((name.lower(), column.lower()), ""), known) or words
        if len(words) > 1 and _abbreviates(words[0], own[-1]):
            words[0] = own[-1]
        columns[column] = _read_column(connection, name, column, words, identity, sampled)
    return TableProfile(name, own, rows, columns, key, identity, sampled)


def _identity(connection: sqlite3.Connection, table: str, key: Sequence[str], columns: Sequence[str]) -> str:
    """Chooses the column that picks out a row: the row id, or else the key's most varied column."""
    if not key:
        taken = {column.lower() for column in columns}
        return next((name for name in ("_rowid_", "rowid") if name not in taken), "oid")
    counts = ", ".join(f"count(DISTINCT {quote(column)})" for column in key)
    distinct = connection.execute(f"SELECT {counts} FROM {quote(table)}").fetchone()
    return str(key[distinct.index(max(distinct))])


def _abbreviates(prefix: str, noun: str) -> bool:
    """Whether a column's prefix is short for the table's noun, as `au` in `au_name` is for `author`."""
    return singular(prefix) == noun or (len(prefix) > 1 and noun.startswith(prefix) and prefix not in COMMON)


def _read_column(
    connection: sqlite3.Connection, table: str, name: str, words: list[str], identity: str, sampled: list[Any]
) -> ColumnProfile:
    column, marks = quote(name), ", ".join("?" * len(sampled))
    filled, distinct, types, span = connection.execute(
        f"SELECT count(*), count(DISTINCT {column}), group_concat(DISTINCT typeof({column})), "
        f"max({column}) - min({column}) FROM {quote(table)} WHERE {column} IS NOT NULL"
    ).fetchone()
    found = set((types or "").split(","))
    if not (found <= {"integer", "real"} or found == {"text"}):
        return ColumnProfile(name, words, "other", filled, distinct, [])
    rows = connection.execute(
        f"SELECT {column} FROM {quote(table)} WHERE {quote(identity)} IN ({marks})", sampled
    )
    sample = [value for (value,) in rows if value not in (None, "")]
    is_serial = found == {"integer"} and filled == distinct >= _FEWEST_SERIALS and span < 1.1 * filled
    return ColumnProfile(name, words, _storage(found, sample), filled, distinct, sample, is_serial)


def _storage(types: set[str], sample: Sequence[Any]) -> Storage:
    if types == {"text"}:
        return "date" if sample and all(map(_ISO_DATE.fullmatch, sample)) else "text"
    return "integer" if types == {"integer"} else "real"
