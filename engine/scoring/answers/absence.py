"""Whether an answer that lacks some gold values might be right all the same."""

from collections.abc import Collection, Iterator
from itertools import islice, pairwise
from math import isclose

from vakra_engine.scoring.answers.figures import resembles
from vakra_engine.scoring.answers.reading import Reading
from vakra_engine.scoring.answers.refusals import says_nothing_is_there
from vakra_engine.scoring.answers.tokens import Phrase, is_number
from vakra_engine.scoring.answers.vocabulary import (
    FRAMING_WORDS,
    NEGATIONS,
    UNIT_WORDS,
    abbreviates,
    polarity,
    stem,
)

_MAX_COMPARED = 40
_ALIKE = 75  # percent
_ROOT_LETTERS = 4
_MAX_CODE_LENGTH = 4
_MAX_TOKENS_READ = 2_000
_APPROXIMATIONS = frozenset(
    ["about", "almost", "approx", "approximately", "around", "nearly", "over", "roughly"]
)


def excuses(reading: Reading, missing: Collection[Phrase]) -> Iterator[str]:
    """Reasons why a program cannot call the answer wrong."""
    expected, stated = reading.expected, reading.stated
    figures = {token.key for token in reading.figures}
    if expected.is_prose:
        yield "Gold is prose, and the answer has other words."
    if reading.is_foreign:
        yield "The answer's wording cannot be read."
    if expected.row_count > 1 and figures & expected.counts and not reading.has("rival"):
        yield "The answer gives a count where gold lists."
    if len(expected.columns) > 1 and any(_is_whole(column, stated) for column in expected.columns):
        yield "The answer gives some of gold's columns and leaves out others."
    compared = missing if len(missing) <= _MAX_COMPARED else [] if stated else list(islice(missing, 1))
    if compared and all(_may_be_stated(reading, value) for value in compared):
        yield "The answer has something like gold's value: rescaled, roughly rounded or worded another way."
    if len(expected.values) == len(expected.numbers) == 1:
        units = {stem(str(unit)) for unit in reading.loose_keys & UNIT_WORDS} - reading.question.stems
        # Another unit changes a number by more than a slip does.
        gold = abs(expected.numbers[0])
        is_far = any(not 0.92 * gold <= abs(token.value) <= 1.08 * gold for token in reading.figures)
        if is_far and units - reading.terms:
            yield "The answer may give gold's number in other units."
        if not figures and _answers_in_words(reading):
            yield "Gold is a number, and the answer is in words."


def _is_whole(column: list[Phrase], stated: Collection[Phrase]) -> bool:
    return any(column) and all(value in stated for value in column if value)


def _may_be_stated(reading: Reading, value: Phrase) -> bool:
    is_echoed = any(mention.value == value for mention in reading.mentions)
    if (is_echoed and not reading.figures and not reading.has("rival")) or _is_spaced_otherwise(
        reading, value
    ):
        return True
    return _has_number_like(reading, float(value[0])) if is_number(value) else _has_text_like(reading, value)


def _is_spaced_otherwise(reading: Reading, value: Phrase) -> bool:
    """As with `1 900` for 1900, `2,5` for 2.5 and `Student 156` for `student156`."""
    wanted = "".join(map(str, value)).removesuffix(".0").replace(".", "")
    texts = [reading.tokens[at].text.casefold() for at in reading.loose[:_MAX_TOKENS_READ]]
    starts = (at for at, text in enumerate(texts[:-1]) if wanted.startswith(text))
    return any("".join(texts[at : at + count]) == wanted for at in starts for count in (2, 3, 4, 5))


def _has_number_like(reading: Reading, number: float) -> bool:
    if [token.key for token in reading.all_tokens if token.is_numbering] == [number]:
        return True
    approximate = bool(reading.loose_keys & _APPROXIMATIONS)
    for token in islice(reading.figures, 10 * _MAX_COMPARED):
        if token.kind == "number" and resembles(token, number, approximate=approximate):
            return True
        if token.kind != "number" and f"{number:02.0f}" in str(token.key).replace(":", "-").split("-"):
            return True
    # A fraction or a ratio, as in "3/8" and "three out of eight", or a decimal comma.
    pairs = pairwise(token for token in reading.tokens[:_MAX_TOKENS_READ] if token.kind == "number")
    return any(
        isclose(each, number, rel_tol=0.005)
        for a, b in pairs
        if b.value > 1
        for each in (
            a.value / b.value,
            100 * a.value / b.value,
            a.value + b.value / 10 ** len(b.text) * (b.gap == ","),
        )
        if each != a.value
    )


def _has_text_like(reading: Reading, value: Phrase) -> bool:
    from rapidfuzz import fuzz, process

    cell = str(reading.expected.values[value]).strip()
    # Other values that are known are no likeness, unless they are a part of gold's, such as a surname.
    if any(each.role != "gold" and set(each.value) - {"and"} <= set(value) for each in reading.mentions):
        return True
    tokens = (
        token
        for token, mention in zip(reading.tokens, reading.mention_at, strict=True)
        if not mention or mention.role not in ("gold", "rival")
    )
    free = [token for token in islice(tokens, _MAX_TOKENS_READ) if token.key not in reading.question.keys]
    words = {str(token.key) for token in free}
    content = [word for word in words if word not in FRAMING_WORDS]
    if len(parts := str(value[0]).split("-")) == 3:
        return bool(words & {parts[0], f"{parts[0]}-{parts[2]}-{parts[1]}"})
    if (sense := polarity(cell.casefold())) is not None and len(cell) > 1:
        opening = polarity(str(reading.key_at(0)))
        return opening is None or opening == sense or not reading.question.asks_whether
    if len(cell) <= 2 or (len(cell) <= _MAX_CODE_LENGTH and cell.isupper()):
        is_spelled_out = sense is not None or any(word[0] == cell[0].casefold() for word in content)
        return is_spelled_out and not reading.has("rival")
    telling = [str(key) for key in value if key not in FRAMING_WORDS] or [str(key) for key in value]
    if not words.isdisjoint(telling) or "".join(map(str, value)) in words:
        return reading.expected.is_worded or not _has_namesake(reading, value)
    if any(abbreviates(token.text, cell) for token in free if len(token.text) > 1):
        return True
    content = [word for word in content if word.isalpha()]
    roots = {stem(word)[:_ROOT_LETTERS] for word in content}
    return any(
        stem(key)[:_ROOT_LETTERS] in roots
        or any(len(key) >= _ROOT_LETTERS and key in word for word in content)
        or process.extractOne(key, content, scorer=fuzz.ratio, score_cutoff=_ALIKE)
        for key in telling[:20]
    )


def _has_namesake(reading: Reading, value: Phrase) -> bool:
    """Whether the answer has gold's value with one part exchanged: "2008 Winter" for "2008 Summer"."""
    from rapidfuzz import fuzz

    for at in range(min(len(reading.tokens), _MAX_TOKENS_READ) - len(value) + 1):
        span = reading.tokens[at : at + len(value)]
        others = [(token, str(key)) for token, key in zip(span, value, strict=True) if token.key != key]
        if len(others) == 1 < len(span) and all(token.gap in (" ", "-") for token in span[1:]):
            [(token, wanted)], word = others, str(others[0][0].key)
            is_part = token.is_name or not token.is_word or token.gap == "-"
            is_variant = token.is_word and (word[0] == wanted[0] or fuzz.ratio(word, wanted) >= _ALIKE)
            if is_part and not (is_variant or word in FRAMING_WORDS or reading.question.has(token.key)):
                return True
    return False


def _answers_in_words(reading: Reading) -> bool:
    """As with a name for an id, a list for its length or "a dozen", but not "there are none"."""
    if (
        says_nothing_is_there(reading.answer, reading.question, is_zero=True)
        and not reading.question.asks_whether
    ):
        return False
    is_said = any(map(reading.is_new, reading.loose_keys)) or reading.loose_keys & {"both", "once", "single"}
    is_denied = not NEGATIONS.isdisjoint(reading.loose_keys - reading.question.keys)
    return reading.question.asks_whether or bool((reading.mentions or is_said) and not is_denied)
