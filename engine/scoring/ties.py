"""Finds ties: rows that rank equally with gold's last, and that only its limit left out."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from vakra_engine._core.table import Table
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.gold import GoldReplay, replay_gold
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import Cell, LongList, cells_of, fields_of
from vakra_engine.tool_runtime.toolbox import Toolbox

MAX_TIED_ROWS = 5_000
_MAX_CHARS_READ = 4_000
_MAX_RESULTS_READ = 10
_MAX_CELLS_READ = 200


def tied_cells(reference: Reference, toolbox: Toolbox) -> list[Cell]:
    """The cells of the rows that rank equally with gold's last. This blocks."""
    replay = reference.replay
    if replay.problem or not replay.needed:
        return []
    if replay.is_chain:
        live = replay_gold(toolbox, reference.task, reference.turn) if replay.from_cache else replay
        return [cell for index in replay.needed for cell in _tied_in_chain(reference, live, index)]
    call, domain = replay.calls[-1], reference.task.key.domain
    sql = reference.statements.get(call.name)
    longer = _with_sort_keys(sql) if sql else None
    if longer is None:
        return []
    rows = toolbox.endpoints.rows(domain, call.name, call.arguments, sql=longer[0]) or []
    width, count = len(rows[0]) - longer[1] if rows else 0, reference.expected.row_count
    if not 0 < count < len(rows):
        return []
    return [cell for row in rows[count:] if row[width:] == rows[count - 1][width:] for cell in row[:width]]


def may_name_a_tie(case: Case) -> bool:
    """Whether the answer gives a value that the agent saw and gold lacks. If not, no search is needed."""
    replay, answer = case.reference.replay, case.answer[:_MAX_CHARS_READ].casefold()
    if replay.is_chain and not any(
        call.name == "truncate" or _is_limited(call.arguments) for call in replay.calls
    ):
        return False
    gold = set(case.reference.expected.values.values())
    results = [source for source in case.sources[-_MAX_RESULTS_READ:] if not source.is_retrieval]
    seen = {cell for source in results for field in source.fields for cell in field.cells[:_MAX_CELLS_READ]}
    digits = answer.replace(",", "")
    return any(
        isinstance(cell, float) or str(cell).casefold() in (answer if isinstance(cell, str) else digits)
        for cell in seen - gold
    )


def _is_limited(arguments: dict[str, Any]) -> bool:
    return isinstance(limit := arguments.get("limit"), int) and limit > 0


def _tied_in_chain(reference: Reference, replay: GoldReplay, index: int) -> list[Cell]:
    calls, replies = replay.calls, replay.replies
    lineage = list(reference.lineage(index))
    fetch = next((at for at in lineage if "data_label" in calls[at].arguments), None)
    if fetch is None or not (calls[index].name == "truncate" or _is_limited(calls[index].arguments)):
        return []
    inputs = [replies[at].value for at in lineage if at < fetch]
    table = inputs[0] if inputs else replay.opening and replay.opening.value
    fetched, kept = replies[fetch].value, cells_of(replies[index].value)
    if not isinstance(table, Table) or not kept or not isinstance(fetched, Table | list | LongList):
        return []

    def first_cells(name: str) -> Sequence[Cell]:
        return table.column(name).head(MAX_TIED_ROWS).to_list() if name in table.names else []

    if isinstance(fetched, Table):
        columns = list(map(first_cells, fetched.names))
    else:
        columns = [fields_of(fetched, MAX_TIED_ROWS)[0].cells]
    sort = next((calls[at] for at in lineage if calls[at].name.startswith("sort_data")), None)
    keys = first_cells(sort.arguments.get("key_name", "")) if sort else [None] * len(columns[0])
    if not keys or kept[-1] not in columns[-1]:
        return []
    last = keys[columns[-1].index(kept[-1])]
    return [cell for column in columns for cell, key in zip(column, keys, strict=False) if key == last]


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
