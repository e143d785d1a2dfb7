"""Whether an answer that lacks some gold values might be right all the same."""

from collections.abc import Collection, Iterator
from itertools import islice

from vakra_engine.scoring.answers.figures import resembles
from vakra_engine.scoring.answers.meanings import stem
from vakra_engine.scoring.answers.reading import Reading
from vakra_engine.scoring.answers.tokens import Phrase
from vakra_engine.scoring.answers.vocabulary import (
    APPROXIMATIONS,
    COUNTING_WORDS,
    FRAMING_WORDS,
    OTHER_UNITS,
    SAMPLE_WORDS,
    YES_OR_NO,
)

_MAX_COMPARED = 40
_ALIKE = 80  # percent
_MAX_CODE_LENGTH = 4
_MAX_TOKENS_JOINED = 2_000


def excuses(reading: Reading, missing: Collection[Phrase]) -> Iterator[str]:
    """Reasons why a program cannot call the answer wrong."""
    expected, question, stated = reading.expected, reading.question, reading.stated
    figures = {token.key for token in reading.figures}
    if expected.is_prose:
        yield "Gold is prose, and the answer has other words."
    if expected.row_count > 1 and figures & expected.counts:
        yield "The answer gives a count where gold lists."
    if stated and question.keys & SAMPLE_WORDS:
        yield "The question may ask for only some of gold's values."
    if len(expected.columns) > 1 and any(_is_whole(column, stated) for column in expected.columns):
        yield "The answer gives some of gold's columns and leaves out others."
    if len(missing) <= _MAX_COMPARED and all(_may_be_stated(reading, value) for value in missing):
        yield "The answer has something like gold's value: rescaled, roughly rounded or worded another way."
    if len(missing) > _MAX_COMPARED and not stated and _may_be_stated(reading, next(iter(missing))):
        yield "The answer's values may be gold's, rescaled or worded another way."
    if len(expected.numbers) == 1 and _has_other_units(reading):
        yield "The answer may give gold's number in other units."
    if not figures and not expected.has_text and len(expected.values) == 1 and _answers_in_words(reading):
        yield "Gold is a number, and the answer is in words."


def _has_other_units(reading: Reading) -> bool:
    return bool((reading.loose_keys & OTHER_UNITS) - reading.question.keys) and len(reading.figures) != 1


def _is_whole(column: list[Phrase], stated: Collection[Phrase]) -> bool:
    return any(column) and all(value in stated for value in column if value)


def _may_be_stated(reading: Reading, value: Phrase) -> bool:
    has_rival = any(mention.role == "rival" for mention in reading.mentions)
    if any(mention.value == value for mention in reading.mentions) and not reading.figures and not has_rival:
        return True
    if _is_spaced_otherwise(reading, value):
        return True
    if len(value) == 1 and not isinstance(value[0], str):
        return _has_number_like(reading, value[0])
    return _has_text_like(reading, value)


def _is_spaced_otherwise(reading: Reading, value: Phrase) -> bool:
    """As with `1 900` for 1900, and `Student 156` for `student156`."""
    wanted = "".join(map(str, value)).removesuffix(".0")
    texts = [reading.tokens[at].text.casefold() for at in reading.loose[:_MAX_TOKENS_JOINED]]
    starts = (at for at, text in enumerate(texts) if wanted.startswith(text))
    return any("".join(texts[at : at + count]) == wanted for at in starts for count in (2, 3, 4))


def _has_number_like(reading: Reading, number: float) -> bool:
    approximate = bool(reading.loose_keys & APPROXIMATIONS)
    numbering = [token.key for token in reading.all_tokens if token.is_numbering]
    if numbering == [number]:
        return True
    for token in islice(reading.figures, 10 * _MAX_COMPARED):
        if token.kind == "number" and resembles(token, number, approximate=approximate):
            return True
        if token.kind != "number" and str(number) in str(token.key).split("-"):
            return True
    return False


def _has_text_like(reading: Reading, value: Phrase) -> bool:
    from rapidfuzz import fuzz, process

    free = [reading.tokens[index] for index in reading.loose]
    # A shown value that is part of gold's, such as a surname, is no rival.
    parts = [m.value for m in reading.mentions if m.role != "gold" and set(m.value) < set(value)]
    words = {str(token.key) for token in free if not reading.question.has(token.key)}
    cell = str(reading.expected.values[value]).strip()
    if parts or _is_same_date(cell, value, words):
        return True
    if _is_code(cell, value):
        return not any(mention.role == "rival" for mention in reading.mentions) and _may_spell_out(
            value, words
        )
    telling = [str(key) for key in value if key not in FRAMING_WORDS] or [str(key) for key in value]
    if words & {stem("".join(key[0] for key in telling)), "".join(map(str, value))}:
        return True
    if any(str(token.key) in telling for token in free if token.key not in reading.question.keys):
        return True
    content = [word for word in words if word.isalpha() and word not in FRAMING_WORDS]
    return any(
        process.extractOne(key, content, scorer=fuzz.ratio, score_cutoff=_ALIKE) for key in telling[:20]
    )


def _is_same_date(cell: str, value: Phrase, words: set[str]) -> bool:
    """Whether the answer has gold's date with day and month exchanged, or only its year."""
    parts = str(value[0]).split("-")
    if len(parts) != 3 or not cell:
        return False
    year, month, day = parts
    return bool(words & {year, f"{year}-{day}-{month}"})


def _is_code(cell: str, value: Phrase) -> bool:
    is_short = len(cell) <= 2 or (len(cell) <= _MAX_CODE_LENGTH and cell.isupper())
    return len(value) == 1 and (is_short or value[0] in YES_OR_NO)


def _may_spell_out(code: Phrase, words: set[str]) -> bool:
    key = str(code[0])
    return key in YES_OR_NO or any(word[0] == key[0] and word not in FRAMING_WORDS for word in words)


def _answers_in_words(reading: Reading) -> bool:
    """As with a name for an id, a list for its length, or `yes` for 1."""
    if any(mention.role in ("context", "other") for mention in reading.mentions):
        return True
    if (reading.loose_keys & COUNTING_WORDS) - reading.question.keys:
        return True
    first = reading.question.tokens[0].key if reading.question.tokens else ""
    return reading.expected.numbers[0] in (0, 1) and first != "how" and bool(reading.tokens)
