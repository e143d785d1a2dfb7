"""Reads question and SQL pairs in BIRD's or Spider's format."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.helpers.json_array import iter_spans
from vakra_engine.forge.sources.cell_values import without_invisible

MAX_SQL_CHARACTERS = 20_000
_log = logging.getLogger(__name__)


class Pair(NamedTuple):
    question: str
    sql: str


def read_pairs(path: Path, domain: str) -> list[Pair]:
    """Reads the pairs about `domain`. A file about a single database may call it by another name."""
    by_database: dict[str, list[Pair]] = {}
    for number, (record, span) in enumerate(iter_spans(path), start=1):
        fields = (
            {key.strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
        )
        pair = _pair(fields, f"{path}, line {span.line}: pair {number}")
        by_database.setdefault(str(fields.get("db_id") or domain).strip().lower(), []).append(pair)
    if not by_database:
        raise VakraError(f"{path} holds no pairs.", "Add some, or leave out --questions.")
    if len(by_database) == 1:
        return next(iter(by_database.values()))
    if domain.lower() not in by_database:
        raise VakraError(
            f"{path} is about {len(by_database)} databases, and none has the db_id {domain!r}.",
            f"Pick one with --domain. {suggest(domain, by_database)}",
        )
    own = by_database.pop(domain.lower())
    skipped = sum(map(len, by_database.values()))
    _log.warning(
        f"{path}: pairs about other databases, such as {min(by_database)!r}, were left out: {skipped}."
    )
    return own


def _pair(fields: dict[str, Any], place: str) -> Pair:
    # Spider's text is in `query`; its `sql` is a parse tree.
    texts = {key: value.strip() for key, value in fields.items() if isinstance(value, str)}
    question, sql = texts.get("question"), texts.get("sql") or texts.get("query")
    if not question or not sql:
        raise VakraError(
            f"{place} has no {'SQL' if question else 'question'}.",
            'Write it as {"question": "...", "SQL": "..."}, or with "query" in place of "SQL".',
        )
    if len(sql) > MAX_SQL_CHARACTERS:
        raise VakraError(
            f"{place} has more than {MAX_SQL_CHARACTERS:,} characters of SQL.", "Remove that pair."
        )
    return Pair(without_invisible(question), sql)
