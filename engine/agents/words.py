"""The words and literal values of a question, found without a model."""

import re
from functools import lru_cache

from msgspec import Struct

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+")
_LITERAL = re.compile(
    r"""["“](?P<double>[^"”]{1,200})["”]
    | (?<!\w)['‘](?P<single>[^'’]{1,200})['’](?!\w)
    | (?P<date>\b\d{4}-\d\d-\d\d\b)
    | (?<![\w.])(?P<number>-?\d{1,18}(?:,\d{3})*(?:\.\d{1,18})?)(?!\w)
    | (?<=[^.?!]\s)(?P<name>[A-Z][\w&-]*(?:\ [A-Z][\w&-]*){0,8})""",
    re.VERBOSE,
)
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a all an and any are as at be by did do does for from get give has have how in is it its list me of "
        "on or please that the their there to was were what when where which who whose with",
    )
)


class QuestionValue(Struct, frozen=True):
    value: str | int | float
    start: int  # where it stands in the question


@lru_cache(maxsize=4096)
def words(text: str) -> frozenset[str]:
    """Lower-case stems, with `snake_case` and `camelCase` taken apart."""
    found = (word.lower() for word in _WORD.findall(text))
    return frozenset(_stem(word) for word in found if word not in _FILLER)


def mentions(question: str) -> list[QuestionValue]:
    """Quoted text, dates, numbers and capitalised names, in the order they appear."""
    found = []
    for match in _LITERAL.finditer(question):
        text = match[match.lastgroup or 0]
        value: str | int | float = text
        if match.lastgroup == "number":
            digits = text.replace(",", "")
            value = float(digits) if "." in digits else int(digits)
        found.append(QuestionValue(value, match.start()))
    return found


def _stem(word: str) -> str:
    if word.endswith("ies"):
        return word[:-3] + "y"
    return word[:-1] if word.endswith("s") and not word.endswith("ss") else word
