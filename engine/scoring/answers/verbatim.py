"""The quick way to read an answer that is nothing but the gold values, as the tools spelled them."""

import re
from collections.abc import Iterable
from itertools import chain

from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.results import Cell, is_missing

AND_MORE = ", ..."
_SEPARATOR = re.compile(r"[,;|]?\s[\s,;|]*+|\Z")


def is_verbatim(answer: str, expected: Expected, shown_rows: int | None) -> bool:
    """Column by column or row by row: in full, or as far as the agent was shown and then `...`."""
    answer, limit = answer.strip(), None
    if shown_rows and answer.endswith(AND_MORE):
        answer, limit = answer.removesuffix(AND_MORE), shown_rows
    columns = [field.cells[:limit] for field in expected.fields]
    if _spells(answer, chain.from_iterable(columns)):
        return True
    return expected.aligned and len(columns) > 1 and _spells(answer, chain(*zip(*columns, strict=True)))


def _spells(answer: str, cells: Iterable[Cell]) -> bool:
    position = 0
    for cell in cells:
        text = "None" if is_missing(cell) else str(cell).strip()
        if not text:
            continue
        separator = answer.startswith(text, position) and _SEPARATOR.match(answer, position + len(text))
        if not separator:
            return False
        position = separator.end()
    return position == len(answer) > 0
