"""Why an answer that has every gold value may still be wrong. Each function yields its objections."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

from vakra_engine.scoring.answers.reading import Mention, Reading
from vakra_engine.scoring.answers.tokens import Key, Phrase, is_number
from vakra_engine.scoring.answers.vocabulary import (
    ABSENCES,
    BOUNDS,
    CALL_WORDS,
    FRAMING_WORDS,
    HEDGES,
    NEGATIONS,
    ORDER_WORDS,
    PREVIEW_WORDS,
    REJECTIONS,
    RETRACTIONS,
    SHARE_WORDS,
)

_BETWEEN_RIVALS = HEDGES | {"or", "it", "is", "be", "even", "else", "also", "the", "about"}
_COMPARING = frozenset(
    ["than", "behind", "after", "before", "since", "until", "outside", "minus", "negative"]
)
_DENIALS = [
    [verb, "not", word] for verb in ("is", "isn", "was", "wasn") for word in ("the", "correct", "right")
]
# A `>` may also close a tag, end an arrow or start a quotation.
_SIGN_BEFORE = re.compile(r"(?:[≤≥≠]|<=?|!=|[ (]>=?|\n>(?! ))[ $*]{0,3}\Z")
_SIGNS_AFTER = ("‰", "²", "³", "^", "~~")
_DENYING = frozenset(["no", "false", "neg", "negative", "n"])
_AFFIRMING = frozenset(["yes", "true", "pos", "positive", "y"])
_MAX_WORDS_BETWEEN = 5
_SCALE_WORDS = frozenset(["hundreds", "thousands", "millions", "billions", "dozen", "hundred", "thousand"])


class Objection(NamedTuple):
    outcome: Literal["fail", "undecided"]
    detail: str


def _rejection(reading: Reading) -> Iterator[Objection]:
    for mention in reading.gold:
        if _is_marked(reading, mention) or reading.key_at(mention.end) in ("onward", "onwards"):
            yield Objection("undecided", "The answer gives gold's value as a bound, or strikes it out.")
        if "not" in reading.loose_keys and [reading.key_at(mention.end + at) for at in (0, 1, 2)] in _DENIALS:
            yield Objection("undecided", "The answer names gold's value and then denies something of it.")
        before = mention.start - 1
        before -= reading.key_at(before) in ("the", "be", "a")
        if reading.gap_before(mention.start).strip(" *\"'") or before < 0 or reading.mention_at[before]:
            continue
        key, pair = reading.key_at(before), (reading.key_at(before - 1), reading.key_at(before))
        if key in REJECTIONS or pair in (("rather", "than"), ("instead", "of"), ("other", "than")):
            yield Objection("fail", "The answer names gold's value only to reject it.")
        elif is_number(mention.value) and (key in BOUNDS or pair in (("up", "to"), ("out", "of"))):
            if reading.key_at(before - 2) in ("add", "adds", "sum", "sums", "added"):
                continue
            yield Objection("undecided", "The answer gives gold's value as a bound.")
        elif key in _COMPARING and len(reading.expected.values) == 1:
            yield Objection("undecided", "The answer sets gold's value against something else.")


def _is_marked(reading: Reading, mention: Mention) -> bool:
    before, after = reading.gap_before(mention.start), reading.gap_before(mention.end)
    if before == " ":
        return after.startswith(_SIGNS_AFTER)
    is_bound = is_number(mention.value) and _SIGN_BEFORE.search(before[-8:]) is not None
    return is_bound or "~~" in before or after.startswith(_SIGNS_AFTER)


def _hedge(reading: Reading) -> Iterator[Objection]:
    for index in reading.loose if "or" in reading.loose_keys else ():
        if reading.tokens[index].key != "or":
            continue
        left, right = _beside(reading, index, -1), _beside(reading, index, 1)
        if reading.is_gold(left) and reading.is_gold(right):
            first, second = reading.mention_at[left], reading.mention_at[right]
            if first and second and first.value != second.value:
                yield Objection("undecided", "The answer offers gold's values as alternatives.")
        elif reading.is_gold(left) or reading.is_gold(right):
            gold, other = (left, right) if reading.is_gold(left) else (right, left)
            is_rival = _is_alike(reading, gold, other)
            yield Objection(
                "fail" if is_rival else "undecided", "The answer hedges between gold's value and another."
            )
    if words := (reading.loose_keys & HEDGES) - reading.question.keys:
        has_rival = any(mention.role == "rival" for mention in reading.mentions)
        is_choice = has_rival or (bool(reading.figures) and not reading.expected.has_text)
        if is_choice and words & {"either", "maybe", "perhaps", "alternatively", "possibly"}:
            yield Objection("fail", "The answer hedges between gold's value and another.")


def _beside(reading: Reading, index: int, step: int) -> int:
    for _ in range(_MAX_WORDS_BETWEEN):
        if reading.key_at(index) in _BETWEEN_RIVALS and not reading.mention_at[index]:
            index += step
    return index


def _is_alike(reading: Reading, gold: int, other: int) -> bool:
    """Whether `other` is a value of gold's kind, and so cannot be another way to say it."""
    if not 0 <= other < len(reading.tokens):
        return False
    mention, token, ours = reading.mention_at[other], reading.tokens[other], reading.tokens[gold]
    if mention:
        return mention.role == "rival"
    if not token.is_word:
        return not ours.is_word and token.percent == ours.percent and token.scale == ours.scale
    return token.key not in FRAMING_WORDS and (token.text[0].isupper() or ours.text[0].islower())


def _wording(reading: Reading) -> Iterator[Objection]:
    words, asked = reading.loose_keys, reading.question.keys
    found = (words & HEDGES) | (words & RETRACTIONS)
    is_denial = reading.expected.is_nothing or _only_word(reading) in _DENYING
    if not is_denial and not asked & ABSENCES and all(map(all, reading.expected.columns)):
        found |= words & NEGATIONS
    if found and (
        found := {word for word in found - _closing_offer(reading) if not _is_asked(word, reading)}
    ):
        yield Objection("undecided", f"The answer qualifies itself with {min(map(str, found))!r}.")
    if (words & CALL_WORDS) - asked:
        yield Objection("undecided", "The answer may be a tool call written as text.")
    if "would" in words and "need" in words and "you" not in words:
        yield Objection("undecided", "The answer says that more is needed.")
    last = reading.gold[-1] if reading.gold else None
    if (
        last
        and "?" in reading.gap_before(last.end)[:4]
        and "?" not in str(reading.expected.values[last.value])
    ):
        yield Objection("undecided", "The answer is itself a question.")


def _is_asked(word: Key, reading: Reading) -> bool:
    return word in reading.question.keys or str(word).removesuffix("ly") in reading.question.keys


def _closing_offer(reading: Reading) -> set[str]:
    """The `if` of "Let me know if you need more" qualifies nothing."""
    conditions = [index for index in reading.loose if reading.tokens[index].key == "if"]
    is_offer = (reading.key_at(at + 1) == "you" or reading.key_at(at - 1) == "know" for at in conditions)
    return {"if"} if all(is_offer) else set()


def _only_word(reading: Reading) -> Key:
    values = list(reading.expected.values)
    return values[0][0] if len(values) == 1 and len(values[0]) == 1 else ""


def _yes_or_no(reading: Reading) -> Iterator[Objection]:
    """Gold's `NO` or `neg` may be quoted by an answer that says the opposite."""
    word, said = _only_word(reading), reading.loose_keys
    if word not in _DENYING | _AFFIRMING or not reading.question.asks_whether:
        return
    denies = reading.tokens[0].key == "no" or not NEGATIONS.isdisjoint(said - reading.question.keys)
    affirms = "yes" in said or (not denies and not reading.question.telling.isdisjoint(said))
    if denies if word in _AFFIRMING else affirms or said & {"idea", "cannot", "can", "unable", "know"}:
        yield Objection("undecided", "The answer has gold's word, but may say the opposite.")


def _units(reading: Reading) -> Iterator[Objection]:
    question, numbers = reading.question, reading.expected.numbers
    if not numbers:
        return
    for mention in reading.gold:
        if not is_number(mention.value):
            continue
        if reading.tokens[mention.start].percent and not _is_a_share(reading):
            yield Objection("undecided", "The answer gives gold's number as a percentage.")
        elif reading.gap_before(mention.end).startswith("+"):
            yield Objection("undecided", "The answer gives gold's value as a bound.")
    if (reading.loose_keys & _SCALE_WORDS) - question.keys:
        yield Objection("undecided", "The answer changes the size of gold's number.")


def _is_a_share(reading: Reading) -> bool:
    is_asked = "%" in reading.question.text or not SHARE_WORDS.isdisjoint(reading.question.keys)
    return is_asked or any("perc" in field.name.lower() for field in reading.expected.fields)


def _indefinite_one(reading: Reading) -> Iterator[Objection]:
    """As in "Barcelona is one city of many", where `one` counts nothing that was asked."""
    if len(reading.gold) == 1 and reading.tokens[reading.gold[0].start].text.lower() == "one":
        end = reading.gold[0].end
        following = reading.key_at(end)
        if (
            reading.gap_before(end) == " "
            and following not in FRAMING_WORDS
            and not reading.question.has(following)
        ):
            yield Objection("undecided", "The answer's `one` may not be its count.")


def _choice(reading: Reading) -> Iterator[Objection]:
    """Where the question names the candidates, naming several of them settles nothing."""
    question = reading.question
    if len(reading.expected.values) != 1 or question.keys.isdisjoint(["or", "between", "versus", "vs"]):
        return
    for place in question.places_of(next(iter(reading.expected.values))):
        kind = question.tokens[place].kind
        offered = {
            token.key
            for token in question.tokens[1:]
            if token.kind == kind and token.key not in FRAMING_WORDS and not token.text[0].islower()
        }
        keys = [token.key for token in question.tokens]
        offered |= {
            keys[at + step] for at, key in enumerate(keys[:-1]) if key in ("or", "and") for step in (-1, 1)
        }
        if (offered & reading.loose_keys) - FRAMING_WORDS:
            yield Objection("undecided", "The answer names several of the question's candidates.")


def _times(reading: Reading) -> Iterator[Objection]:
    if not reading.expected.times:
        return
    needed = reading.expected.needed_times(asked="time" in reading.question.keys)
    needed &= {time for value in reading.stated for time in reading.expected.times.get(value, ())}
    if any(time not in reading.loose_keys and f"{time[:5]}:00" not in reading.loose_keys for time in needed):
        yield Objection("undecided", "The answer gives gold's dates without their times.")


def _wholeness(reading: Reading) -> Iterator[Objection]:
    """A list may stop at what the agent was shown, but not pass that off as all there is."""
    words = reading.loose_keys - reading.question.keys
    is_partial = len(reading.stated) < len(reading.expected.values) and reading.expected.row_count > 1
    if is_partial and words & {"only", "exactly", "complete"} and words.isdisjoint(PREVIEW_WORDS):
        yield Objection("undecided", "The answer gives some of gold's values as all of them.")


def _order(reading: Reading) -> Iterator[Objection]:
    expected = reading.expected
    if expected.row_count > 1 and reading.question.keys & ORDER_WORDS and not is_in_order(reading):
        yield Objection("undecided", "The question asks for an order, and the answer's is not gold's.")


def is_in_order(reading: Reading) -> bool:
    """Whether some column that tells the rows apart is given in gold's order."""
    column = max(reading.expected.columns, key=lambda column: len(set(column)))
    wanted = [value for value in column if value in reading.stated]
    members = set(wanted)
    given = [mention.value for mention in reading.gold if mention.value in members]
    return given == (wanted if len(given) == len(wanted) else list(dict.fromkeys(wanted)))


def _pairing(reading: Reading) -> Iterator[Objection]:
    expected = reading.expected
    varying = [column for column in expected.columns if len(set(column)) > 1]
    if not expected.aligned or len(varying) < 2:
        return
    members = {value for column in varying for value in column}
    given = [mention.value for mention in reading.gold if mention.value in members]
    rows = [[value for value in row if value] for row in zip(*varying, strict=True)]
    is_by_column = "respectively" in reading.loose_keys and given == [*chain.from_iterable(varying)]
    if not is_by_column and not _splits_into_rows(given, rows, reading):
        yield Objection("undecided", "The answer has gold's values, but not plainly in gold's rows.")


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
    is_partial = len(reading.stated) < len(reading.expected.values)
    return is_partial or found >= by_cells.keys() - {frozenset()}


def _is_row(group: list[Phrase], row: list[Phrase] | None) -> bool:
    if row is None or len(row) != len(group):
        return False
    return [value for value in group if is_number(value)] == [value for value in row if is_number(value)]


DOUBTS: tuple[Callable[[Reading], Iterator[Objection]], ...] = (
    _rejection,
    _hedge,
    _wording,
    _yes_or_no,
    _units,
    _indefinite_one,
    _choice,
    _times,
    _wholeness,
    _order,
    _pairing,
)
