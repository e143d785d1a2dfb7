"""The cells of a typed answer and of gold, as the words and numbers that the core compares."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from vakra_engine.scoring.answers.tokens import Phrase, tokenize, without_accents
from vakra_engine.scoring.answers.vocabulary import UNIT_WORDS, abbreviates, polarity, regional_spelling

Written = tuple[str | tuple[int | float, float], ...]
"""Words, and numbers as `(value, what the last digit is worth)`."""

_NUMERAL = re.compile(
    r"[-−+]?(?:[A-Z]{0,2}[$€£¥] ?)?[-−]?(?:(?:[1-9][\d,\u202f]{0,40}|0)(?:\.\d{1,30})?|\.\d{1,30})"
    r"(?:e[-+]?\d\d?)?(?: (?:thousand|million|billion|trillion))?(?: ?%| per ?cent)?"
)
_WORD = re.compile(r"[<>≤≥≠]|(?<!\w)-(?=\d)|(?:[^\W_]|[\u0900-\u0e7f])++(?:[+#]++|-\Z)?|&")
_NULLS = frozenset(["", "null", "none", "nan"])
_LATIN = re.compile("[a-zA-Z]")
_MAX_REMEMBERED_CHARS = 100
_MAX_WHOLE_DIGITS = 30


def written(cell: Any) -> Written:
    """A cell without its letter case, accents, punctuation and format of date. A null is empty."""
    if isinstance(cell, str):
        return _short_text(cell) if len(cell) <= _MAX_REMEMBERED_CHARS else _text(cell)
    if cell is None or cell != cell:
        return ()
    if isinstance(cell, Decimal):
        return ((float(cell), 10.0 ** max(-300, min(0, int(cell.as_tuple().exponent)))),)
    return ((cell, 1),) if type(cell) in (int, float) else written(str(cell))


def exact(cell: Any) -> Phrase:
    """A cell of gold's, whose numbers are not rounded."""
    return tuple([key if isinstance(key, str) else key[0] for key in written(cell)])


def is_percent(cell: Any) -> bool:
    return isinstance(cell, str) and cell.endswith(("%", "cent")) and _NUMERAL.fullmatch(cell) is not None


def _text(text: str) -> Written:
    text = without_accents(text.strip())
    if any(map(str.isdecimal, text[:20])) and len(text) <= _MAX_REMEMBERED_CHARS:
        tokens = tokenize(text.lstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ") if _NUMERAL.fullmatch(text) else text)
        kinds = [token.kind for token in tokens if token.key != "at"]
        if kinds == ["number"] and _NUMERAL.fullmatch(text):
            return ((tokens[0].value, tokens[0].step),)
        if kinds in (["date"], ["date", "time"], ["time"]):
            moment = [str(token.key) for token in tokens if token.key != "at"]
            return tuple(moment[:1] if moment[1:] == ["00:00:00"] else moment)
    if (lower := text.casefold()) in _NULLS:
        return ()
    return tuple([_word(word) for word in _WORD.findall(lower)]) or (text,)


_short_text = lru_cache(maxsize=16_384)(_text)


def _word(word: str) -> str | tuple[int, float]:
    """A number within a text, as in "84 Troy Court", may be a cell of its own. It is never rounded."""
    is_whole = word.isdecimal() and (word[0] != "0" or word == "0") and len(word) <= _MAX_WHOLE_DIGITS
    return (int(word), 1e-12) if is_whole else "and" if word == "&" else word


def without_unit(cell: Any, asked: frozenset[Any]) -> Any:
    """The number of a text such as "98 kg" or "5 boats", where `asked` has the question's words."""
    if isinstance(cell, str) and (found := _NUMERAL.match(cell)):
        words = _WORD.findall(cell[found.end() :].casefold())
        if words and all(word in UNIT_WORDS or word in asked for word in words):
            return found[0]
    return cell


def rewords(given: Any, gold: Any) -> bool:
    """Whether a cell may be gold's in other words: `false` for `neg`, `Male` for `M`, or a translation."""
    ours, theirs = str(gold).strip(), str(given).strip()
    if isinstance(given, bool | str) or isinstance(gold, str):
        senses = polarity(ours.casefold()), polarity(theirs.casefold())
        if senses[0] is not None and senses[0] == senses[1]:
            return True
    if not (isinstance(given, str) and isinstance(gold, str)):
        return False
    is_translated = all(any(map(str.isalpha, each)) for each in (ours, theirs)) and (
        bool(_LATIN.search(ours)) != bool(_LATIN.search(theirs))
    )
    is_respelled = regional_spelling(ours.casefold()) == regional_spelling(theirs.casefold())
    return is_translated or is_respelled or abbreviates(ours, theirs) or abbreviates(theirs, ours)
