"""Which English words say the same thing, and which exclude each other."""

import re
from collections.abc import Iterable, Set
from functools import lru_cache
from itertools import chain

Senses = tuple[frozenset[str], ...]
"""Groups of words. Those of one group agree, and those of different groups do not."""

_STEM_LETTERS = 6
_MAX_LETTERS = 40
_ENDING = re.compile(r"(?<=..)(?:(?<!e)ed|(?<=...)ing|(?<!s)s)$")


def _senses(text: str) -> Senses:
    return tuple([frozenset(group.split()) for group in text.split("|")])


_COMPARISONS = _senses("""
    more higher greater larger longer taller heavier bigger over above exceed exceeds exceeding
    | fewer less lower smaller shorter lighter under below
""")
_EXTREMES = _senses("""
    most highest largest biggest greatest maximum max longest tallest heaviest top best
    | least fewest lowest smallest minimum min shortest lightest cheapest worst
""")
_AGES = _senses("oldest earliest first | newest youngest latest last recent")
_SEXES = _senses("male males men man | female females women woman")
_MEASURES = _senses("""
    height heights tall taller tallest | weight weights weigh weighs weighed weighing heavy heavier heaviest
""")
CONTRASTS = (
    _COMPARISONS,
    _EXTREMES,
    _AGES,
    _SEXES,
    _MEASURES,
    _senses("increase increased | decrease decreased"),
    _senses("before | after"),
)
AGGREGATES = _senses("average mean avg | total sum accumulate combined | median | maximum max | minimum min")
CONTRASTING_WORDS = frozenset().union(*chain(*CONTRASTS), *AGGREGATES)
SUPERLATIVES = frozenset().union(*_EXTREMES, *_AGES)
UNITS = (
    _senses("""
        cm centimeter centimeters centimetre centimetres | m meter meters metre metres
        | km kilometers kilometres | mile miles | ft foot feet | inch inches
        | kg kgs kilogram kilograms | lb lbs | gram grams | ton tons tonnes
    """),
    _senses("seconds | minutes | hours | days | weeks | months | years"),
)
UNIT_WORDS = frozenset().union(*UNITS[0], *UNITS[1])
_SYNONYMS = _senses("""
    movie film title picture | superhero hero character | customer client | athlete competitor participant
    | actor cast star perform play act appear | write wrote written author | buy bought purchase order
    | sell sold sale copy | pay paid payment spend spent | price cost expensive | length long duration runtime
    | revenue gross earn income | publish release launch come came | country nation | speak spoken language
    | school university | employee staff | live reside resident | join enlist enrol belong member
    | category genre kind | population populous populated crowded | absent absence | power superpower ability
""")


@lru_cache(maxsize=16_384)
def stem(word: str) -> str:
    """Enough of a word to know it in another form: `publishers`, `published`."""
    word = _ENDING.sub("", word[:_MAX_LETTERS])
    if len(word) > 2 and (word[-1] == "e" or word[-1] == word[-2]):
        word = word[:-1]
    elif word.endswith("y") and len(word) > 3:
        word = f"{word[:-1]}i"
    return word[:_STEM_LETTERS]


_MEANINGS = {
    stem(word): stem(min(group))
    for senses in (_SYNONYMS, _COMPARISONS, _EXTREMES, _AGES, _SEXES, _MEASURES, AGGREGATES[:2])
    for group in senses
    for word in sorted(group)
}


@lru_cache(maxsize=16_384)
def meaning(word: str) -> str:
    """The same text for a word's forms and for its common synonyms."""
    return _MEANINGS.get(short := stem(word), short)


def contrary_word(families: Iterable[Senses], asked: Set[object], said: Set[object]) -> str | None:
    """A word that is said in place of one that was asked, and excludes it, as `fewer` does `more`."""
    for senses in families:
        wanted = [group for group in senses if not group.isdisjoint(asked)]
        is_dropped = wanted and all(group.isdisjoint(said) for group in wanted)
        if is_dropped and (others := [word for group in senses for word in group & said]):
            return min(others)
    return None
