"""Why an answer that has every gold value may still be wrong: it denies, hedges, cuts or misorders them."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

from vakra_engine.scoring.answers.reading import Mention, Reading
from vakra_engine.scoring.answers.refusals import gives_up
from vakra_engine.scoring.answers.tokens import Key, Phrase, is_number
from vakra_engine.scoring.answers.vocabulary import (
    ABSENCES,
    BOUNDS,
    FRAMING_WORDS,
    NEGATIONS,
    PREVIEW_WORDS,
    QUALIFIERS,
    RETRACTIONS,
    polarity,
)

_BETWEEN_RIVALS = QUALIFIERS | {"or", "it", "is", "be", "even", "else", "also", "the", "about"}
_REJECTIONS = re.compile(r"\b(?:not|neither|nor|except|excluding|unlike|(?:rather|other) than|instead of)$")
_COMPARING = frozenset(
    ["than", "behind", "after", "before", "since", "until", "outside", "minus", "negative"]
)
# A `>` may also close a tag, end an arrow or start a quotation.
_SIGN_BEFORE = re.compile(r"(?:[≤≥≠]|<=?|!=|[ (]>=?|\n>(?! ))[ $*]{0,3}\Z")
_SIGNS_AFTER = ("‰", "²", "³", "^", "~~", "+", "?")
_MAX_WORDS_BETWEEN = 5


class Objection(NamedTuple):
    outcome: Literal["fail", "undecided"]
    detail: str


def unsure(detail: str) -> Objection:
    return Objection("undecided", detail)


def objections(reading: Reading) -> Iterator[Objection]:
    for find in (_rejection, _hedge, _wording, _yes_or_no, _choice, _times, _wholeness, _order, _pairing):
        yield from find(reading)


def _rejection(reading: Reading) -> Iterator[Objection]:
    for mention in reading.gold:
        if _is_marked(reading, mention):
            yield unsure("The answer gives gold's value as a bound or a question, or strikes it out.")
        before = mention.start - 1
        before -= reading.key_at(before) in ("the", "be", "a")
        if reading.gap_before(mention.start).strip(" *\"'") or before < 0 or reading.mention_at[before]:
            continue
        key, pair = reading.key_at(before), f"{reading.key_at(before - 1)} {reading.key_at(before)}"
        is_quoted = key in reading.question.keys and reading.key_at(before - 1) not in ("is", "are", "was")
        if _REJECTIONS.search(pair) and not is_quoted:
            yield Objection("fail", "The answer names gold's value only to reject it.")
        elif is_number(mention.value) and (key in BOUNDS or pair in ("up to", "out of")):
            if key in BOUNDS or reading.key_at(before - 2) not in ("add", "adds", "sum", "sums", "added"):
                yield unsure("The answer gives gold's value as a bound.")
        elif key in _COMPARING and len(reading.expected.values) == 1:
            yield unsure("The answer sets gold's value against something else.")


def _is_marked(reading: Reading, mention: Mention) -> bool:
    before, after = reading.gap_before(mention.start), reading.gap_before(mention.end).lstrip("*")
    is_bound = is_number(mention.value) and _SIGN_BEFORE.search(before[-8:]) is not None
    is_signed = after.startswith(_SIGNS_AFTER) and after[0] not in str(reading.expected.values[mention.value])
    return is_bound or is_signed or "~~" in before


def _hedge(reading: Reading) -> Iterator[Objection]:
    for index in reading.loose if "or" in reading.loose_keys else ():
        if reading.tokens[index].key != "or":
            continue
        left, right = _beside(reading, index, -1), _beside(reading, index, 1)
        if reading.is_gold(left) and reading.is_gold(right):
            first, second = reading.mention_at[left], reading.mention_at[right]
            if first and second and first.value != second.value:
                yield unsure("The answer offers gold's values as alternatives.")
        elif reading.is_gold(left) or reading.is_gold(right):
            gold, other = (left, right) if reading.is_gold(left) else (right, left)
            outcome: Literal["fail", "undecided"] = "fail" if _is_rival(reading, gold, other) else "undecided"
            yield Objection(outcome, "The answer hedges between gold's value and another.")


def _beside(reading: Reading, index: int, step: int) -> int:
    for _ in range(_MAX_WORDS_BETWEEN):
        if reading.key_at(index) in _BETWEEN_RIVALS and not reading.mention_at[index]:
            index += step
    return index


def _is_rival(reading: Reading, gold: int, other: int) -> bool:
    """Whether `other` is another value of gold's column or size, and so cannot be another way to say it."""
    if not 0 <= other < len(reading.tokens):
        return False
    mention, token, ours = reading.mention_at[other], reading.tokens[other], reading.tokens[gold]
    if mention or token.is_word or ours.is_word:
        return mention is not None and mention.role == "rival"
    is_alike = token.kind != "number" or abs(token.value - ours.value) <= max(1, abs(ours.value) / 2)
    return is_alike and token.percent == ours.percent and "/" not in reading.gap_before(other + 1)


def _wording(reading: Reading) -> Iterator[Objection]:
    words, asked = reading.loose_keys, reading.question.keys
    # A sentence that only leads up to the answer, as one about a first search does, denies nothing.
    start = min([*reading.claim[:1], *(mention.start for mention in reading.gold[:1])], default=0)
    onward = {reading.tokens[at].key for at in reading.loose if at >= start}
    claimed = {reading.tokens[at].key for at in reading.claim} & words
    found = (words & RETRACTIONS) | (claimed & QUALIFIERS)
    if onward & {"answer", "i", "it", "that"}:  # a later sentence that speaks of the answer may hedge it too
        found |= onward & QUALIFIERS
    is_denial = reading.expected.is_nothing or _sense(reading) is False
    if not is_denial and not asked & ABSENCES and all(map(all, reading.expected.columns)):
        found |= onward & NEGATIONS
    # The `if` of "Let me know if you need more" qualifies nothing.
    conditions = (at for at in reading.loose if "if" in found and reading.tokens[at].key == "if")
    if all(reading.key_at(at + 1) == "you" or reading.key_at(at - 1) == "know" for at in conditions):
        found.discard("if")
    if found := {word for word in found - asked if str(word).removesuffix("ly") not in asked}:
        yield unsure(f"The answer qualifies itself with {min(map(str, found))!r}.")
    if not reading.expected.is_nothing and not NEGATIONS.isdisjoint(words) and gives_up(reading.answer):
        yield unsure("The answer has gold's values, but says that it cannot answer.")
    if reading.is_a_call:
        yield Objection("fail", "The answer is a tool call written as text.")


def _sense(reading: Reading) -> bool | None:
    """Whether gold is a word for yes or for no."""
    values = list(reading.expected.values)
    word: Key = values[0][0] if len(values) == 1 and len(values[0]) == 1 else ""
    return polarity(word) if isinstance(word, str) else None


def _yes_or_no(reading: Reading) -> Iterator[Objection]:
    """Gold's `NO` or `neg` may be quoted by an answer that says the opposite."""
    sense, said = _sense(reading), reading.loose_keys
    if sense is None or not reading.question.asks_whether:
        return
    if polarity(str(reading.key_at(0))) == (not sense):
        yield Objection("fail", "The answer says the opposite of gold.")
    denies = reading.key_at(0) == "no" or not NEGATIONS.isdisjoint(said - reading.question.keys)
    affirms = "yes" in said or (not denies and not reading.question.telling.isdisjoint(said))
    if denies if sense else affirms or said & {"idea", "cannot", "can", "unable", "know"}:
        yield unsure("The answer has gold's word, but may say the opposite.")


def _choice(reading: Reading) -> Iterator[Objection]:
    """Where the question names the candidates, naming several of them settles nothing."""
    question, values = reading.question, list(reading.expected.values)
    if (
        len(values) != 1
        or question.keys.isdisjoint(["or", "between", "vs"])
        or not question.places_of(values[0])
    ):
        return
    keys = [token.key for token in question.tokens]
    offered = {
        keys[at + step] for at, key in enumerate(keys[:-1]) if key in ("or", "and", "vs") for step in (-1, 1)
    }
    said = reading.loose_keys.union(*(each.value for each in reading.mentions if each.value != values[0]))
    if (offered & said) - FRAMING_WORDS - set(values[0]):
        yield unsure("The answer names several of the question's candidates.")


def _times(reading: Reading) -> Iterator[Objection]:
    if not reading.expected.times:
        return
    needed = reading.expected.needed_times(asked="time" in reading.question.keys)
    needed &= {time for value in reading.stated for time in reading.expected.times.get(value, ())}
    if any(time not in reading.loose_keys and f"{time[:5]}:00" not in reading.loose_keys for time in needed):
        yield unsure("The answer gives gold's dates without their times.")


def _wholeness(reading: Reading) -> Iterator[Objection]:
    """A list may stop at what the agent was shown, but must say that there is more."""
    expected, words = reading.expected, reading.loose_keys - reading.question.keys
    lacks_rows = any(
        len(set(column) - {(), *reading.stated}) and len(set(column)) > 1 for column in expected.columns
    )
    if not lacks_rows or reading.question.sample_size or not reading.gold:
        return
    is_elided = "..." in reading.answer or "…" in reading.answer
    if words & PREVIEW_WORDS or is_elided or any(token.key in expected.counts for token in reading.figures):
        return
    is_open = words <= {"and"} or not words.isdisjoint(
        ["include", "includes", "including", "some", "such", "etc"]
    )
    detail = "The answer gives the rows that the agent was shown as if they were all of gold's."
    yield Objection("undecided" if is_open else "fail", detail)


def _order(reading: Reading) -> Iterator[Objection]:
    if reading.expected.row_count > 1 and reading.question.asks_an_order and not is_in_order(reading):
        yield unsure("The question asks for an order, and the answer's is not gold's.")


def is_in_order(reading: Reading) -> bool:
    """Whether some column that tells the rows apart is given in gold's order."""
    column = max(reading.expected.columns, key=lambda column: len(set(column)))
    wanted = [value for value in column if value in reading.stated]
    members = set(wanted)
    given = [mention.value for mention in reading.gold if mention.value in members]
    return given == (wanted if len(given) == len(wanted) else list(dict.fromkeys(wanted)))


def _pairing(reading: Reading) -> Iterator[Objection]:
    varying = [column for column in reading.expected.columns if len(set(column)) > 1]
    if not reading.expected.aligned or len(varying) < 2:
        return
    members = [set(column) for column in varying]
    given = [mention.value for mention in reading.gold if any(mention.value in each for each in members)]
    rows = [[value for value in row if value] for row in zip(*varying, strict=True)]
    is_by_column = "respectively" in reading.loose_keys and given == [*chain.from_iterable(varying)]
    if is_by_column or _splits_into_rows(given, rows, reading):
        return
    # Each row has one value of every column, in gold's order of columns, and yet some row is not gold's.
    is_in_rows = all(value in members[at % len(members)] for at, value in enumerate(given))
    is_whole = len(given) == len(rows) * len(members) and given != [*chain.from_iterable(varying)]
    yield Objection(
        "fail" if is_in_rows and is_whole else "undecided",
        "The answer has gold's values, but not in gold's rows.",
    )


def _splits_into_rows(given: list[Phrase], rows: list[list[Phrase]], reading: Reading) -> bool:
    """Whether the mentions, taken a row's worth at a time, are gold's rows: all that could be stated."""
    by_cells = {frozenset(row): row for row in rows}
    sizes = sorted({len(row) for row in rows if row}, reverse=True)
    found, start = set(), 0
    while start < len(given):
        groups = (given[start : start + size] for size in sizes)
        group = next((each for each in groups if _is_row(each, by_cells.get(frozenset(each)))), None)
        if group is None:
            return False
        found.add(frozenset(group))
        start += len(group)
    return len(reading.stated) < len(reading.expected.values) or found >= by_cells.keys() - {frozenset()}


def _is_row(group: list[Phrase], row: list[Phrase] | None) -> bool:
    return (
        row is not None
        and len(row) == len(group)
        and [*filter(is_number, group)] == [*filter(is_number, row)]
    )
