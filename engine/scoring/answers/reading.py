"""An answer's tokens, with the places where it mentions gold's values and others that the agent saw."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from itertools import pairwise, takewhile
from typing import Literal

from msgspec import Struct

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.expected import Expected, PhraseSet
from vakra_engine.scoring.answers.figures import states
from vakra_engine.scoring.answers.question import read_question
from vakra_engine.scoring.answers.tokens import Key, Phrase, Token, tokenize
from vakra_engine.scoring.answers.vocabulary import FRAMING_WORDS, FUNCTION_WORDS, is_telling, stem, word_set

# A rival is another value of gold's column, and context stands in gold's row.
# A substitute is another value of a column that gold looks things up by.
Known = Literal["rival", "substitute", "context", "other"]
# An echo is a gold value that the answer only repeats from the question, and a count is how many there are.
Role = Literal["gold", "echo", "count"] | Known
_NEIGHBOURS = 4
_ENGLISH_ONLY = FUNCTION_WORDS - word_set(
    "a am an as at be d do her i in is ll m me on or per plus re s so was we"
)
_LAST_LATIN = "\u024f"
_MAX_GLOSS_WORDS = 5
_CALL = re.compile(r"""["'](?:arguments|parameters)["']\s*:\s*["']?\{""")


class Setting(Struct, frozen=True):
    """What an answer is read against, besides gold's values.

    Attributes:
        shown_rows: How far a list must go, where the agent reached gold but was shown only its start.
        arguments: Gives the keys of the values that gold's calls were given.
        terms: Gives the words of gold's tools, arguments and columns.
        known: Gives the values of the results and the database, among those made of the given keys.
        row_numbers: The numbers in gold's rows of the database.
        schema: The words of the database's tables and columns.
    """

    question: str
    shown_rows: int | None = None
    arguments: Callable[[], Collection[Key]] = tuple
    terms: Callable[[], Set[Key]] = set
    known: Callable[[set[Key]], Mapping[Phrase, Known]] | None = None
    row_numbers: Collection[float] = ()
    schema: Set[str] = frozenset()


class Mention(Struct, gc=False):
    start: int
    end: int
    value: Phrase
    role: Role


class Reading:
    def __init__(self, answer: str, expected: Expected, setting: Setting) -> None:
        self.answer = answer
        self.expected = expected
        self.setting = setting
        self.question = read_question(setting.question)
        self.all_tokens = _split_lists(tokenize(answer), expected)
        self.tokens = _without_numbering(self.all_tokens)
        self._ending = "".join(takewhile(lambda letter: not letter.isalnum(), reversed(answer)))[::-1] + "\n"
        self._scan({})
        # Going through the agent's results is most of the work, and a plain answer cannot name any of them.
        if (
            setting.known
            and not self.is_plain
            and (known := setting.known({each.key for each in self.tokens}))
        ):
            self._scan(known)

    @lazy
    def figures(self) -> list[Token]:
        """The numbers, dates and times that are neither gold's nor the question's."""
        return [
            token
            for token, mention in zip(self.tokens, self.mention_at, strict=True)
            if token.kind != "word"
            and not token.idle
            and (mention is None or mention.role == "count")
            and token.key not in self.question.keys
        ]

    @lazy
    def is_foreign(self) -> bool:
        """Whether the rest is in another script, or has few words that English or the task would give it."""
        rest = [self.tokens[index] for index in self.loose if self.tokens[index].is_word]
        if any(max(token.text) > _LAST_LATIN and token.key not in self.question.keys for token in rest):
            return True
        # Many languages share English's shortest words, and any language has names.
        words = [str(token.key) for token in rest if token.text.islower() and len(token.text) > 2]
        unknown = sum(map(self.is_new, words))
        english = sum(token.key in _ENGLISH_ONLY for token in rest)
        return (
            not english and unknown > len(words) / 2 and len(rest) > 1 and not self._has_short_english(rest)
        )

    @staticmethod
    def _has_short_english(rest: Sequence[Token]) -> bool:
        """Whether a phrase of few words has a mark of English: "lives at", "red or green", "hosted"."""
        plain = [token.text for token in rest if token.text.islower()]
        return len(plain) <= 2 and any(
            word in ("at", "or", "is", "was") or word.endswith("ed") for word in plain
        )

    @property
    def is_a_call(self) -> bool:
        """Whether it is a tool call written as text."""
        return _CALL.search(self.answer) is not None

    @lazy
    def claim(self) -> list[int]:
        """The other words of the sentences that give gold's values. A heading goes with its first item."""
        tokens, found = enumerate(self.tokens), list[int]()
        starts = [at for at, token in tokens if not at or (token.starts_sentence and ":" not in token.gap)]
        for start, end in pairwise([*starts, len(self.tokens)]):
            if not self.gold or any(map(self.is_gold, range(start, end))):
                found += [at for at in range(start, end) if not (self.is_gold(at) or at in self.glosses)]
        return found

    @lazy
    def glosses(self) -> set[int]:
        """The few words in brackets that explain a text of gold's or the question's: "PS (PlayStation)"."""
        found = set[int]()
        for at, token in enumerate(self.tokens[:-1]):
            is_given = self.is_gold(at) or token.key in self.question.keys - FRAMING_WORDS
            if is_given and (token.is_word or self.expected.has_text) and "(" in self.gap_before(at + 1):
                ends = range(at + 2, min(at + 1 + _MAX_GLOSS_WORDS, len(self.tokens)) + 1)
                found.update(range(at + 1, next((end for end in ends if ")" in self.gap_before(end)), 0)))
        return found

    @lazy
    def terms(self) -> set[str]:
        """The stems of the words of gold's tools, arguments and columns."""
        return {stem(term) for term in self.setting.terms() if isinstance(term, str)}

    def is_new(self, key: Key) -> bool:
        """Whether the word brings in something that neither the question nor gold's calls speak of."""
        if not isinstance(key, str) or not is_telling(key) or self.question.has(key):
            return False
        return stem(key) not in self.terms

    def has(self, role: Role) -> bool:
        return any(mention.role == role for mention in self.mentions)

    def text_of(self, mention: Mention) -> str:
        return " ".join(token.text for token in self.tokens[mention.start : mention.end])

    def key_at(self, index: int) -> Key:
        return self.tokens[index].key if 0 <= index < len(self.tokens) else ""

    def gap_before(self, index: int) -> str:
        return self.tokens[index].gap if 0 <= index < len(self.tokens) else self._ending

    def is_gold(self, index: int) -> bool:
        mention = self.mention_at[index] if 0 <= index < len(self.tokens) else None
        return mention is not None and mention.role == "gold"

    def _scan(self, known: Mapping[Phrase, Known]) -> None:
        self.stated: dict[Phrase, None] = {}  # in the order of their first mention
        self.mentions: list[Mention] = []
        self.mention_at: list[Mention | None] = [None] * len(self.tokens)
        others = PhraseSet(known)
        starts = self.expected.phrase_set.starts | others.starts
        for index, token in enumerate(self.tokens):
            if not (token.key in starts or token.kind == "number") or self.mention_at[index]:
                continue
            value = self.expected.phrase_set.longest(self.tokens, index, self.expected.breaks)
            value = value or self._rounded(token)
            other = others.longest(self.tokens, index, "\n,") if known else ()
            if len(other) > len(value) and self._is_meant(index, other):
                self._add(Mention(index, index + len(other), other, known[other]))
            elif value and self._is_meant(index, value):
                self._add(Mention(index, index + len(value), value, self._role(index, value)))
        self.gold = [mention for mention in self.mentions if mention.role == "gold"]
        self.loose = [index for index, mention in enumerate(self.mention_at) if mention is None]
        rest = [self.tokens[index] for index in self.loose]
        self.loose_keys = {token.key for token in rest}
        # Whether all but the mentions is the question's words and those that any sentence needs.
        self.is_plain = all(
            token.key in self.question.keys
            or (token.key in FUNCTION_WORDS and (token.text.islower() or token.starts_sentence))
            for token in rest
        )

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
        # Another of gold's values shows nothing, as where a name is also part of an email address.
        ours = (
            {key for value in self.expected.values for key in value}
            if self.expected.row_count == 1
            else set()
        )
        before = {token.key for token in asked[max(0, place - 2) : place]} - ours
        if not self.gap_before(start).strip(" *\"'“‘#.") and start:
            previous = self.key_at(start - 1)
            if previous in before and (previous not in FUNCTION_WORDS or previous == asked[place - 1].key):
                return previous not in ("is", "are", "was", "were", "and", "or", "the")
        follows = after < len(asked) and self.gap_before(end) == " " and self.key_at(end) == asked[after].key
        return follows and asked[after].key not in FUNCTION_WORDS and asked[after].key not in ours


def _split_lists(tokens: list[Token], expected: Expected) -> list[Token]:
    """`101,102` is two numbers where gold has those two and not the whole."""
    if len(expected.values) < 2:
        return tokens
    split = []
    for token in tokens:
        parts = (
            token.text.split(",") if token.kind == "number" and (token.key,) not in expected.values else ()
        )
        if len(parts) > 1 and all(part.isdecimal() and (int(part),) in expected.values for part in parts):
            gaps = [token.gap, *[","] * len(parts)]
            split += [Token("number", int(part), part, gap) for part, gap in zip(parts, gaps, strict=False)]
        else:
            split.append(token)
    return split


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
