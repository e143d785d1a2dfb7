"""Splits text into words, numbers, dates and times, each with a key that ignores its spelling.

Every repetition in the pattern is bounded or possessive, so the time taken is linear in the text.
"""

import re
import unicodedata
from typing import Literal

from msgspec import Struct

Key = str | int | float
Phrase = tuple[Key, ...]

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_UNSPACED = r"\u0e00-\u0e7f\u3040-\ud7ff"  # scripts that put no space between a word and a number
_SIGNED = r"(?-i:[A-Z]{1,2})[-−–](?![\w-])"  # a grade or a blood group
_TOKEN = re.compile(
    rf"""
    (?P<plain>(?!{_MONTH}\ \d|{_SIGNED})[a-z]++(?![\w+\#]))
    |(?P<date>(?:\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?(?P<mark>[-./])\d\d?(?P=mark)\d{{4}}|\d\d?/\d\d?/\d\d
        |{_MONTH}\ {_DAY},?\ \d{{4}}|{_DAY}(?:\ of)?[ -]{_MONTH},?[ -]\d{{4}})(?!\d))
    |(?P<time>(?:(?<=\d)T)?\d\d?:\d\d(?::\d\d(?:\.\d{{1,9}})?)?(?!\d)(?:\ ?[ap]\.?m\b|Z\b)?)
    |(?P<number>(?P<sign>(?<![\w)%*-])[-−–][$€£]?|(?<=[\s(]\*\*)[-−–][$€£]?|(?<=[\s(]\*)[-−–])?
        (?P<digits>(?>(?:[1-9]\d{{0,2}}(?:[,\u202f\u2009]\d{{3}}(?!\d)){{1,6}}|[1-9]\d{{0,29}}|0)
            (?:\.\d{{1,30}})?|(?<![\w.])\.\d{{1,30}})(?:e[-+]?\d\d?)?)
        (?:(?P<scale>\ ?(?:thousand|million|billion|trillion|bn)|k|(?-i:[MB]))|st|nd|rd|th|[ck]?m|kg|lbs?|x)?
        (?![^\W_{_UNSPACED}])(?P<percent>\ ?\\?%|\ per\ ?cent\b)?)
    |(?P<word>{_SIGNED}|[^\W_{_UNSPACED}]++[+\#]{{0,2}}|[{_UNSPACED}]++|&)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SCALES = {"thousand": 3, "k": 3, "million": 6, "m": 6, "billion": 9, "bn": 9, "b": 9, "trillion": 12}
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_TEENS = "sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {word: number for number, word in enumerate(f"{_SMALL} {_TEENS}".split())}
_SPELLED |= {word: 20 + 10 * index for index, word in enumerate(_TENS.split())} | {"twice": 2, "thrice": 3}
_SPELLED_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SPECIAL_WORDS = frozenset([*_SPELLED, *_SPELLED_SCALES, "t", "of", "such"])
_PRONOUN_ONE = frozenset(["the", "this", "that", "each", "which", "no", "any", "every", "another"])
_SENTENCE_END = re.compile(r"\n|[.!?][*_\"'”’)]{0,4}\s")
_FIRST_SHORT_YEAR = 69  # as `strptime` reads a year of two digits
_DIGITS = re.compile(r"\d+")
_NAME_PART = re.compile(r"[A-Z]?[a-z]++|[A-Z]+(?![a-z])")
_LETTERS = re.compile(r"[a-z]{3,}")
_LATEX_COMMAND = re.compile(r"\\(?:boxed|text|textbf|mathbf|times|div|cdot|left|right)\b")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]{1,40})\}\{([^{}]{1,40})\}")
_MARKS = re.compile("[\xad\u0300-\u036f\u200b-\u200f\u202a-\u202e\u2060\ufe00-\ufe0f\ufeff]")


class Token(Struct, gc=False):
    kind: Literal["word", "number", "date", "time"]
    key: Key
    text: str
    gap: str  # what lies between the previous token and this one
    step: float = 1  # of a number: what its last digit is worth
    scale: int = 1  # of a number: the factor of a word such as `million`
    percent: bool = False
    idle: bool = False  # a list's numbering or the pronoun `one`, which state no value

    @property
    def value(self) -> float:
        return 0 if isinstance(self.key, str) else self.key

    @property
    def is_numbering(self) -> bool:
        return self.idle and self.text.isdecimal()

    @property
    def is_word(self) -> bool:
        return self.kind == "word" or self.idle

    @property
    def is_name(self) -> bool:
        """Whether it has a capital that its place does not explain."""
        return self.text[0].isupper() and not self.starts_sentence

    @property
    def starts_sentence(self) -> bool:
        return self.gap != " " and _SENTENCE_END.search(self.gap) is not None


def tokenize(text: str) -> list[Token]:
    """The tokens of a text. The first one's gap starts with a line break."""
    text = "\n" + _plain(text)
    tokens: list[Token] = []
    end = numbering = 0
    for found in _TOKEN.finditer(text):
        gap, end = text[end : found.start()], found.end()
        if found.lastgroup == "plain" and (key := found[0].casefold()) not in _SPECIAL_WORDS:
            tokens.append(Token("word", key, found[0], gap))
        elif found.lastgroup in ("plain", "word"):
            _add_word(tokens, found[0], gap)
        elif found.lastgroup == "number":
            token = _number(found, gap)
            if token.key in (1, numbering + 1) and _is_numbering(gap, text[end : end + 5]):
                numbering, token.idle = int(token.value), True
            tokens.append(token)
        elif found.lastgroup == "date":
            tokens.append(Token("date", _date_key(found[0].lower()), found[0], gap))
        else:
            tokens.append(Token("time", _time_key(found[0].lower()), found[0], gap))
    return tokens


def words_of_names(text: str) -> list[str]:
    """The words in names such as `height_cm` and `SurfaceArea`."""
    return _NAME_PART.findall(text)


def is_number(value: Phrase) -> bool:
    return len(value) == 1 and not isinstance(value[0], str)


def without_accents(text: str) -> str:
    """The text without accents and invisible marks, and with plain spaces and hyphens."""
    if text.isascii():
        return text
    letters = unicodedata.normalize("NFD", text.replace("\xa0", " ").replace("‑", "-"))
    return unicodedata.normalize("NFC", _MARKS.sub("", letters))


def _plain(text: str) -> str:
    if "\\" in text:
        text = _LATEX_COMMAND.sub(" ", _LATEX_FRACTION.sub(r"\1/\2", text.replace("{,}", ","))).replace(
            "\\approx", "≈"
        )
    return without_accents(text)


def _is_numbering(gap: str, following: str) -> bool:
    marked = following[:1] in (".", ")") and following[1:].lstrip("*")[:1] in (" ", "\t")
    return marked and "\n" in gap


def _add_word(tokens: list[Token], text: str, gap: str) -> None:
    key = "and" if text == "&" else text.casefold().replace("−", "-").replace("–", "-")
    last = tokens[-1] if tokens else None
    spelled = (
        last if last and last.kind == "number" and last.text[0].isalpha() and gap in (" ", "-") else None
    )
    if spelled is None and key in _SPELLED and _is_inside_a_number(tokens):
        tokens.pop()
        spelled = tokens[-1]
    if key == "t" and gap in ("'", "’"):
        key = "not"
        if last and str(last.key).endswith("n") and last.key not in ("can", "won", "couldn"):
            last.key = str(last.key)[:-1]  # the verb of "isn't"
    elif key in _SPELLED:
        number = _SPELLED[key]
        if spelled and spelled.value >= 20 and spelled.value % (10 if number < 10 else 100) == 0:
            spelled.key = spelled.value + number
        else:
            idle = number == 1 and last is not None and last.key in _PRONOUN_ONE
            tokens.append(Token("number", number, text, gap, idle=idle))
        return
    elif spelled and key in _SPELLED_SCALES and (part := spelled.value % (10 * _SPELLED_SCALES[key])):
        spelled.key = spelled.value + part * (_SPELLED_SCALES[key] - 1)
        return
    elif spelled and spelled.key == 1 and key in ("of", "such"):
        spelled.idle = True
    tokens.append(Token("word", key, text, gap))


def _is_inside_a_number(tokens: list[Token]) -> bool:
    """Whether the last token is the `and` of "two hundred and five"."""
    if len(tokens) < 2 or tokens[-1].key != "and" or tokens[-1].gap != " ":
        return False
    return tokens[-2].text[0].isalpha() and tokens[-2].value >= 100 and tokens[-2].value % 100 == 0


def _number(found: re.Match[str], gap: str) -> Token:
    if found[0].isdecimal():
        return Token("number", int(found[0]), found[0], gap)
    digits = found["digits"].lower().replace(",", "").replace("\u202f", "").replace("\u2009", "")
    mantissa, _, exponent = digits.partition("e")
    scale = _SCALES[found["scale"].strip().casefold().replace("ı", "i")] if found["scale"] else 0
    whole, _, decimals = mantissa.partition(".")
    power = int(exponent or 0) + scale - len(decimals)
    units = int(whole + decimals) * (-1 if found["sign"] else 1)
    value = units * 10**power if power >= 0 else units / 10**-power
    return Token("number", value, found[0], gap, 10.0**power, 10**scale, bool(found["percent"]))


def _date_key(text: str) -> str:
    numbers = [int(digits) for digits in _DIGITS.findall(text)]
    if len(numbers) == 2:
        name = next((word[:3] for word in _LETTERS.findall(text) if word[:3] in _MONTHS), None)
        if name is None:
            return text
        month, (day, year) = _MONTHS.index(name) + 1, numbers
    elif text[:4].isdecimal():
        year, month, day = numbers
    else:
        month, day, year = numbers
        if month > 12 or "." in text:
            month, day = day, month
        if year < 100:
            year += 1900 if year >= _FIRST_SHORT_YEAR else 2000
    return f"{year:04}-{month:02}-{day:02}"


def _time_key(text: str) -> str:
    hour, minute, second, *_ = [*map(int, _DIGITS.findall(text)), 0]
    if text.endswith("m"):
        hour = hour % 12 + (12 if "p" in text else 0)
    return f"{hour:02}:{minute:02}:{second:02}"
