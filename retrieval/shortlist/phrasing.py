"""Picks the words, values and aggregates out of a question or a tool's text. The patterns are for English."""

import re
from collections.abc import Container

from msgspec import Struct

MAX_QUESTION_CHARACTERS = 2000

_STOP_WORDS = """a all among an and any are as at be been being by can did do does for from get give given
    had has have her his in is it its list me of on operation or please provided retrieve retrieves return
    returns specific specified tell that the their them there these they this those to was were what which
    who whom whose with you"""
_IGNORED = frozenset(_STOP_WORDS.split())
_WORD = re.compile(r"[^\W\d_]{2,}")
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SENTENCE_END = re.compile(r"(?<=\.)\s")

_QUOTED = r""""[^"]+"|(?<!\w)'[^']+'(?!\w)|“[^”]+”"""
_PROPER_NAME = r"(?<![.?!] )(?<!^)\b[A-Z][\w'.-]*(?:\s+(?:(?:of|the|and|de|van|in|a)\s+)*[A-Z][\w'.-]*)*"
_LITERAL = re.compile(rf"{_QUOTED}|{_PROPER_NAME}|(?P<number>\b[a-zA-Z]*\d[\w.,/:-]*)")

# Counts, shares and averages: how a sentence asks for each, and how a tool's name spells it.
_AGGREGATES = (
    (re.compile(r"how many|number of|\bcount|how often"), re.compile(r"count|number|num\b|total")),
    (re.compile(r"percent|\bratio|proportion|\brate of|%"), re.compile(r"percent|\bratio|proportion")),
    (re.compile(r"average|\bmean\b"), re.compile(r"average|avg|\bmean\b")),
)


class QuestionPhrasing(Struct, frozen=True):
    words: list[str]
    template: str  # without the values, which no description mentions
    literals: list[str]  # quotations, proper names and numbers: likely arguments
    numbers: int  # how many of the literals
    aggregates: list[bool]


def read_question(text: str, vocabulary: Container[str]) -> QuestionPhrasing:
    text = text.strip()[:MAX_QUESTION_CHARACTERS]
    literals = list(_LITERAL.finditer(text))

    def known_part(literal: re.Match[str]) -> str:
        known = (word for word in literal[0].split() if word.lower().strip(".\"'") in vocabulary)
        return " ".join(known) or "specific"

    return QuestionPhrasing(
        words=content_words(text),
        template=_LITERAL.sub(known_part, text),
        literals=[literal[0].strip("\"'") for literal in literals],
        numbers=sum(literal["number"] is not None for literal in literals),
        aggregates=aggregates(text),
    )


def content_words(text: str) -> list[str]:
    words = _WORD.findall(_CAMEL_CASE_BREAK.sub(" ", text).lower())
    return [word for word in dict.fromkeys(words) if word not in _IGNORED]


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text, maxsplit=1)[0]


def aggregates(sentence: str, name: str = "") -> list[bool]:
    sentence, name = sentence.lower(), name.lower().replace("_", " ")
    return [bool(asked.search(sentence) or named.search(name)) for asked, named in _AGGREGATES]
