"""Whether gold's values are given as the answer to this question, or play some other part."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count, islice, takewhile

from vakra_engine.scoring.answers.claim import Claim
from vakra_engine.scoring.answers.meanings import (
    AGGREGATES,
    CONTRASTING_WORDS,
    CONTRASTS,
    SUPERLATIVES,
    UNIT_WORDS,
    UNITS,
    contrary_word,
    meaning,
)
from vakra_engine.scoring.answers.objections import Objection
from vakra_engine.scoring.answers.reading import Mention
from vakra_engine.scoring.answers.tokens import Key, Phrase, is_number, words_of_names
from vakra_engine.scoring.answers.vocabulary import (
    ABSENCES,
    DISCARDS,
    FUNCTION_WORDS,
    LATER_PLACES,
    NEGATIONS,
    PARTS,
    is_telling,
)

_ALIKE = 80  # percent
_MAX_COMPARED = 50
_VERB_ENDINGS = ("ed", "s", "ly", "ing")
_ORDINAL = re.compile(r"\d(?:st|nd|rd|th|x)$")
_LABELS = frozenset(["id", "top", "row", "index", "table", "page", "option", "version"])
_COMPARING = frozenset(["difference", "compare", "compared", "than", "versus", "vs"])
_AVERAGES = AGGREGATES[0] | {"rate", "daily", "monthly", "yearly", "annual"}


def _unsure(detail: str) -> Objection:
    return Objection("undecided", detail)


def _contrast(claim: Claim) -> Iterator[Objection]:
    reading, question = claim.reading, claim.question
    if CONTRASTING_WORDS.isdisjoint(claim.keys - question.keys):
        return
    # "No more than" is "or less", and "at least" is no superlative.
    is_turned = not NEGATIONS.isdisjoint(question.keys)
    asked = question.keys - {b.key for a, b in question.pairs if a.key == "at"}
    said = {reading.tokens[at].key for at in reading.loose if reading.key_at(at - 1) != "at"}
    families = [*CONTRASTS[is_turned:], *([] if reading.expected.has_text else [AGGREGATES])]
    if (word := contrary_word(families, asked, said)) and word in claim.keys:
        yield _unsure(f"The answer says {word!r}, and the question otherwise.")


def _rank(claim: Claim) -> Iterator[Objection]:
    """As in "the second tallest" and "one of the tallest"."""
    reading = claim.reading
    if reading.expected.row_count > 1 or SUPERLATIVES.isdisjoint(claim.keys):
        return
    for at in claim.sentence:
        if reading.tokens[at].key in SUPERLATIVES:
            before = [reading.key_at(at - step) for step in (3, 2, 1)]
            is_later = before[2] in LATER_PLACES and before[2] not in claim.question.keys
            if is_later or before[1:] == ["among", "the"] or before == [1, "of", "the"]:
                yield _unsure("The answer does not give gold's value the first place.")


def _substitution(claim: Claim) -> Iterator[Objection]:
    """The question is restated, but with another word: "sports games" for "action games"."""
    if not any(is_telling(str(key)) for key in claim.keys) or not claim.dropped:
        return
    for at in islice(claim.sentence, _MAX_COMPARED):
        token = claim.reading.tokens[at]
        word = str(token.key)
        is_other = is_telling(word) and (
            _modifies(claim, at) or (claim.is_new(word) and _has_a_part(claim, at))
        )
        if is_other and not _respells(word, claim.dropped):
            yield _unsure(f"The answer has {token.text[:40]!r} in place of the question's own word.")


def _modifies(claim: Claim, at: int) -> bool:
    """As `game` does in "game ID", where the question has "genre ID"."""
    reading = claim.reading
    word, head = str(reading.key_at(at)), reading.key_at(at + 1)
    if head in FUNCTION_WORDS or reading.gap_before(at + 1) != " ":
        return False
    modifiers = {a.key for a, b in claim.question.pairs if b.key == head and b.gap == " "}
    if claim.dropped.isdisjoint(modifiers) or meaning(word) in {meaning(str(each)) for each in modifiers}:
        return False
    return claim.is_new(word) or not word.endswith(_VERB_ENDINGS)


def _has_a_part(claim: Claim, at: int) -> bool:
    """Whether a new word says what gold's value is, or stands where the question had a word of its own."""
    reading = claim.reading
    previous, following = reading.key_at(at - 1), reading.key_at(at + 1)
    if reading.gap_before(at).strip("*") != " ":
        return False
    if reading.is_gold(at - 1):
        return True
    is_subject = following in ("of", "for", "number") and at < reading.gold[0].start
    if is_subject and reading.key_at(at - 1 - (previous != "the")) == "the":
        return True
    leads = {a.key for a, b in claim.question.pairs if b.key in claim.dropped}
    return previous in leads and (reading.tokens[at].is_name or previous not in FUNCTION_WORDS)


def _respells(word: str, others: set[str]) -> bool:
    """Questions are typed by people, and answers mend their spelling or use a related word."""
    from rapidfuzz import fuzz

    return any(
        word[:4] == other[:4] or word in other or fuzz.ratio(word, other) >= _ALIKE for other in others
    )


def _other_answer(claim: Claim) -> Iterator[Objection]:
    """Something else follows `is`, and gold's value comes later: "It is a comedy, with some drama"."""
    reading = claim.reading
    if not reading.expected.has_text or reading.expected.row_count != 1 or not reading.gold:
        return
    for at in takewhile(lambda at: at < reading.gold[0].start, claim.sentence):
        if reading.tokens[at].key in ("is", "was"):
            after = next(
                each for each in count(at + 1) if reading.key_at(each) not in ("a", "an", "the", "in")
            )
            word = str(reading.key_at(after))
            is_noun = not word.endswith(("ed", "ly", "ing", "en", "er"))
            if after < reading.gold[0].start and is_noun and claim.is_new(word):
                yield _unsure(f"The answer says that it is {reading.tokens[after].text[:40]!r}.")


def _other_figure(claim: Claim) -> Iterator[Objection]:
    """Another number stands where the question has one, as with "in 2012" for "in 2011"."""
    reading = claim.reading
    if not reading.figures:
        return
    places = {a.key: b for a, b in claim.question.pairs if not b.is_word}
    for at in claim.sentence:
        token, asked = reading.tokens[at], places.get(reading.key_at(at - 1))
        is_other = asked and token.kind == asked.kind and token.key not in claim.question.keys
        if asked and is_other and asked.key not in reading.loose_keys:
            yield _unsure(f"The answer has {token.text[:40]!r} where the question has {asked.text[:40]!r}.")


def _lost_negation(claim: Claim) -> Iterator[Objection]:
    """As with "273 rented there" for "How many did not rent there?"."""
    tokens, said = claim.question.tokens, claim.reading.loose_keys
    if NEGATIONS.isdisjoint(claim.question.keys) or not ABSENCES.isdisjoint(said):
        return
    for at, token in enumerate(tokens):
        if token.key in NEGATIONS and token.text.islower():
            denied = next((str(each.key) for each in tokens[at + 1 :] if each.key not in FUNCTION_WORDS), "")
            if is_telling(denied) and any(meaning(str(key)) == meaning(denied) for key in claim.keys):
                yield _unsure("The answer leaves out the question's negation.")


def _part(claim: Claim) -> Iterator[Objection]:
    """As in "1900 games, some of which are action games" and "1900 for each platform"."""
    reading, asked = claim.reading, claim.question.keys
    if word := min((claim.keys & DISCARDS) - asked, default=None):
        yield _unsure(f"The answer qualifies itself with {word!r}.")
    if reading.expected.has_text or len(reading.expected.values) != 1 or PARTS.isdisjoint(claim.keys):
        return
    for at in claim.sentence:
        word = reading.tokens[at].key
        is_bound = reading.key_at(at - 1) in ("or", "at", "the", "how") or reading.key_at(at + 1) == "than"
        is_rate = word in ("per", "each", "every") and not (_AVERAGES | {"per", "each"}).isdisjoint(asked)
        is_difference = word in ("more", "fewer", "less") and not _COMPARING.isdisjoint(asked)
        if word in PARTS and word not in asked and not (is_bound or is_rate or is_difference):
            yield _unsure(f"The answer qualifies its number with {word!r}.")


def _attachments(claim: Claim) -> Iterator[Objection]:
    for mention in claim.reading.gold:
        find = _attached_to_number if is_number(mention.value) else _attached_to_text
        if detail := find(claim, mention):
            yield _unsure(detail)
            return


def _attached_to_text(claim: Claim, mention: Mention) -> str | None:
    """As in "near Canada", "blue-green", "Surtur's brother" and "the sequel to Cars"."""
    reading, before, after = claim.reading, mention.start - 1, mention.end
    joined = reading.gap_before(mention.start).rstrip("*\"'“‘") in (" ", "-")
    before -= reading.key_at(before) in ("of", "to") and reading.gap_before(before) == " "
    words = [before] if joined else []
    if reading.gap_before(after) == "-":
        words.append(after)
    elif reading.key_at(after) == "s" and reading.gap_before(after) in ("'", "’"):
        words.append(after + 1)
    for at in words:
        key = reading.key_at(at)
        if claim.is_new(key) and not reading.is_gold(at) and not str(key).endswith(_VERB_ENDINGS):
            return f"The answer joins {reading.tokens[at].text[:40]!r} to gold's value."
    return None


def _attached_to_number(claim: Claim, mention: Mention) -> str | None:
    reading, question = claim.reading, claim.question
    token, previous = reading.tokens[mention.start], reading.key_at(mention.start - 1)
    following = reading.key_at(mention.end) if reading.gap_before(mention.end).strip("*") == " " else ""
    if question.asks_how_many and len(reading.expected.values) == 1:
        is_bare = token.gap == " " and not following and isinstance(previous, str)
        is_label = is_bare and is_telling(str(previous)) and not str(previous).endswith(_VERB_ENDINGS)
        is_filter = "=" in token.gap and is_telling(str(previous)) and token.key in claim.terms
        is_label = is_label or (previous in ("in", "on") and (not following or claim.is_new(following)))
        if is_label or is_filter or (previous in _LABELS and token.gap == " ") or _ORDINAL.search(token.text):
            return "The answer has gold's number as a label, and a count was asked for."
    if question.asks_a_share and not token.percent and following in question.telling:
        return "The answer has gold's number as a count, and a share was asked for."
    if following in ("cents", "pence") and following not in question.keys:
        return "The answer changes the size of gold's number."
    # In a column or an argument, `m` is more often `male` than metres.
    if following in UNIT_WORDS and contrary_word(UNITS, question.keys | (claim.terms - {"m"}), {following}):
        return f"The answer gives gold's number in {following}, and the data is in another unit."
    return None


def _exchanged(claim: Claim) -> Iterator[Objection]:
    """The cells of one row each need their own label or, without labels, gold's order."""
    reading, expected = claim.reading, claim.reading.expected
    if expected.row_count != 1 or len(expected.values) < 2:
        return
    names: dict[Phrase, set[str]] = {}
    for column, field in zip(expected.columns, expected.fields, strict=True):
        if column:
            names.setdefault(column[0], set()).update(_words_of(field.name))
    uses = Counter(word for words in names.values() for word in words)
    owners = {word: value for value, words in names.items() for word in words if uses[word] == 1}
    labelled, start = set(), 0
    for mention in reading.gold:
        label = (meaning(str(key)) for key in _label_before(claim, start, mention.start))
        named = [owners[word] for word in label if word in owners]
        start = mention.end
        # "The area and GNP are" labels both, and its first name is this value's.
        named = [value for value in named if is_number(value) == is_number(mention.value)]
        if set(named) == {mention.value}:
            labelled.add(mention.value)
        elif named and named[-1] != mention.value:
            yield _unsure("The answer gives a value of gold's under another column's name.")
    numbers = dict.fromkeys(value for value in names if is_number(value) and value not in labelled)
    if [value for value in reading.stated if value in numbers] != list(numbers):
        yield _unsure("The answer has gold's numbers in another order, so they may be exchanged.")


def _label_before(claim: Claim, start: int, end: int) -> Iterator[Key]:
    """The words that lead up to a value, nearest first, unless they head a table."""
    for at in reversed(range(start, end)):
        gap = claim.reading.gap_before(at + 1)
        if any(mark in gap for mark in ",;|\n(.") or (start and claim.reading.key_at(at) == "and"):
            return
        yield claim.reading.tokens[at].key


def _words_of(name: str) -> set[str]:
    return {meaning(word) for word in map(str.lower, words_of_names(name)) if word not in FUNCTION_WORDS}


ROLE_DOUBTS: tuple[Callable[[Claim], Iterator[Objection]], ...] = (
    _contrast,
    _rank,
    _part,
    _attachments,
    _other_answer,
    _other_figure,
    _lost_negation,
    _substitution,
    _exchanged,
)
