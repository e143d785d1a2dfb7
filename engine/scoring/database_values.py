"""Looks up the other values of a prose answer in the database: rivals of gold's, or cells of its row."""

import re
import threading
from collections.abc import Iterable, Set
from contextlib import closing
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, cached

from vakra_engine._core.table import Table
from vakra_engine.data.database import connect_read_only, quote
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.scoring.answers.expected import value_of
from vakra_engine.scoring.answers.reading import Known
from vakra_engine.scoring.answers.tokens import Phrase, is_number, without_accents, words_of_names
from vakra_engine.scoring.gold import replay_gold
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import Cell, fields_of
from vakra_engine.tool_runtime.toolbox import Toolbox

MAX_COLUMN_ROWS = 50_000
MAX_GOLD_ROWS = 100
_MAX_NAME_CHARS = 120
_MAX_CACHED_VALUES = 300_000
_MAX_PROBES = 10
_WORD = re.compile(r"[^\W_]+")

_Index = dict[str, list[str]]
"""A column's texts, by the longest word of each."""


class DatabaseValues(NamedTuple):
    known: dict[Phrase, Known]
    row_numbers: list[float]
    schema: frozenset[str]


class _File(NamedTuple):
    """A database, as a key of caches that a change of the file makes miss."""

    path: Path
    modified: int


def database_values(
    reference: Reference, toolbox: Toolbox, answer: str, *, with_rows: bool
) -> DatabaseValues | None:
    """Look up the answer's words. Gives None unless gold's answer comes from SQL. This blocks."""
    if not reference.replay_gives_answer or not (reference.replay.is_chain or reference.statements):
        return None
    try:
        path = toolbox.suite.database(reference.task.key.domain)
    except VakraError:  # the tools are attached, and have a database of their own
        return None
    file, words = _File(path, path.stat().st_mtime_ns), set(_words(answer))
    gold = [cell for field in reference.expected.fields for cell in field.cells[:_MAX_PROBES]]
    row = {cell for field in _gold_rows(reference, toolbox) for cell in field} if with_rows else set()
    known: dict[Phrase, Known] = dict.fromkeys(_named(_index(row), words), "context")
    for table, column in _columns_used(reference, _schema(file)):
        index = _column(file, table, column)
        if _holds(index, gold):
            known |= dict.fromkeys(_named(index, words), "rival")
        elif _holds(index, reference.literals):
            for value in _named(index, words):
                known.setdefault(value, "substitute")
    names = " ".join(chain.from_iterable(_schema(file)))
    return DatabaseValues(
        {value: role for value, role in known.items() if value not in reference.expected.values},
        [cell for cell in row if isinstance(cell, int | float)],
        frozenset(map(str.lower, words_of_names(names))),
    )


def _words(text: str) -> list[str]:
    return _WORD.findall(without_accents(text).casefold())


def _index(cells: Iterable[Cell]) -> _Index:
    index: _Index = {}
    for cell in cells:
        if isinstance(cell, str) and len(cell) <= _MAX_NAME_CHARS:
            index.setdefault(max(_words(cell), key=len, default=""), []).append(cell)
    return index


def _named(index: _Index, words: Set[str]) -> list[Phrase]:
    """The index's values of which the answer has every word."""
    cells = (cell for word in words for cell in index.get(word, ()) if words >= set(_words(cell)))
    return [value for value in map(value_of, cells) if value and not is_number(value)]


def _holds(index: _Index, cells: Iterable[Cell]) -> bool:
    return any(cell in index.get(word, ()) for word, texts in _index(cells).items() for cell in texts)


def _columns_used(reference: Reference, schema: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The columns that gold's statements or calls name."""
    if start := reference.task.start:
        text = " ".join(f"{call.name} {call.arguments}" for call in reference.replay.calls).lower()
        tables = {each.table.lower() for each in start.tables}
    else:
        text = " ".join(reference.statements.values()).lower()
        tables = {table.lower() for table, _ in schema if table.lower() in text}
    return [(table, column) for table, column in schema if table.lower() in tables and column.lower() in text]


@lru_cache(maxsize=128)
def _schema(file: _File) -> list[tuple[str, str]]:
    """Every table's columns. Virtual tables are left out, since their modules may be missing."""
    query = (
        "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c "
        "WHERE m.type = 'table' AND m.rootpage > 0"
    )
    with closing(connect_read_only(file.path)) as connection:
        return connection.execute(query).fetchall()


@cached(
    LRUCache(_MAX_CACHED_VALUES, lambda index: 1 + sum(map(len, index.values()))),
    lock=threading.Lock(),
)
def _column(file: _File, table: str, column: str) -> _Index:
    table, column = quote(table), quote(column)
    query = (
        f"SELECT DISTINCT x FROM (SELECT {column} COLLATE BINARY x FROM {table} LIMIT {MAX_COLUMN_ROWS}) "
        f"WHERE typeof(x) = 'text' AND length(x) <= {_MAX_NAME_CHARS}"
    )
    with closing(connect_read_only(file.path)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        return _index(cell for (cell,) in connection.execute(query))


def _gold_rows(reference: Reference, toolbox: Toolbox) -> Iterable[Iterable[Cell]]:
    """The cells, of every column, of the rows that gold's answer was read from."""
    replay = reference.replay
    if not replay.is_chain:
        call = replay.calls[-1]
        sql = _with_every_column(reference.statements.get(call.name, ""))
        return (
            sql and toolbox.endpoints.rows(reference.task.key.domain, call.name, call.arguments, sql=sql)
        ) or []
    if replay.from_cache:
        replay = replay_gold(toolbox, reference.task, reference.turn)
    inputs = (
        replay.replies[at].value for at in reference.lineage(replay.needed[-1]) if at != replay.needed[-1]
    )
    table = next((each for each in inputs if isinstance(each, Table)), None)
    count = min(MAX_GOLD_ROWS, reference.expected.row_count)
    return [] if table is None else [field.cells for field in fields_of(table, count)]


@lru_cache(maxsize=1024)
def _with_every_column(sql: str) -> str | None:
    import sqlglot
    from sqlglot import exp

    try:
        query = sqlglot.parse_one(sql, read="sqlite")
    except sqlglot.errors.SqlglotError:
        return None
    if not isinstance(query, exp.Select):
        return None
    return (query if query.args.get("limit") else query.limit(MAX_GOLD_ROWS)).select("*").sql("sqlite")
