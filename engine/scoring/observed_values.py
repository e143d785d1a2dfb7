"""The values that an agent was shown, and how each stands to gold's."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from vakra_engine._core.table import Table
from vakra_engine.scoring.answers.expected import Expected, value_of
from vakra_engine.scoring.answers.reading import Known
from vakra_engine.scoring.answers.tokens import Key, Phrase, is_number
from vakra_engine.scoring.matching import Matches, previewed_gold
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import MAX_ROWS_READ, Cell, cells_of, fields_of
from vakra_engine.scoring.traced_results import TracedResult
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS, Reply

_FIRST_WORD = re.compile(r"[^\W_]+")
_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*+"(:)?|[-\w.+]++(?=[,\s\]}])')
_CUT_MARK = " [cut: "  # where the harness shortened a result
_MAX_NAME_CHARS = 200
_RANK: dict[Known, int] = {"other": 0, "substitute": 1, "context": 2, "rival": 3}


class ShownStart(NamedTuple):
    """Gold's values in the order that the agent had them, and how many rows of them it was shown."""

    expected: Expected
    rows: int


def known_values(
    reference: Reference, sources: Sequence[TracedResult], in_database: Mapping[Phrase, Known], keys: set[Key]
) -> dict[Phrase, Known]:
    """The texts of the agent's results and the database that an answer with these words could be naming."""
    expected = reference.expected
    results = [source for source in sources if not source.is_retrieval]
    cells = set().union(*[field.cells for source in results for field in source.fields])
    named = {
        cell: value
        for cell in cells
        if isinstance(cell, str) and (value := _if_named(cell, keys)) and value not in expected.values
    }
    known = dict(in_database)
    if not named:
        return known
    gold_cells = {cell for cell in expected.values.values() if isinstance(cell, str)}
    gold_names = {field.name for field in expected.fields if not gold_cells.isdisjoint(field.cells)} - {""}
    for source in results:
        for cell, role in _places(source, named.keys(), gold_cells, gold_names, reference):
            value = named[cell]
            known[value] = max(role, known.get(value, role), key=_RANK.__getitem__)
    return known


def _if_named(text: str, keys: set[Key]) -> Phrase:
    """The text's value, if the answer has all its words. Most fail on the first, before they are split."""
    first = _FIRST_WORD.search(text) if len(text) <= _MAX_NAME_CHARS else None
    if first is None or (first[0].isalpha() and first[0].isascii() and first[0].lower() not in keys):
        return ()
    value = value_of(text)
    return value if keys.issuperset(value) and not is_number(value) else ()


def _places(
    source: TracedResult, texts: Set[str], gold: set[str], gold_names: set[str], reference: Reference
) -> Iterator[tuple[str, Known]]:
    """Each of `texts` that the result holds, and how it stands to gold there."""
    fields = [field for field in source.fields if not texts.isdisjoint(field.cells)]
    if not fields:
        return
    holding = [field for field in source.fields if not gold.isdisjoint(field.cells)]
    gold_rows = {row for field in holding for row, cell in enumerate(field.cells) if cell in gold}
    inputs: list[Cell] = cells_of(list(source.played.call.arguments.values()))
    is_about_gold = not gold.isdisjoint(inputs)
    same_tool = not reference.replay.is_chain or source.played.call.name.startswith("get_")
    final_tools = {reference.replay.calls[at].name for at in reference.replay.final}
    same_tool = same_tool and bool(gold) and source.played.call.name in final_tools
    for field in fields:
        is_rival = field.name in gold_names or any(field is each for each in holding) or same_tool
        for row, cell in enumerate(field.cells):
            if isinstance(cell, str) and cell in texts:
                is_context = is_about_gold or row in gold_rows
                yield cell, "rival" if is_rival else "context" if is_context else "other"


def shown_start(
    reference: Reference, matches: Matches, sources: Sequence[TracedResult], steps: Sequence[Step]
) -> ShownStart | None:
    """What an agent that reached gold's rows saw of them. None if it saw them all, or did not reach them."""
    expected = reference.expected
    if not matches or None in matches.values():
        fields = previewed_gold(reference, sources)
        return ShownStart(expected.with_fields(fields), PREVIEW_ROWS) if fields else None
    final = [source for at in reference.replay.final if (source := matches[at]) and not source.is_retrieval]
    counts = (rows_in_response(each.played.reply, steps[each.played.position].response) for each in final)
    rows = min((count for count in counts if count is not None), default=None)
    if rows is None:
        return None
    if not reference.replay.is_chain or reference.is_stale:
        return ShownStart(expected, rows)
    final = list(dict.fromkeys(final))
    fields = [field for source in final for field in fields_of(source.value, MAX_ROWS_READ)]
    if len(final) > 1 and fields != list(expected.fields) and expected.aligned:
        # Columns fetched apart, in orders of their own, no longer say which cells belong together.
        return ShownStart(expected, rows)
    return ShownStart(expected.with_fields(fields), rows)


def rows_in_response(reply: Reply, response: str) -> int | None:
    """How many of a reply's rows the agent was shown in `response`, or None if it was shown all."""
    if isinstance(reply.value, Table):
        return PREVIEW_ROWS if len(reply.value) > PREVIEW_ROWS else None
    kept, cut, _ = response.rpartition(_CUT_MARK)
    if not cut or reply.head(len(kept)) != kept:
        return None
    cells = sum(not found[1] for found in _JSON_SCALAR.finditer(kept))
    return max(1, cells // len(fields_of(reply.value, PREVIEW_ROWS)))
