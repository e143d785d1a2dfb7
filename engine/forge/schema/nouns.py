"""What a person would call a column, and its unit."""

from vakra_engine.forge.schema.records import Kind
from vakra_engine.forge.schema.tables import ColumnProfile, TableProfile
from vakra_engine.forge.schema.vocabulary import KEYS, MEASURED_IN, PEOPLE, PREPOSITIONS, UNITS
from vakra_engine.forge.schema.words import noun_of, plural, singular

_COMPLETIONS = {"phone": "number", "zip": "code", "email": "address", "performance": "rating"}
_TIMED = {"duration", "length", "runtime", "time", "wait"}
_DUE = {"estimated", "expected", "planned", "promised", "requested", "required"}  # not what happened
_SUMS_OF_MONEY = {"earnings", "expenses", "costs", "fees", "proceeds", "sales", "savings", "taxes", "wages"}


def noun_and_unit(column: ColumnProfile, table: TableProfile, kind: Kind) -> tuple[str, str]:
    words, own, unit = column.words, len(table.words), ""
    if kind == "measure":
        words, unit = _split_unit(words)
    # An order's `order_status` is its status, but its `order_number` is not just any number.
    if words[:own] == table.words and len(words) > own and words[own] not in KEYS:
        words = words[own:]
    if len(words) > 3 and words[-3:-1] == ["of", "the"] and words[-1] in table.words:
        words = words[:-3]
    if kind == "measure":
        if words[0] == "number" and words[1:] and any(value % 1 for value in column.sample):
            words = [word for word in words[1:] if word != "of"] or words  # fractions are no count
        return noun_of(_quantity(words, is_whole=column.storage == "integer" and not unit)), unit
    return noun_of(_time(words, kind) if kind in ("date", "year") else _text(words, kind)), unit


def names_a_party(words: list[str]) -> bool:
    """As `customer_name` does in a sheet of sales, and `street_name` does not."""
    return len(words) == 2 and words[1] == "name" and (words[0] in PREPOSITIONS or words[0] in PEOPLE)


def _is_participle(word: str) -> bool:
    return len(word) > 4 and word.endswith("ed") and not word.endswith("eed")


def _split_unit(words: list[str]) -> tuple[list[str], str]:
    *rest, last = words
    if not rest:
        return ([MEASURED_IN[last]], last) if last in MEASURED_IN else (words, "")
    if last == "minimum" and rest[-1] in _TIMED:
        return rest, "minutes"  # `min` has been spelled out as the wrong word
    if last not in UNITS or rest[0] in ("number", "total") or rest == ["in"]:
        return words, ""
    return rest[:-1] if rest[-1] == "in" else rest, UNITS[last]


def _quantity(words: list[str], *, is_whole: bool) -> list[str]:
    first, last = words[0], words[-1]
    if len(words) > 1 and first in ("number", "percentage"):
        return words if words[1] == "of" else [first, "of", *words[1:]]
    if len(words) > 1 and last == "each":
        return ["unit", first]
    if len(words) == 2 and last == "count":
        return ["number", "of", plural(first)]
    if last in _SUMS_OF_MONEY:
        return [*words, "figure"]
    if last == "experience" and first == "years":
        return ["number", "of", "years", "of", "experience"]
    is_plural = last != singular(last) and (len(words) == 1 or is_whole)
    if is_plural or (len(words) == 2 and first != singular(first) and last.endswith(("ed", "sold"))):
        return ["number", "of", *words[first == "total" :]]
    return words[::-1] if len(words) == 2 and _is_participle(last) else words


def _time(words: list[str], kind: Kind) -> list[str]:
    if kind == "date" and words[-1] in ("at", "on"):
        return ["date", words[0]] if len(words) == 2 and words[0].endswith("ed") else [*words[:-1], "date"]
    if words[0].endswith(("ed", "built", "born")) and words[1:] in ([], [kind]) and words[0] not in _DUE:
        return [kind, words[0]]
    return words


def _text(words: list[str], kind: Kind) -> list[str]:
    if kind == "category" and names_a_party(words):
        return words[:1]
    if len(words) == 2 and _is_participle(words[1]):
        return words[::-1]
    return [*words, _COMPLETIONS[words[-1]]] if words[-1] in _COMPLETIONS else words
