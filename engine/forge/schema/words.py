"""Turns identifiers into English nouns."""

import re
from collections.abc import Container, Set
from functools import cache, lru_cache

import inflection

from vakra_engine.forge.schema.vocabulary import ABBREVIATIONS, ACRONYMS, COMMON, PLURALS, SINGULARS

_BRACKETED = re.compile(r"\[[^\]]*\]")
_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z])(?=[A-Z][a-z])")
# Splitting on `\W` would cut apart the words of scripts that have combining marks.
_SEPARATOR = re.compile(r"[\s!-/:-@\[-`{-~€£¥°]+")
_FOLLOWS_ITS_NOUN = {"given", "issued", "made", "placed", "received", "sent", "sold", "taken"}
_SIGNS = str.maketrans({"%": " pct ", "#": " number "})


def plain_words(identifier: str) -> list[str]:
    spaced = _BOUNDARY.sub(" ", (_BRACKETED.sub(" ", identifier).strip() or identifier).translate(_SIGNS))
    return [word for word in _SEPARATOR.split(spaced.lower()) if word]


def words_of(identifier: str, known: Set[str] = frozenset()) -> list[str]:
    """The words of a name, with run-together words split and abbreviations spelled out."""
    parts = [part for word in plain_words(identifier) for part in _split_compound(word, known)]
    return [word.replace("~", "-") for part in parts for word in ABBREVIATIONS.get(part, part).split()]


def _split_compound(word: str, known: Set[str]) -> list[str]:
    if word not in COMMON:
        for cut in range(3, len(word) - 1):
            halves = [word[:cut], word[cut:]]
            if all(half in COMMON or half in known for half in halves):
                return halves
    return [word]


def is_readable(noun: str) -> bool:
    """Whether a colleague could say it. Words in other scripts are taken to be readable."""
    words = [
        word for word in re.findall(r"\w+", noun) if word.isascii() and word.isalpha() and word.islower()
    ]
    return all(word in COMMON or word in _english() or _as_american(word) in _english() for word in words)


@cache
def _english() -> Container[str]:
    from spellchecker import SpellChecker

    return frozenset(SpellChecker().word_frequency.keys())


def _as_american(word: str) -> str:
    for british, american in (("our", "or"), ("isation", "ization"), ("tre", "ter"), ("cence", "cense")):
        word = word.replace(british, american)
    return word


def noun_of(words: list[str]) -> str:
    return " ".join(word.upper() if word in ACRONYMS else word for word in words)


@lru_cache(maxsize=4096)
def singular(word: str) -> str:
    if not word.isascii() or word.endswith(("us", "sis", "nis", "ta", "ia")):
        return SINGULARS.get(word, word)
    return SINGULARS.get(word) or inflection.singularize(word) or word


@lru_cache(maxsize=4096)
def plural(noun: str) -> str:
    if " or " in noun:
        return " or ".join(map(plural, noun.split(" or ")))
    head, of, tail = noun.partition(" of ")
    *rest, last = head.split(" ")
    if rest and last in _FOLLOWS_ITS_NOUN:
        return f"{plural(' '.join(rest))} {last}{of}{tail}"
    if not last.isascii():
        return noun
    return " ".join([*rest, PLURALS.get(last) or inflection.pluralize(last)]) + of + tail


def with_article(noun: str) -> str:
    first = noun.split(" ")[0]
    if first != singular(first) or noun.split(" ")[-1] in ("terms", "features"):
        return noun if " " not in noun or noun.endswith("s") else f"a {noun}"
    vowel_sound = "[AEFHILMNORSX]" if first.isupper() else "[aeio]|u(?!ni|s[eau])|hour"
    return f"{'an' if re.match(vowel_sound, first) else 'a'} {noun}"


def identifier_of(text: str, fallback: str) -> str:
    """Makes an ASCII name, which is all that model servers accept for tools and their parameters."""
    name = re.sub(r"[^a-z0-9]+", "_", inflection.transliterate(text).lower()).strip("_")
    return name or fallback
