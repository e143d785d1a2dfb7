"""Fills a schema with generated rows, by one `INSERT ... SELECT` for each table.

Every cell is a function of its row's number `i`. Row 0 holds the first value of each key and no
null, so the first rows of all tables join each other.
"""

import math
import re
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

from bench.rehearsal.schemas import Column, Keys, Schema, quote

_PRIME = 2**31 - 1
_BLOCK_ROWS = 4_096
_WORDS = 2**19
_WORD_BYTES = 8  # with its space; a fixed width lets `substr` cut whole words without a search
_DAYS = 60_000
_SECONDS = 86_400
_URL_CHARACTERS = 75

_WITHOUT_ROWID = {"language_corpus": ("langs_words", "pages_words", "biwords")}
# Estimated mean lengths of the long texts. Other columns get theirs from their names.
_TEXT_LENGTHS = {
    "codebase_comments": {
        "FullComment": 400,
        "Summary": 130,
        "ApiCalls": 300,
        "NameTokenized": 24,
        "Path": 70,
    },
    "donor": {"essay": 1_700, "need_statement": 130, "donation_message": 70, "item_name": 50},
    "european_football_2": {
        **dict.fromkeys(("shoton", "shotoff", "corner"), 3_500),
        **dict.fromkeys(("foulcommit", "cross"), 14_000),
        **dict.fromkeys(("goal", "card", "possession"), 1_200),
    },
    "movie_platform": {"critic": 24, "list_description": 400},
    "music_platform_2": {"content": 400},
    "authors": {"Title": 70, "Keyword": 40, "Affiliation": 50},
    "card_games": {"text": 150, "flavorText": 90, "originalText": 150, "purchaseUrls": 250},
}
_LONG_TEXT = re.compile(r"descr|comment|notes?$|text$|summary|overview|review$|definition|bio", re.IGNORECASE)
_NAME = re.compile(r"name|title|^word$|slug|address|email|id$", re.IGNORECASE)
_DATE = re.compile(r"date|birthday|^dob$", re.IGNORECASE)
_TIME = re.compile(r"^time|timestamp|_at$", re.IGNORECASE)
_FLAG = re.compile(r"^is|^has|_has_|trial|subscriber", re.IGNORECASE)


def write_database(path: Path, schema: Schema, keys: Keys, seed: int) -> None:
    partial = path.with_suffix(".partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)
    with closing(sqlite3.connect(partial, isolation_level=None)) as connection:
        connection.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;
            PRAGMA cache_size = -64000;
            CREATE TEMP TABLE counter (n INTEGER PRIMARY KEY);
            WITH RECURSIVE up(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up LIMIT {_BLOCK_ROWS})
            INSERT INTO counter SELECT n FROM up;
        """)
        for table in schema.tables:
            connection.execute(_create_statement(schema, table))
            connection.execute(_insert_statement(schema, keys, table, seed), _text_pools(seed))
    partial.replace(path)


def _create_statement(schema: Schema, name: str) -> str:
    table = schema.tables[name]
    parts = [f"{quote(column)} {kind.upper()}" for column, kind in table.columns.items()]
    if table.primary_key:
        parts.append(f"PRIMARY KEY ({', '.join(map(quote, table.primary_key))})")
    option = " WITHOUT ROWID" if name in _WITHOUT_ROWID.get(schema.domain, ()) else ""
    return f"CREATE TABLE {quote(name)} ({', '.join(parts)}){option}"


def _insert_statement(schema: Schema, keys: Keys, name: str, seed: int) -> str:
    table = schema.tables[name]
    rng = Random(f"{seed}/{schema.domain}/{name}")
    ordinals = _primary_key_ordinals(
        [Column(name, each) for each in table.primary_key], table.rows, keys, rng
    )
    cells = []
    for column in (Column(name, each) for each in table.columns):
        if column in keys.values:
            count = keys.values[column]
            ordinal = ordinals.get(column) or ("i" if count == table.rows else f"{_hash(rng)} % {count}")
            cells.append(_key_value(schema, keys, column, f"({ordinal})"))
        else:
            cells.append(_plain_value(schema, column, rng))
    # OFFSET stops SQLite from merging the subquery, which would work out `i` again for each cell.
    return f"""
        INSERT INTO {quote(name)} SELECT {", ".join(cells)} FROM (
            SELECT (high.n * {_BLOCK_ROWS} + middle.n) * {_BLOCK_ROWS} + low.n AS i
            FROM counter high CROSS JOIN counter middle CROSS JOIN counter low LIMIT {table.rows} OFFSET 0)"""


def _primary_key_ordinals(columns: list[Column], rows: int, keys: Keys, rng: Random) -> dict[Column, str]:
    """Which of its values each column takes: the digits of a number that rises with `i`.

    That makes the rows unique, and puts them in key order, in which SQLite inserts fastest.
    """
    if len(columns) < 2:
        return dict.fromkeys(columns, "i")
    weight = math.prod(keys.values[column] for column in columns)
    step = min(weight, 2**62) // max(rows, 1)
    number = f"(i * {step} + {_hash(rng)} % {step})"
    ordinals = {}
    for column in columns:
        weight //= keys.values[column]
        ordinals[column] = f"{number} / {weight} % {keys.values[column]}"
    return ordinals


def _key_value(schema: Schema, keys: Keys, column: Column, ordinal: str) -> str:
    """A key's value with that ordinal. All columns of a group spell it alike, and in rising order."""
    group = keys.group(column)
    most = max(keys.values[member] for member in group)
    if any(schema.type_of(member) in ("integer", "real") for member in group):
        return f"{ordinal} + 1"
    if most <= _DAYS and all(_is_date(schema, member) for member in group):
        return _text(f"substr(:days, {ordinal} * 10 + 1, 10)")
    # The large text keys of the real tables are hashes of 32 characters.
    return f"'{'key' if most < 100_000 else 'c61aa81c9b929a66f0c1db6'}' || ({ordinal} + 100000000)"


def _plain_value(schema: Schema, column: Column, rng: Random) -> str:
    kind = schema.type_of(column)
    if kind == "integer":
        value = _integer(column.name, rng)
    elif kind == "real":
        value = f"{_draw(rng, 10_000_000)} / 100.0"
    elif kind == "blob":
        value = f"substr(:words, {_draw(rng, _WORDS)} + 1, 2000)"
    elif "url" in column.name.lower() and column.name not in _TEXT_LENGTHS.get(schema.domain, {}):
        prefix = "https://images.example.org/".ljust(_URL_CHARACTERS - 9, "a")
        return f"'{prefix}' || (i + 100000000)"
    else:
        value = _date_or_text(schema, column, rng)
    return f"CASE WHEN i % 7 != {rng.randrange(1, 7)} THEN {value} END" if rng.random() < 0.15 else value


def _integer(name: str, rng: Random) -> str:
    if "rating_score" in name:
        return "i % 5 + 1"
    if "year" in name.lower():
        return f"{_draw(rng, 30)} + 1990"
    return _draw(rng, 2 if _FLAG.search(name) else rng.choice((10, 100, 1_000, 100_000)))


def _date_or_text(schema: Schema, column: Column, rng: Random) -> str:
    day = f"substr(:days, {_draw(rng, 7_000)} * 10 + 1, 10)"
    if schema.type_of(column) == "datetime" or _TIME.search(column.name):
        return f"{day} || substr(:seconds, {_draw(rng, _SECONDS)} * 9 + 1, 9)"
    if _is_date(schema, column):
        return _text(day)
    length = _TEXT_LENGTHS.get(schema.domain, {}).get(column.name)
    length = length or (120 if _LONG_TEXT.search(column.name) else 24 if _NAME.search(column.name) else 0)
    if not length:  # a category
        word = f"({_draw(rng, rng.choice((2, 5, 20, 300)))} + {rng.randrange(_WORDS // 2)})"
        return _text(f"substr(:words, {word} * {_WORD_BYTES} + 1, {_WORD_BYTES - 1})")
    words = length // _WORD_BYTES
    start = f"{_draw(rng, _WORDS - 2 * words)} * {_WORD_BYTES} + 1"
    return _text(f"substr(:words, {start}, ({_draw(rng, words)} + {(words + 1) // 2}) * {_WORD_BYTES} - 1)")


def _is_date(schema: Schema, column: Column) -> bool:
    return schema.type_of(column) in ("date", "datetime") or bool(_DATE.search(column.name))


def _hash(rng: Random) -> str:
    """A scrambling of `i` that is 0 in row 0."""
    return f"i * {rng.randrange(_PRIME // 4, _PRIME)} % {_PRIME}"


def _draw(rng: Random, count: int) -> str:
    """A number below `count` that looks random."""
    return f"((i + {rng.randrange(1, 1_000)}) * {rng.randrange(_PRIME // 4, _PRIME)} % {_PRIME} % {count})"


def _text(blob: str) -> str:
    return f"CAST({blob} AS TEXT)"


@cache
def _text_pools(seed: int) -> dict[str, bytes]:
    """What texts are cut from. They are bound as blobs, because `substr` of a text counts from its start."""
    rng = np.random.default_rng(seed)
    words = np.full((_WORDS, _WORD_BYTES), ord(" "), np.uint8)
    for place in range(_WORD_BYTES - 1):
        letters = b"aeiou" if place % 2 else b"bdfgklmnprstvz"
        words[:, place] = rng.choice(np.frombuffer(letters, np.uint8), _WORDS)
    words[::97, 3:5] = tuple("é".encode())
    days = np.datetime64("2000-01-01") + np.arange(_DAYS)
    seconds = (f" {at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}" for at in range(_SECONDS))
    return {
        "words": words.tobytes(),
        "days": days.astype("S10").tobytes(),
        "seconds": "".join(seconds).encode(),
    }
