"""Step 3 of the corrected rules: is each needed gold result among the prediction's?"""

from collections.abc import Sequence

from vakra_engine._core.matching import match_results, same_result
from vakra_engine._core.table import Table
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import passages_of
from vakra_engine.scoring.traced_results import TracedResult

PASSAGES_READ = 10

Matches = dict[int, TracedResult | None]
"""For each needed gold call, the result that matches it."""


def find_matches(reference: Reference, sources: Sequence[TracedResult]) -> Matches:
    replay, needed = reference.replay, reference.needed_tables
    candidates = [each for each in sources if not each.is_retrieval and not _holds_a_guess(each)]
    tables = [_in_gold_order(each.table, reference) for each in candidates]
    places = match_results(list(needed.values()), tables, together=replay.is_chain)
    found = {at: candidates[place] for at, place in zip(needed, places, strict=True) if place is not None}
    return {
        at: _passage_match(reference, at, sources) if replay.is_retrieval(at) else found.get(at)
        for at in replay.needed
    }


def holds_gold_columns(reference: Reference, sources: Sequence[TracedResult]) -> bool:
    """Whether the agent's tables have every needed result as a column, though beside others."""
    tables = [source.value for source in sources if isinstance(source.value, Table)]
    columns = [Table(("",), (column,)) for table in tables for column in table.columns]
    golds = [Table(("",), (each,)) for table in reference.needed_tables.values() for each in table.columns]
    return bool(golds) and all(any(same_result(gold, column) for column in columns) for gold in golds)


def _holds_a_guess(source: TracedResult) -> bool:
    return isinstance(source.value, Table) and not source.guessed.isdisjoint(source.value.names)


def _in_gold_order(table: Table, reference: Reference) -> Table:
    """The table with its columns in gold's order, since they may be asked for in any."""
    for gold in reference.needed_tables.values():
        if (
            len(table.names) == len(gold.names)
            and table.names != gold.names
            and {*table.names} == {*gold.names}
        ):
            return Table(gold.names, tuple(map(table.column, gold.names)))
    return table


def _passage_match(reference: Reference, index: int, sources: Sequence[TracedResult]) -> TracedResult | None:
    """The search by which every gold passage had been returned."""
    reply = reference.replay.replies[index]
    asked = reference.replay.calls[index].arguments.get("n_results")
    depth = max(PASSAGES_READ, asked) if isinstance(asked, int) else PASSAGES_READ
    wanted = {_plain(text) for text in passages_of(reply.value)}
    if reply.failed:
        return None
    for source in sources:
        if source.is_retrieval:
            wanted -= {_plain(text) for text in passages_of(source.value)[:depth]}
            if not wanted:
                return source
    return None


def _plain(text: str) -> str:
    return " ".join(text.split())
