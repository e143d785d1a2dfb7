"""What an answer says besides gold's values, and whether that could be another answer."""

import re
from collections.abc import Callable, Collection, Iterator

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.meanings import AGGREGATES, meaning
from vakra_engine.scoring.answers.objections import Objection, is_in_order
from vakra_engine.scoring.answers.reading import Mention, Reading
from vakra_engine.scoring.answers.tokens import Key, Token, is_number
from vakra_engine.scoring.answers.vocabulary import (
    COURTESIES,
    FRAMING_WORDS,
    FUNCTION_WORDS,
    HEDGES,
    NEGATIONS,
    PREVIEW_WORDS,
    RETRACTIONS,
    is_telling,
)

_PLAIN_WORDS = FRAMING_WORDS | NEGATIONS | HEDGES | RETRACTIONS | COURTESIES | {"null", "nan", "n", "pm", "t"}
_ITEM_GAP = re.compile(r"[,;/|\n]")
_CONNECTORS = ("and", "or", "to", "then")
_BEFORE_A_WHOLE = frozenset(["of", "among", "from", "across"])
_COPULAS = ("is", "was", "has", "and")
_MAX_GLOSS_WORDS = 5
_MAX_LABEL_WORDS = 4


class Extras:
    """Sorts the rest of an answer into objections and `remarks`, which only need to be grounded.

    Args:
        arguments: Gives the keys of the values that gold's calls were given.
    """

    def __init__(self, reading: Reading, arguments: Callable[[], Collection[Key]]) -> None:
        self._reading = reading
        self._find_arguments = arguments
        self.remarks: list[Token] = []

    @lazy
    def _arguments(self) -> Collection[Key]:
        return self._find_arguments()

    def doubts(self) -> Iterator[Objection]:
        reading = self._reading
        odd = reading.loose_keys - _PLAIN_WORDS - reading.question.keys
        tokens = ((at, reading.tokens[at]) for at in reading.loose)
        unusual = [
            at
            for at, token in tokens
            if (token.key in odd or token.kind != "word") and not self._is_ordinary(token)
        ]
        positions = self._position_labels() if unusual else set()
        if positions and not is_in_order(reading):
            yield Objection("undecided", "The answer numbers gold's values in another order.")
        for mention in reading.mentions:
            yield from self._doubt_mention(mention)
        harmless = {*positions, *self._glosses(), *self._labels()} if unusual else set()
        if item := self._asked_word_as_item():
            yield Objection("undecided", f"Beside gold's values, the answer has {item.text[:40]!r}.")
        for index in unusual:
            if index in harmless:
                continue
            token = reading.tokens[index]
            if self._doubts_word(index) if token.is_word else self._doubts_figure(index):
                yield Objection("undecided", f"Beside gold's values, the answer has {token.text[:40]!r}.")

    def _is_ordinary(self, token: Token) -> bool:
        is_known = token.key in _PLAIN_WORDS or self._reading.question.has(token.key)
        is_bullet = len(token.text) == 1 and token.text.islower() and "\n" in token.gap
        return token.idle or (token.is_word and (is_known or is_bullet))

    def _asked_word_as_item(self) -> Token | None:
        """A list may end in a word of the question's: "Blue and Gold" for gold-skinned heroes' eyes."""
        reading = self._reading
        if reading.expected.row_count < 2 or not reading.expected.has_text or not reading.gold:
            return None
        end = reading.gold[-1].end
        at = end + (reading.key_at(end) == "and")
        is_listed = at > end or "," in reading.gap_before(end)
        is_last = reading.gap_before(at + 1) != " " and reading.key_at(at) in reading.question.telling
        return reading.tokens[at] if is_listed and is_last and len(reading.expected.columns) == 1 else None

    def _doubt_mention(self, mention: Mention) -> Iterator[Objection]:
        reading = self._reading
        if mention.role in ("gold", "echo", "count") or reading.question.places_of(mention.value):
            return
        is_input = all(key in self._arguments for key in mention.value)
        leads = not reading.gold or mention.start < reading.gold[0].start
        is_aside = is_input or not reading.expected.has_text or (mention.role == "context" and not leads)
        if mention.role == "rival" or not is_aside or not reading.gold:
            text = " ".join(token.text for token in reading.tokens[mention.start : mention.end])
            yield Objection("undecided", f"Beside gold's values, the answer has {text[:40]!r}.")

    def _doubts_figure(self, index: int) -> bool:
        reading, token = self._reading, self._reading.tokens[index]
        expected, previous = reading.expected, reading.key_at(index - 1)
        if token.kind == "time":
            times = {time for value in reading.stated for time in expected.times.get(value, ())}
            return token.key not in {*times, *(f"{time[:5]}:00" for time in times or ["00:00"])}
        is_item = self._is_beside_gold(index, numbers=True)
        if token.key in reading.question.keys or token.key in self._arguments:
            return (is_item and not self._is_introduced(index)) or self._is_given_as_the_answer(index)
        if previous == "step" or reading.key_at(index + 1) in ("decimal", "decimals"):
            return False
        if self._is_count(token) and not is_item:
            return False
        if previous == "of" and reading.key_at(index - 2) == "units":
            return any(float(number).is_integer() for number in expected.numbers)
        self.remarks.append(token)
        is_miscount = expected.row_count > 1 and self._counts_what_was_asked(index)
        if is_item or is_miscount or self._extends_gold(index) or not reading.gold:
            return True
        is_same_kind = token.kind != "number" or (bool(expected.numbers) and not self._is_a_base(index))
        return is_same_kind and not self._is_subordinate(index)

    def _is_a_base(self, index: int) -> bool:
        """A count that gold's share or mean was worked out from, as in "234 heroes, which is 31.2%"."""
        reading, token = self._reading, self._reading.tokens[index]
        gold = reading.tokens[reading.gold[0].start]
        if (
            len(reading.expected.values) > 1
            or reading.question.asks_how_many
            or token.step != 1
            or token.percent
        ):
            return False
        following = [reading.key_at(index + step) for step in (1, 2, 3)]
        counts_things = any(
            str(key).endswith("s") and key in reading.question.telling for key in following
        ) and reading.key_at(index - 1) not in ("is", "was")
        is_mean = gold.step < 1 and not AGGREGATES[0].isdisjoint(reading.question.keys & reading.loose_keys)
        return (gold.percent and (counts_things or following[0] in ("of", "out"))) or (
            is_mean and counts_things
        )

    def _is_count(self, token: Token) -> bool:
        """How many values there are, how many are given, or how many more."""
        reading = self._reading
        expected = reading.expected
        if token.value <= 0 or (expected.row_count == 1 and expected.numbers and not expected.has_text):
            return False
        given = max(sum(value in reading.stated for value in set(column)) for column in expected.columns)
        is_preview = token.key == given and not PREVIEW_WORDS.isdisjoint(reading.loose_keys)
        return is_preview or token.key in expected.counts or token.value + given in expected.counts

    def _counts_what_was_asked(self, index: int) -> bool:
        """As in "He directed 7 movies:", before a list of another length."""
        reading = self._reading
        noun = str(reading.key_at(index + 1))
        is_lead = bool(reading.gold) and index < reading.gold[0].start and noun.endswith("s")
        return is_lead and meaning(noun) in reading.question.meanings and not self._is_subordinate(index)

    def _is_given_as_the_answer(self, index: int) -> bool:
        """Whether a number of the question's is asserted anew, as in "The count is 180"."""
        reading, token = self._reading, self._reading.tokens[index]
        if not reading.expected.numbers or reading.key_at(index - 1) not in ("is", "are", "was", "were"):
            return False
        if any(a.key == reading.key_at(index - 1) and b.key == token.key for a, b in reading.question.pairs):
            return False
        asked = reading.question.tokens
        near = {
            each.key for at in reading.question.places_of((token.key,)) for each in asked[max(0, at - 3) : at]
        }
        return not self._is_count(token) and reading.key_at(index - 2) not in near - FUNCTION_WORDS

    def _is_introduced(self, index: int) -> bool:
        """As the year is in "In 2012, 5 games", which is no list."""
        reading = self._reading
        return (
            index > 0
            and not _ITEM_GAP.search(reading.gap_before(index))
            and ":" not in reading.gap_before(index)
        )

    def _is_subordinate(self, index: int) -> bool:
        """As in "5 out of 750" and "10 - 3 = 7"."""
        reading = self._reading
        before = index - 1 - (reading.key_at(index - 1) == "the")
        if reading.key_at(before) in _BEFORE_A_WHOLE and (
            reading.is_gold(before - 1) or self._is_out_of(before)
        ):
            return True
        last = reading.gold[-1]
        return (
            last.start > index and last.end == len(reading.tokens) and "=" in reading.gap_before(last.start)
        )

    def _is_out_of(self, index: int) -> bool:
        reading = self._reading
        return reading.key_at(index) != "of" or reading.key_at(index - 1) == "out" or index == 0

    def _doubts_word(self, index: int) -> bool:
        reading, token = self._reading, self._reading.tokens[index]
        word = str(token.key)
        if word in self._arguments:
            return False
        is_apt = not is_telling(word) or meaning(word) in reading.question.meanings
        if is_apt and word.isalpha() and len(word) > 2 and self._is_prose(index):
            return False
        if self._is_name(index):
            self.remarks.append(token)
            return reading.expected.has_text or not reading.gold
        is_unit = reading.is_gold(index - 1) and not reading.tokens[index - 1].is_word and token.gap == " "
        return not is_unit and not self._is_adverbial(index) and self._is_beside_gold(index, numbers=False)

    def _is_prose(self, index: int) -> bool:
        """Whether the word is written as one of a sentence or a label, and not as an item."""
        reading, token = self._reading, self._reading.tokens[index]
        gap = reading.gap_before(index + 1)
        is_subject = reading.key_at(index + 1) in _COPULAS
        return token.text.islower() or (
            token.starts_sentence and (":" in gap or (gap == " " and not is_subject))
        )

    def _is_name(self, index: int) -> bool:
        reading, token = self._reading, self._reading.tokens[index]
        if token.text.islower() and not any(map(str.isdecimal, token.text)):
            return False
        if not (token.starts_sentence and token.text.istitle() and token.text.isalpha()):
            return True
        # Any word has a capital here. It matters only where it could stand in the place of a name of gold's.
        return reading.expected.has_text and not self._is_adverbial(index)

    def _is_adverbial(self, index: int) -> bool:
        """As `Looking` is in "Looking at the data", but not `Tangled` in a list or `King` before `is`."""
        reading, word = self._reading, str(self._reading.tokens[index].key)
        gap = reading.gap_before(index + 1)
        leads_on = gap in (" ", ", ", ": ") and reading.key_at(index + 1) not in _COPULAS
        if word.endswith("ly"):
            return leads_on or word == "alphabetically"
        return word.endswith(("ing", "ed")) and leads_on and gap != ", "

    def _is_beside_gold(self, index: int, *, numbers: bool) -> bool:
        """Whether the token is listed next to a gold value of its own kind."""
        reading = self._reading
        for step in (-1, 1):
            other = index + step
            gap = reading.gap_before(max(index, other))
            is_verb = reading.key_at(other) == "to" and str(reading.key_at(index)).endswith(("s", "ed"))
            if reading.key_at(other) in _CONNECTORS and not reading.is_gold(other) and not is_verb:
                other, gap = other + step, ","
                other += step * (reading.key_at(other) in ("the", "a") and not reading.is_gold(other))
            mention = reading.mention_at[other] if reading.is_gold(other) else None
            if mention is None or is_number(mention.value) != numbers or ":" in gap:
                continue
            is_range = numbers and gap.strip() in ("-", "–")
            is_clause = not numbers and "\n" not in gap and not reading.tokens[mention.start].text.islower()
            if is_range or (_ITEM_GAP.search(gap) and not (is_clause and self._runs_on(index, -step))):
                return True
        return False

    def _runs_on(self, index: int, step: int) -> bool:
        """Whether the word is part of a clause, as `volume` is in "By volume, Ubisoft leads"."""
        reading = self._reading
        joined = reading.gap_before(max(index, index + step)) == " "
        return joined and reading.key_at(index + step) in FUNCTION_WORDS

    def _extends_gold(self, index: int) -> bool:
        """As `3` does `Iron Man`."""
        reading = self._reading
        return any(
            reading.is_gold(index + step) and reading.gap_before(max(index, index + step)) in (" ", "-", ": ")
            for step in (-1, 1)
        )

    def _glosses(self) -> Iterator[int]:
        """A gold value said again in brackets, as in "PS (PlayStation)" and "PlayStation (PS)"."""
        reading = self._reading
        for mention in reading.gold:
            if "(" not in reading.gap_before(mention.end) or not isinstance(
                reading.expected.values[mention.value], str
            ):
                continue
            ends = range(mention.end + 1, min(mention.end + _MAX_GLOSS_WORDS, len(reading.tokens)) + 1)
            end = next(
                (end for end in ends if ")" in reading.gap_before(end) or end == len(reading.tokens)), 0
            )
            words = [str(token.key) for token in reading.tokens[mention.end : end]]
            code = "".join(map(str, mention.value))
            if code in words or _abbreviates(code, "".join(words)) or _abbreviates("".join(words), code):
                yield from range(mention.end, end)
        for mention in reading.gold:
            code, before = "".join(map(str, mention.value)), mention.start - 1
            if reading.gap_before(mention.start) == " (" and _abbreviates(code, str(reading.key_at(before))):
                yield before

    def _labels(self) -> Iterator[int]:
        """The words of a table's head, and of the labels that tell a row's cells apart."""
        reading = self._reading
        start = 0
        for index in range(1, len(reading.tokens)):
            gap = reading.tokens[index].gap
            is_label = ":" in gap and index - start <= _MAX_LABEL_WORDS and reading.is_gold(index)
            if (is_label and len(reading.expected.columns) > 1) or ("|" in gap and "--" in gap):
                yield from (each for each in range(start, index) if reading.tokens[each].is_word)
            if "\n" in gap or ":" in gap or "," in gap:
                start = index

    def _position_labels(self) -> set[int]:
        """Numbers that count off the rows, as in "ID 1: ..." and in a table's first column."""
        reading = self._reading
        labels = [
            index
            for index, token in enumerate(reading.tokens)
            if token.kind == "number"
            and reading.is_gold(index + 1)
            and not reading.is_gold(index)
            and reading.gap_before(index + 1).strip(" *")[:1] in (":", "|")
        ]
        is_run = [reading.tokens[index].key for index in labels] == list(range(1, len(labels) + 1))
        return set(labels) if is_run and len(labels) > 1 else set()


def _abbreviates(short: str, long: str) -> bool:
    letters = iter(long)
    return 0 < len(short) <= 4 and short[0] == long[:1] and all(letter in letters for letter in short)
