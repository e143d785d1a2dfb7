"""Finds foreign keys, both declared and suggested by names, and keeps those that the data confirms."""

import sqlite3
from collections.abc import Iterator, Mapping

from msgspec import Struct

from vakra_engine.data.database import quote
from vakra_engine.forge.schema.tables import ColumnProfile, TableProfile
from vakra_engine.forge.schema.vocabulary import KEYS
from vakra_engine.forge.schema.words import singular

# Real databases have a few dangling references.
_SHARE_THAT_MUST_RESOLVE = 0.9
_SUPERIORS = (["manager"], ["supervisor"], ["parent"], ["reports", "to"])


class ForeignKey(Struct, frozen=True):
    child: str
    column: str
    parent: str
    key: str


def find_links(connection: sqlite3.Connection, tables: Mapping[str, TableProfile]) -> list[ForeignKey]:
    links: dict[tuple[str, str], ForeignKey] = {}
    for table in tables.values():
        for link in [*_declared(connection, table, tables), *_suggested(table, tables)]:
            backwards = links.get((link.parent, link.key))
            is_known = (link.child, link.column) in links or (backwards and backwards.parent == link.child)
            if not is_known and _fits_data(connection, link, tables):
                links[link.child, link.column] = link
    # Declared keys and suggested ones must give the same tasks.
    return [links[name, c] for name, table in tables.items() for c in table.columns if (name, c) in links]


def _declared(
    connection: sqlite3.Connection, table: TableProfile, tables: Mapping[str, TableProfile]
) -> Iterator[ForeignKey]:
    single_columns = connection.execute(
        'SELECT "table", "from", "to" FROM pragma_foreign_key_list(?) GROUP BY id HAVING count(*) = 1',
        (table.name,),
    )
    by_lower_name = {name.lower(): other for name, other in tables.items()}
    for parent_name, column_name, key_name in single_columns.fetchall():
        if parent := by_lower_name.get(parent_name.lower()):
            column = table.column(column_name)
            key = parent.column(key_name or next(iter(parent.primary_key), ""))
            if column and key:
                yield ForeignKey(table.name, column.name, parent.name, key.name)


def _suggested(table: TableProfile, tables: Mapping[str, TableProfile]) -> Iterator[ForeignKey]:
    # The longest name goes first, so that `order_line_id` leads to `order_line` and not to `line`.
    parents = sorted(tables.values(), key=lambda parent: -len(parent.words))
    for column in table.columns.values():
        if stem_of(column.words) in _SUPERIORS:
            yield from (ForeignKey(table.name, column.name, table.name, key.name) for key in _keys(table)[:1])
        if stem_of(column.words) not in ([], table.words):
            for suggests in (_names_parent, _shares_key_name):
                yield from (
                    ForeignKey(table.name, column.name, parent.name, key.name)
                    for parent in parents
                    for key in _keys(parent)
                    if parent is not table and suggests(column, key, parent)
                )


def _keys(table: TableProfile) -> list[ColumnProfile]:
    if len(table.primary_key) == 1:
        return [table.columns[table.primary_key[0]]]
    return [column for column in table.columns.values() if column.unique and column.filled == table.rows][:2]


def _names_parent(column: ColumnProfile, key: ColumnProfile, parent: TableProfile) -> bool:
    stem = stem_of(column.words[:-1] if column.words[1:][-1:] == ["name"] else column.words)
    is_key = stem_of(key.words) in ([], parent.words, ["name"], [*parent.words, "name"])
    return stem[-len(parent.words) :] == parent.words and (is_key or column.words == key.words)


def _shares_key_name(column: ColumnProfile, key: ColumnProfile, parent: TableProfile) -> bool:
    """Whether a column has the name of the parent's key, looks like a key, and has repeated values."""
    looks_like_key = column.words[-1] in KEYS or column.words[0] == "id" or not key.name.isascii()
    return column.words == key.words and key is _keys(parent)[0] and looks_like_key and not column.unique


def stem_of(words: list[str]) -> list[str]:
    """A key's words without the word for "key": `customer` for both `customer_id` and `id_customer`."""
    stem = words[:-1] if words[-1] in KEYS else words[1:] if words[0] == "id" else words
    return [*stem[:-1], *singular(stem[-1]).split()] if stem else []


def _fits_data(connection: sqlite3.Connection, link: ForeignKey, tables: Mapping[str, TableProfile]) -> bool:
    column, key = tables[link.child].columns[link.column], tables[link.parent].columns[link.key]
    if not key.unique or not column.filled or "other" in (column.storage, key.storage):
        return False
    (resolved,) = connection.execute(
        f"SELECT count(*) FROM {quote(link.child)} "
        f"WHERE {quote(link.column)} IN (SELECT {quote(link.key)} FROM {quote(link.parent)})"
    ).fetchone()
    return bool(resolved >= _SHARE_THAT_MUST_RESOLVE * column.filled)
