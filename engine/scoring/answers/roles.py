"""Whether gold's values answer this question, or stand in a sentence about something else."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from vakra_engine.scoring.answers.objections import Objection, unsure
from vakra_engine.scoring.answers.reading import Mention, Reading
from vakra_engine.scoring.answers.tokens import Key, Phrase, is_number, words_of_names
from vakra_engine.scoring.answers.vocabulary import (
    ABSENCES,
    AGGREGATES,
    CONTRASTS,
    FUNCTION_WORDS,
    METRIC_UNITS,
    NEGATIONS,
    UNIT_WORDS,
    stem,
)

_CONTRASTING = frozenset().union(*(group for senses in (*CONTRASTS, AGGREGATES) for group in senses))
_VERB_ENDINGS = ("ed", "s", "ly", "ing")
_LABELS = frozenset(["id", "ids", "identifier", "rank", "row", "table", "year"])
_SCALES = frozenset(["hundreds", "thousands", "millions", "billions", "dozen", "hundred", "thousand"])
_RATES = frozenset(["per", "average", "mean", "each", "rate", "every"])
_MAX_COMPARED = 200


def role_objections(reading: Reading) -> Iterator[Objection]:
    claim = reading.claim[:_MAX_COMPARED]
    said = {reading.tokens[at].key for at in claim}
    if word := _contrary_word(reading, claim):
        yield unsure(f"The answer says {word!r}, and the question otherwise.")
    if word := _substituted_word(reading, claim):
        yield unsure(f"The answer speaks of {word[:40]!r}, and the question does not.")
    tokens = reading.question.tokens
    denial = next(
        (at for at, token in enumerate(tokens) if token.key in NEGATIONS and token.text.islower()),
        len(tokens),
    )
    denied = {stem(str(token.key)) for token in tokens[denial + 1 :] if token.key not in FUNCTION_WORDS}
    restates = bool(said & reading.question.telling)
    if restates and ABSENCES.isdisjoint(reading.loose_keys) and any(stem(str(key)) in denied for key in said):
        yield unsure("The answer leaves out the question's negation.")
    if reading.expected.numbers and (reading.loose_keys & _SCALES) - reading.question.keys:
        yield unsure("The answer changes the size of gold's number.")
    for mention in reading.gold[:_MAX_COMPARED]:
        if detail := (_beside_number if is_number(mention.value) else _beside_text)(reading, mention):
            yield unsure(detail)
    yield from _exchanged(reading)


def _contrary_word(reading: Reading, claim: list[int]) -> str | None:
    """A word that excludes one of the question's, as `fewer` does `more` and `second` does `tallest`."""
    asked = reading.question.keys - {b.key for a, b in pairwise(reading.question.tokens) if a.key == "at"}
    said = {reading.tokens[at].key for at in claim if reading.key_at(at - 1) != "at"}
    # "No more than" is "or less".
    families = [
        *CONTRASTS[not NEGATIONS.isdisjoint(asked) :],
        *([] if reading.expected.has_text else [AGGREGATES]),
    ]
    for senses in () if _CONTRASTING.isdisjoint(said) else families:
        wanted = [group for group in senses if not group.isdisjoint(asked)]
        others = [word for group in senses for word in group & said]
        if wanted and others and all(group.isdisjoint(said) for group in wanted):
            return min(others)
    is_one_of = any(reading.tokens[at].idle and reading.key_at(at + 1) == "of" for at in claim)
    later = "one of" if is_one_of else min(map(str, said & {"second", "third", "next"} - asked), default=None)
    is_first_asked = later and any(str(key).endswith(("est", "ost")) for key in asked)
    return later if is_first_asked and reading.expected.row_count == 1 else None


def _substituted_word(reading: Reading, claim: list[int]) -> str | None:
    """A word that the task lacks, if it names other data or takes the place of a word of the question."""
    if reading.is_plain and all(token.key != "per" for token in reading.tokens):
        return None
    said, asked = {stem(str(token.key))[:4] for token in reading.tokens}, reading.question.tokens
    places = {
        (side, stem(str(asked[at + side].key)))
        for at, token in enumerate(asked)
        if token.key in reading.question.telling and stem(str(token.key))[:4] not in said
        for side in (-1, 1)
        if 0 <= at + side < len(asked) and asked[at + side].key not in FUNCTION_WORDS
    }
    schema = set(map(stem, reading.setting.schema))
    for at in claim:
        token = reading.tokens[at]
        if token.key == "per" and not reading.question.keys & _RATES and not reading.question.asks_a_share:
            return token.text
        if reading.mention_at[at] or not reading.is_new(token.key) or token.key in _CONTRASTING:
            continue
        sides = (side for side in (-1, 1) if reading.gap_before(at + (side > 0)) in (" ", "-"))
        is_in_place = any((side, stem(str(reading.key_at(at + side)))) in places for side in sides)
        if is_in_place or stem(str(token.key)) in schema:
            return token.text
    return None


def _beside_text(reading: Reading, mention: Mention) -> str | None:
    """As in "near Canada", "blue-green", "Ada's brother" and "the sequel to Cars"."""
    before, after = mention.start - 1, mention.end
    is_joined = reading.gap_before(mention.start).rstrip("*\"'“‘") in (" ", "-")
    words = [before - (reading.key_at(before) in ("of", "to"))] if is_joined else []
    if reading.gap_before(after) in ("-", " ") or reading.key_at(after) == "s":
        words.append(after + (reading.key_at(after) == "s"))
    # Another item, or a value that gold's is only a note to: "gorm and surry", "gorm (surry is close)".
    for at, step in ((before, -1), (after, 1)) if reading.expected.row_count == 1 else ():
        at += step * (reading.key_at(at) == "the")
        if reading.key_at(at) in ("and", "then"):
            words.append(at + step)
    if "(" in reading.gap_before(mention.start):
        words.append(before)
    for at in words:
        key = reading.key_at(at)
        # After a value that is not the subject, a word in -s is a noun: "has blue sails".
        is_noun = at == after and reading.key_at(before) in ("has", "have", "with")
        is_verb = str(key).endswith(_VERB_ENDINGS) and not is_noun
        is_owned = reading.key_at(after) == "s" and reading.key_at(at + 1) == "" and len(reading.loose) < 5
        if reading.is_new(key) and not (reading.mention_at[at] or is_verb or is_owned):
            return f"The answer joins {reading.tokens[at].text[:40]!r} to gold's value."
    return None


def _beside_number(reading: Reading, mention: Mention) -> str | None:
    question, token = reading.question, reading.tokens[mention.start]
    label = reading.key_at(mention.start - 1 - (reading.key_at(mention.start - 1) in ("is", "was", "of")))
    following = reading.key_at(mention.end) if reading.gap_before(mention.end).strip("*") == " " else ""
    is_lone = len(reading.expected.values) == 1
    is_share = question.asks_a_share or "%" in question.text or reading.expected.is_percentage
    if (token.percent and (question.asks_how_many if is_lone else False)) or (
        token.percent and not is_share and token.value <= 1
    ):
        return "The answer gives gold's number as a percentage."
    if (
        is_lone
        and question.asks_a_percentage
        and not (token.percent or question.asks_how_many)
        and following in question.telling
    ):
        return "The answer has gold's number as a count, and a share was asked for."
    is_place = token.gap in (" ", "-") and any(
        a.key == reading.key_at(mention.start - 1) and not b.is_word and a.key not in FUNCTION_WORDS
        for a, b in pairwise(question.tokens)
    )
    is_label = label in _LABELS and (question.asks_how_many or not question.has(label))
    is_dated = (
        question.asks_how_many
        and not following
        and (label in ("in", "on") or token.text[-2:] in ("st", "nd", "rd", "th"))
    )
    is_named = is_label and token.gap.strip("*: ") == "" and (not following or label == "id")
    if is_lone and (is_place or is_dated or is_named):
        return "The answer has gold's number as a label, and not as what was asked for."
    if is_lone and token.text.lower() == "one" and reading.is_new(following):
        return "The answer counts something other than what was asked for."
    if is_lone and "some" in map(reading.key_at, reading.claim) and "some" not in question.keys:
        return "The answer says that only some of gold's number qualify."
    if (
        is_lone
        and token.step < 1
        and not token.percent
        and following in {f"{word}s" for word in question.telling}
    ):
        sought = next(each.key for each in question.tokens if each.key in question.telling)
        if stem(str(sought)) not in {stem(str(each.key)) for each in reading.tokens}:
            return f"The answer gives gold's number as so many {following}, and something else was asked for."
    if following in UNIT_WORDS and not _fits(following, reading):
        return f"The answer gives gold's number in {following}, and nothing shows that to be its unit."
    return None


def _fits(unit: Key, reading: Reading) -> bool:
    """Whether the task names the unit. Data that names none is taken to be metric, or ages in years."""
    named = reading.question.stems | reading.terms
    group = next((group for group in METRIC_UNITS if unit in group), frozenset([str(unit)]))
    if not named.isdisjoint(map(stem, group)):
        return True
    is_default = unit == "years" or unit == "m" or group in METRIC_UNITS
    return is_default and named.isdisjoint(map(stem, UNIT_WORDS - {"m", "years"}))


def _exchanged(reading: Reading) -> Iterator[Objection]:
    """The cells of one row each need their own column's name or, if they are numbers, gold's order."""
    expected = reading.expected
    if expected.row_count != 1 or len(expected.values) < 2:
        return
    names: dict[Phrase, set[str]] = {}
    for column, field in zip(expected.columns, expected.fields, strict=True):
        words = {
            stem(word) for word in map(str.lower, words_of_names(field.name)) if word not in FUNCTION_WORDS
        }
        names.setdefault(column[0] if column else (), set()).update(words)
    uses = Counter(word for words in names.values() for word in words)
    owners = {word: value for value, words in names.items() for word in words if uses[word] == 1 and value}
    labelled, start = set(), 0
    for mention in reading.gold:
        named = [owners[word] for word in _label_before(reading, start, mention.start) if word in owners]
        # "The area and GNP are" labels both, and its first name is this value's.
        named, start = [value for value in named if is_number(value) == is_number(mention.value)], mention.end
        if set(named) == {mention.value}:
            labelled.add(mention.value)
        elif named and named[-1] != mention.value:
            yield unsure("The answer gives a value of gold's under another column's name.")
    numbers = [value for value in names if is_number(value) and value not in labelled]
    if [value for value in reading.stated if value in numbers] != numbers:
        yield unsure("The answer has gold's numbers in another order, so they may be exchanged.")


def _label_before(reading: Reading, start: int, end: int) -> Iterator[str]:
    """The stems of the words that lead up to a value, nearest first, unless they head a table."""
    for at in reversed(range(start, end)):
        if any(mark in reading.gap_before(at + 1) for mark in ",;|\n(.") or (
            start and reading.key_at(at) == "and"
        ):
            return
        yield stem(str(reading.tokens[at].key))
