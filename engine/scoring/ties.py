"""Finds ties: rows that rank equally with one of gold's, or that only gold's limit left out."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from vakra_engine._core.table import Table
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.gold import GoldReplay, replay_gold
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import Cell, LongList, fields_of
from vakra_engine.scoring.typed.compare import Ranking
from vakra_engine.tool_runtime.toolbox import Toolbox

MAX_TIED_ROWS = 5_000
_MAX_CHARS_READ = 4_000
_MAX_RESULTS_READ = 10
_MAX_CELLS_READ = 200
_RANKS = re.compile(r"\b(?:limit|order\s+by)\b", re.IGNORECASE)

_KeyedRows = list[tuple[tuple[Cell, ...], Any]]
"""Rows in gold's order, each with the value that it was sorted by."""


def may_be_a_tie(case: Case) -> bool:
    """Whether gold sorts or limits, and the answer has another order or value that the agent saw."""
    reference, answer = case.reference, case.judged_text[:_MAX_CHARS_READ].casefold()
    if reference.replay.is_chain:
        is_ranked = any(
            _limits(call.name, call.arguments) or "sort" in call.name for call in reference.replay.calls
        )
    else:
        is_ranked = any(map(_RANKS.search, reference.statements.values()))
    if not is_ranked or not reference.replay_gives_answer or reference.is_cut:
        return False
    if reference.question.asks_an_order:
        return True
    gold = {cell for field in reference.expected.fields for cell in field.cells}
    results = [source for source in case.sources[-_MAX_RESULTS_READ:] if not source.is_retrieval]
    seen = {cell for source in results for field in source.fields for cell in field.cells[:_MAX_CELLS_READ]}
    is_partly_read = any(len(source.fields[0].cells) > _MAX_CELLS_READ for source in results if source.fields)
    digits = answer.replace(",", "")
    return (
        is_partly_read
        or not answer.isascii()
        or "\\" in answer
        or any(
            isinstance(cell, float) or str(cell).casefold() in (answer if isinstance(cell, str) else digits)
            for cell in seen - gold
        )
    )


def find_ranking(reference: Reference, toolbox: Toolbox) -> Ranking | None:
    """Gold's rows and those that tie with its last, or None if they cannot be worked out. This blocks."""
    expected, replay = reference.expected, reference.replay
    if replay.is_chain:
        live = replay_gold(toolbox, reference.task, reference.turn) if replay.from_cache else replay
        keyed = _rows_of_chain(reference, live)
    else:
        keyed = _rows_of_endpoint(reference, toolbox)
    keys = dict(reversed(keyed))
    if not expected.rows or not keys.keys() >= set(expected.rows):
        return None
    last, gold = keys[expected.rows[-1]], set(expected.rows)
    rows = [*expected.rows, *(row for row, key in keyed if key == last and row not in gold)]
    groups = groupby(rows, keys.__getitem__)
    return Ranking(rows, [rank for rank, (_, members) in enumerate(groups) for _ in members])


def _limits(name: str, arguments: dict[str, Any]) -> bool:
    return name == "truncate" or (isinstance(limit := arguments.get("limit"), int) and limit > 0)


def _rows_of_endpoint(reference: Reference, toolbox: Toolbox) -> _KeyedRows:
    call = reference.replay.calls[-1]
    sql = reference.statements.get(call.name)
    if not sql or (longer := _with_sort_keys(sql)) is None:
        return []
    rows = toolbox.endpoints.rows(reference.task.key.domain, call.name, call.arguments, sql=longer[0]) or []
    width = len(rows[0]) - longer[1] if rows else 0
    return [(tuple(row[:width]), row[width:]) for row in rows]


def _rows_of_chain(reference: Reference, replay: GoldReplay) -> _KeyedRows:
    """The rows that gold's last calls fetched from, before any limit."""
    calls, replies = replay.calls, replay.replies
    depth = reference.expected.row_count + MAX_TIED_ROWS
    columns: list[Sequence[Cell]] = []
    keys: Sequence[Cell] = [None] * depth
    for index in replay.needed:
        lineage = list(reference.lineage(index))
        fetch = next((at for at in lineage if "data_label" in calls[at].arguments), None)
        if fetch is None:
            return []
        inputs = [replies[at].value for at in lineage if at < fetch]
        table, fetched = (
            inputs[0] if inputs else replay.opening and replay.opening.value,
            replies[fetch].value,
        )
        if not isinstance(table, Table) or not isinstance(fetched, Table | list | LongList):
            return []
        if isinstance(fetched, Table):
            columns += [_first_cells(table, name, depth) for name in fetched.names]
        else:
            columns.append(fields_of(fetched, depth)[0].cells)
        if sort := next((calls[at] for at in lineage if calls[at].name.startswith("sort_data")), None):
            keys = _first_cells(table, sort.arguments.get("key_name", ""), depth)
    return list(zip(zip(*columns, strict=False), keys, strict=False))


def _first_cells(table: Table, name: str, count: int) -> list[Cell]:
    return table.column(name).head(count).to_list() if name in table.names else []


@lru_cache(maxsize=1024)
def _with_sort_keys(sql: str) -> tuple[str, int] | None:
    """The statement with more rows and its sort keys as last columns, and how many those are."""
    import sqlglot
    from sqlglot import exp

    try:
        query = sqlglot.parse_one(sql, read="sqlite")
    except sqlglot.errors.SqlglotError:
        return None
    if not isinstance(query, exp.Select) or query.args.get("offset"):
        return None
    named = {each.alias.lower(): each.unalias() for each in query.expressions if each.alias}
    named |= {str(place): each.unalias() for place, each in enumerate(query.expressions, 1)}
    terms = [term.this for term in query.args["order"].expressions] if query.args.get("order") else []
    keys = [named.get(term.sql().lower(), term).copy() for term in terms]
    # A copied placeholder would shift the bindings.
    if any(key.find(exp.Placeholder) for key in keys):
        return None
    limit = query.args.get("limit")
    more = exp.Add(this=exp.paren(limit.expression if limit else "0"), expression=exp.convert(MAX_TIED_ROWS))
    return query.select(*keys).limit(more).sql("sqlite"), len(keys)
