"""The values that an agent was shown, and how each stands to gold's."""

import re
from collections.abc import Iterator, Sequence, Set

from vakra_engine._core.table import Table
from vakra_engine.scoring.answers.expected import value_of
from vakra_engine.scoring.answers.reading import Known
from vakra_engine.scoring.answers.tokens import Key, Phrase, is_number
from vakra_engine.scoring.matching import Matches
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import Cell, cells_of, fields_of
from vakra_engine.scoring.traced_results import TracedResult
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS, Reply

_FIRST_WORD = re.compile(r"[^\W_]+")
_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*+"(:)?|[-\w.+]++(?=[,\s\]}])')
_CUT_MARK = " [cut: "  # where the harness shortened a result
_MAX_NAME_CHARS = 200
_RANK: dict[Known, int] = {"other": 0, "context": 1, "rival": 2}


def known_values(
    reference: Reference, sources: Sequence[TracedResult], keys: set[Key]
) -> dict[Phrase, Known]:
    """The texts among the agent's results that an answer with these words could be naming."""
    expected = reference.expected
    results = [source for source in sources if not source.is_retrieval]
    cells = set().union(*[field.cells for source in results for field in source.fields])
    named = {
        cell: value
        for cell in cells
        if isinstance(cell, str) and (value := _if_named(cell, keys)) and value not in expected.values
    }
    if not named:
        return {}
    gold_cells = {cell for cell in expected.values.values() if isinstance(cell, str)}
    gold_names = {field.name for field in expected.fields if not gold_cells.isdisjoint(field.cells)} - {""}
    known: dict[Phrase, Known] = {}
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


def rows_shown(reference: Reference, matches: Matches, steps: Sequence[Step]) -> int | None:
    """How many of gold's rows a matching agent saw, or None if it saw them all."""
    final = [matches[at] for at in reference.replay.final]
    counts = [
        rows_in_response(source.played.reply, steps[source.played.position].response)
        for source in final
        if source and not source.is_retrieval
    ]
    return min((count for count in counts if count is not None), default=None)


def rows_in_response(reply: Reply, response: str) -> int | None:
    """How many of a reply's rows the agent was shown in `response`, or None if it was shown all."""
    if isinstance(reply.value, Table):
        return PREVIEW_ROWS if len(reply.value) > PREVIEW_ROWS else None
    kept, cut, _ = response.rpartition(_CUT_MARK)
    if not cut or reply.head(len(kept)) != kept:
        return None
    cells = sum(not found[1] for found in _JSON_SCALAR.finditer(kept))
    return max(1, cells // len(fields_of(reply.value, PREVIEW_ROWS)))
