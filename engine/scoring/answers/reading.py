"""An answer's tokens, with the places where it mentions gold's values and others that the agent saw."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.expected import Expected, PhraseSet
from vakra_engine.scoring.answers.figures import states
from vakra_engine.scoring.answers.meanings import meaning, stem
from vakra_engine.scoring.answers.tokens import Key, Phrase, Token, tokenize
from vakra_engine.scoring.answers.vocabulary import FRAMING_WORDS, FUNCTION_WORDS, is_telling

# A rival could stand in gold's place. Context belongs with gold, such as another cell of its row.
Known = Literal["rival", "context", "other"]
# An echo is a gold value that the answer only repeats from the question, and a count is how many there are.
Role = Literal["gold", "echo", "count"] | Known
_NEIGHBOURS = 4
_ROOT_LETTERS = 5
_AUXILIARIES = frozenset(["is", "are", "was", "were", "do", "does", "did", "has", "have"])


class Mention(Struct, gc=False):
    start: int
    end: int
    value: Phrase
    role: Role


class Question:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = tokenize(text)
        self.keys = frozenset([token.key for token in self.tokens])

    @lazy
    def pairs(self) -> list[tuple[Token, Token]]:
        return list(pairwise(self.tokens))

    @lazy
    def stems(self) -> frozenset[str]:
        return frozenset([stem(key) for key in self.keys if isinstance(key, str)])

    @lazy
    def meanings(self) -> frozenset[str]:
        return frozenset([meaning(key) for key in self.keys if isinstance(key, str)])

    @lazy
    def telling(self) -> set[str]:
        """The words that say what it is about."""
        return {key for key in self.keys if isinstance(key, str) and is_telling(key)}

    @property
    def asks_how_many(self) -> bool:
        return "many" in self.keys or "count" in self.keys

    @property
    def asks_a_share(self) -> bool:
        return not self.asks_how_many and ("percentage" in self.keys or "percent" in self.keys)

    @property
    def asks_whether(self) -> bool:
        return bool(self.tokens) and self.tokens[0].key in _AUXILIARIES and "or" not in self.keys

    def has(self, key: Key) -> bool:
        """Whether it has the word in some form, as `Europe` is one of `European`."""
        if key in self.keys or not isinstance(key, str) or not key.isalpha():
            return key in self.keys
        return stem(key) in self.stems or (len(key) > _ROOT_LETTERS and key[:_ROOT_LETTERS] in self.stems)

    def places_of(self, value: Phrase) -> list[int]:
        if not self.keys.issuperset(value):
            return []
        keys = tuple([token.key for token in self.tokens])
        return [start for start in range(len(keys)) if keys[start : start + len(value)] == value]


@lru_cache(maxsize=256)
def read_question(text: str) -> Question:
    return Question(text)


class Reading:
    def __init__(
        self,
        tokens: Sequence[Token],
        ending: str,
        question: Question,
        expected: Expected,
        known: Mapping[Phrase, Known],
    ) -> None:
        """`ending` is what follows the last token."""
        self.all_tokens = tokens
        self.tokens = _without_numbering(tokens)
        self._ending = f"{ending}\n"
        self.question = question
        self.expected = expected
        self.stated: dict[Phrase, None] = {}  # in the order of their first mention
        self.mentions: list[Mention] = []
        self.mention_at: list[Mention | None] = [None] * len(self.tokens)
        self._scan(known)

    @lazy
    def gold(self) -> list[Mention]:
        return [mention for mention in self.mentions if mention.role == "gold"]

    @lazy
    def loose(self) -> list[int]:
        """The places of the tokens that are not part of any mention."""
        return [index for index, mention in enumerate(self.mention_at) if mention is None]

    @lazy
    def loose_keys(self) -> set[Key]:
        return {self.tokens[index].key for index in self.loose}

    @lazy
    def figures(self) -> list[Token]:
        """The numbers, dates and times that are neither gold's nor the question's."""
        return [
            token
            for token, mention in zip(self.tokens, self.mention_at, strict=True)
            if token.kind != "word"
            and not token.idle
            and _is_free(mention)
            and token.key not in self.question.keys
        ]

    @property
    def is_plain(self) -> bool:
        """Whether all but gold's values is the question's words and those that any sentence needs."""
        asked = self.question.keys
        rest = (self.tokens[index] for index in self.loose)
        return all(
            token.key in asked
            or (token.key in FUNCTION_WORDS and (token.text.islower() or token.starts_sentence))
            for token in rest
        )

    def key_at(self, index: int) -> Key:
        return self.tokens[index].key if 0 <= index < len(self.tokens) else ""

    def gap_before(self, index: int) -> str:
        return self.tokens[index].gap if 0 <= index < len(self.tokens) else self._ending

    def is_gold(self, index: int) -> bool:
        mention = self.mention_at[index] if 0 <= index < len(self.tokens) else None
        return mention is not None and mention.role == "gold"

    def _scan(self, known: Mapping[Phrase, Known]) -> None:
        others = PhraseSet(known)
        across_lines = self.expected.has_line_breaks
        starts = self.expected.phrase_set.starts | others.starts
        for index, token in enumerate(self.tokens):
            if not (token.key in starts or token.kind == "number") or self.mention_at[index]:
                continue
            value = self.expected.phrase_set.longest(self.tokens, index, across_lines=across_lines)
            value = value or self._rounded(token)
            other = others.longest(self.tokens, index, across_lines=False) if known else ()
            if len(other) > len(value) and self._is_meant(index, other):
                self._add(Mention(index, index + len(other), other, known[other]))
            elif value and self._is_meant(index, value):
                self._add(Mention(index, index + len(value), value, self._role(index, value)))

    def _add(self, mention: Mention) -> None:
        self.mentions.append(mention)
        self.mention_at[mention.start : mention.end] = [mention] * len(mention.value)
        if mention.role == "gold":
            self.stated[mention.value] = None

    def _rounded(self, token: Token) -> Phrase:
        if token.kind != "number" or token.key in self.question.keys:
            return ()
        numbers = self.expected.numbers
        place = bisect_left(numbers, token.value)
        near = numbers[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
        fitting = [(number,) for number in near if states(token, number)]
        return min(fitting, key=lambda value: (value in self.stated, abs(value[0] - token.value)), default=())

    def _is_meant(self, index: int, value: Phrase) -> bool:
        """Whether a value that is also an everyday word, such as `A` or `Other`, is meant as the value."""
        token = self.tokens[index]
        if len(value) > 1 or not token.is_word:
            # A number in a name such as `filtered_data_1` is no value.
            return len(value) > 1 or (self.key_at(index - 1) != "step" and token.gap != "_")
        if token.key not in FRAMING_WORDS and token.key not in ("no", 1) and len(token.text) > 1:
            return True
        if token.idle or (token.gap.endswith(("'", "’")) and not token.gap.endswith((" '", "\n'"))):
            return False
        runs_on = self.gap_before(index + 1) == " "
        if token.starts_sentence and runs_on and (token.key in FUNCTION_WORDS or token.key == "no"):
            return False
        return token.text[0].isupper() or (token.text == self.expected.values.get(value) and not runs_on)

    def _role(self, index: int, value: Phrase) -> Role:
        expected = self.expected
        end = index + len(value)
        counts_something = self.gap_before(end).strip("*") == " " and self.key_at(end) not in ("and", "or")
        if len(expected.values) > 1 and value[0] in expected.counts and counts_something and not self.stated:
            return "count"
        places = self.question.places_of(value)
        return "echo" if any(self._echoes(index, end, place) for place in places) else "gold"

    def _echoes(self, start: int, end: int, place: int) -> bool:
        """Whether a word beside the value is one that stands near it in the question."""
        asked, after = self.question.tokens, place + end - start
        before = {token.key for token in asked[max(0, place - 2) : place]}
        if not self.gap_before(start).strip(" *\"'“‘#.") and start:
            previous = self.key_at(start - 1)
            if previous in before and (previous not in FUNCTION_WORDS or previous == asked[place - 1].key):
                return previous not in ("is", "are", "was", "were", "and", "or", "the")
        follows = after < len(asked) and self.gap_before(end) == " " and self.key_at(end) == asked[after].key
        return follows and asked[after].key not in FUNCTION_WORDS


def _is_free(mention: Mention | None) -> bool:
    return mention is None or mention.role == "count"


def _without_numbering(tokens: Sequence[Token]) -> list[Token]:
    if not any(token.idle for token in tokens):
        return list(tokens)
    kept: list[Token] = []
    starts_line = False
    for token in tokens:
        if not token.is_numbering:
            if starts_line:
                token.gap = "\n" + token.gap.lstrip(".)\n")
            kept.append(token)
        starts_line = token.is_numbering
    return kept
