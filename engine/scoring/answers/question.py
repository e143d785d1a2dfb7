"""What a question asks for: a count, a share, an order, or only some of the values."""

import re
from functools import lru_cache

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.tokens import Key, Phrase, tokenize
from vakra_engine.scoring.answers.vocabulary import is_telling, stem

_ROOT_LETTERS = 5
_LONGEST_ENDING = 3
_COUNT = re.compile(r"\bhow many\b(?! per ?cent| times)|^\W*(?:please )?count\b|\bthe (?:total )?number of\b")
_PERCENT = re.compile(r"\bper ?cent|\bpct\b")
_SHARE = re.compile(r"\b(?:proportion|fraction|share|ratio|probability)\b")
_WHETHER = re.compile(r"\W*(?:is|are|was|were|do|does|did|has|have|can)\b(?!.*\bor\b)")
_ORDER = re.compile(
    r"\b(?:alphabetical|ascending|descending|chronological|sort(?:ed)?\b(?! of)|(?:ranked|ordered) by|arrange"
    r"|(?:in|reverse|increasing|decreasing) order\b(?! to| id| no| number| #?\d)"
    r"|order them|\w+est to \w+(?:est|st)\b)"
    r"|(?:^|\. |and )(?:rank|order) "
)
_SAMPLE = re.compile(
    r"\bany (\w+)|\b(?:list|name|give|provide|write|show|state|mention)(?: down| out| me)?"
    r"(?: the \w+(?: \w+)? of(?= at least))?(?: at least)? (?!any)(\w+) "
)


class Question:
    def __init__(self, text: str) -> None:
        self.text = text
        self._lower = text.lower()
        self.tokens = tokenize(text)
        self.keys = frozenset([token.key for token in self.tokens])

    @lazy
    def stems(self) -> frozenset[str]:
        return frozenset([stem(key) for key in self.keys if isinstance(key, str)])

    @lazy
    def telling(self) -> set[str]:
        """The words that say what it is about."""
        return {key for key in self.keys if isinstance(key, str) and is_telling(key)}

    @lazy
    def _telling_text(self) -> str:
        return " ".join(word for word in self.telling if word not in ("female", "females"))

    @lazy
    def asks_a_percentage(self) -> bool:
        return _PERCENT.search(self._lower) is not None

    @lazy
    def asks_a_share(self) -> bool:
        return self.asks_a_percentage or _SHARE.search(self._lower) is not None

    @lazy
    def asks_how_many(self) -> bool:
        """Whether it asks for a count, before it speaks of any share."""
        found = _COUNT.search(self._lower)
        before = self._lower[: found.start()] if found else ""
        return found is not None and not (_PERCENT.search(before) or _SHARE.search(before))

    @lazy
    def asks_whether(self) -> bool:
        return _WHETHER.match(self._lower) is not None

    @lazy
    def asks_an_order(self) -> bool:
        return _ORDER.search(self._lower) is not None

    @lazy
    def sample_size(self) -> int | None:
        """How many values are enough, as in "any three" and "list at least 10"."""
        words = (tokenize(found[1] or found[2]) for found in _SAMPLE.finditer(self._lower))
        sizes = (each[0].key for each in words if each)
        return next((size for size in sizes if isinstance(size, int) and size > 0), None)

    def has(self, key: Key) -> bool:
        """Whether it has the word in some form, as `Europe` is one of `European`."""
        if key in self.keys or not isinstance(key, str) or not key.isalpha():
            return key in self.keys
        root = stem(key)[: max(_ROOT_LETTERS, len(key) - _LONGEST_ENDING)]
        return stem(key) in self.stems or (len(root) >= _ROOT_LETTERS - 1 and root in self._telling_text)

    def places_of(self, value: Phrase) -> list[int]:
        if not self.keys.issuperset(value):
            return []
        keys = tuple([token.key for token in self.tokens])
        return [start for start in range(len(keys)) if keys[start : start + len(value)] == value]


@lru_cache(maxsize=256)
def read_question(text: str) -> Question:
    return Question(text)
