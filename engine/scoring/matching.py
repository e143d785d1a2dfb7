"""Step 3 of the corrected rules: is each needed gold result among the prediction's?"""

from collections.abc import Sequence

from vakra_engine._core.matching import match_results, same_result
from vakra_engine._core.table import Table
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import MAX_ROWS_READ, Field, fields_of, passages_of
from vakra_engine.scoring.traced_results import TracedResult
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS

PASSAGES_READ = 10

Matches = dict[int, TracedResult | None]
"""For each needed gold call, the result that matches it."""


def find_matches(reference: Reference, sources: Sequence[TracedResult]) -> Matches:
    replay, needed = reference.replay, reference.needed_tables
    candidates = [each for each in sources if not each.is_retrieval and not _holds_a_guess(each)]
    # A memoised reply is the very one that gold was given, and its table is built already.
    built = {id(replay.replies[at].value): table for at, table in needed.items()}
    tables = [_in_gold_order(built.get(id(each.value)) or each.table, reference) for each in candidates]
    places = match_results(list(needed.values()), tables, together=replay.is_chain)
    found = {at: candidates[place] for at, place in zip(needed, places, strict=True) if place is not None}
    return {
        at: _passage_match(reference, at, sources) if replay.is_retrieval(at) else found.get(at)
        for at in replay.needed
    }


def previewed_gold(reference: Reference, sources: Sequence[TracedResult]) -> list[Field]:
    """The columns of the agent's last table with gold's among others, if it showed only its start."""
    needed = reference.needed_tables.values() if reference.replay.is_chain else ()
    golds = [Table(("",), (each,), table.is_sorted) for table in needed for each in table.columns]
    for source in reversed(sources if golds and len(golds[0]) > PREVIEW_ROWS else ()):
        table = source.value
        if not isinstance(table, Table) or len(table) != len(golds[0]):
            continue
        columns = [
            Table((name,), (table.column(name),)) for name in table.names if name not in source.guessed
        ]
        found = [next((each for each in columns if same_result(gold, each)), None) for gold in golds]
        if all(each is not None for each in found):
            return [field for each in found for field in fields_of(each, MAX_ROWS_READ)]
    return []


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
