"""The names and figures that an answer has besides gold's, and what the data says of each."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise, starmap

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.figures import states
from vakra_engine.scoring.answers.objections import Objection, is_in_order, unsure
from vakra_engine.scoring.answers.reading import Mention, Reading
from vakra_engine.scoring.answers.tokens import Token, is_number
from vakra_engine.scoring.answers.vocabulary import (
    FRAMING_WORDS,
    NEGATIONS,
    QUALIFIERS,
    UNIT_WORDS,
    is_telling,
    stem,
)

_PLAIN_WORDS = FRAMING_WORDS | NEGATIONS | QUALIFIERS | UNIT_WORDS | {"null", "nan", "n", "pm", "t", "e"}
_ITEM_GAP = re.compile(r"[,;/|\n]")
_LIST_GAP = re.compile(r"[,;\n]")
_TABLE_RULE = re.compile(r"\| ?:?--")
_MAX_CONVERSION_WORDS = 7
_COPULAS = ("is", "are", "was", "were")


class Extras:
    """Sorts the rest of an answer into objections and `remarks`, which only need to be grounded."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.remarks: list[Token] = []

    def objections(self) -> Iterator[Objection]:
        reading = self._reading
        for mention in reading.mentions:
            if mention.role not in ("gold", "echo", "count"):
                yield from self._weigh_value(mention)
        for at in reading.loose:
            token = reading.tokens[at]
            if token.idle or not (self._doubts_word(at) if token.is_word else self._doubts_figure(at)):
                continue
            yield self._extra(token.text, is_item=not token.is_word and self._is_listed(at, at + 1))
        if len(reading.gold) > 1 and self._positions and not is_in_order(reading):
            yield unsure("The answer numbers gold's values in another order.")
        if self._is_bare_list():
            yield unsure("The answer lists gold's values among others, and does not say which it means.")

    def _is_bare_list(self) -> bool:
        """Whether gold's values and some other value, of any kind, are items with no word attached."""
        reading = self._reading

        def is_item(start: int, end: int) -> bool:
            edges = (at for at in (start, end) if 0 < at < len(reading.tokens))
            return all(_LIST_GAP.search(gap) and "|" not in gap for gap in map(reading.gap_before, edges))

        others = chain(
            ((each.start, each.end) for each in reading.mentions if each.role not in ("gold", "echo")),
            ((at, at + 1) for at in reading.loose if not reading.tokens[at].is_word),
        )
        return (
            bool(reading.gold)
            and all(is_item(each.start, each.end) for each in reading.gold)
            and any(starmap(is_item, others))
        )

    def _extra(self, text: str, *, is_item: bool) -> Objection:
        """An item of gold's kind in gold's list is wrong, unless the answer also gives gold's value alone."""
        reading = self._reading
        is_one_list = len(reading.gold) <= reading.expected.row_count * len(reading.expected.columns)
        is_wrong = is_item and is_one_list and (reading.expected.row_count > 1 or reading.expected.has_text)
        return Objection(
            "fail" if is_wrong else "undecided", f"Beside gold's values, the answer has {text[:40]!r}."
        )

    def _weigh_value(self, mention: Mention) -> Iterator[Objection]:
        reading = self._reading
        is_listed = self._is_listed(mention.start, mention.end) and reading.expected.has_text
        is_asked = reading.question.places_of(mention.value) or all(
            map(self._is_ordinary, reading.tokens[mention.start : mention.end])
        )
        if is_asked or mention.role == "context":
            is_answer = (
                reading.key_at(mention.start - 1) in _COPULAS and self._leads(mention.start) and not is_asked
            )
            is_doubt = reading.expected.has_text and (
                is_answer or (is_listed and reading.expected.row_count > 1)
            )
        else:
            is_doubt = mention.role != "other" or reading.expected.has_text or not reading.gold
        if is_doubt and not is_asked and self._displaces_gold(mention):
            yield Objection(
                "fail", f"The answer gives {reading.text_of(mention)[:40]!r}, and gold's value second."
            )
        elif is_doubt:
            yield self._extra(
                reading.text_of(mention), is_item=is_listed and mention.role == "rival" and not is_asked
            )

    @lazy
    def _rivals(self) -> list[Mention]:
        return [mention for mention in self._reading.mentions if mention.role == "rival"]

    def _displaces_gold(self, mention: Mention) -> bool:
        """Whether the only rival is stated first, and gold's one value only later in the same sentence."""
        reading = self._reading
        if self._rivals != [mention] or len(reading.gold) != 1 or reading.expected.row_count > 1:
            return False
        between = reading.tokens[mention.end : reading.gold[0].start + 1]
        is_stated = reading.key_at(mention.start - 1) in ("", "by", *_COPULAS)
        is_compared = any(not token.is_word for token in between[:-1]) or "but" in reading.loose_keys
        return is_stated and len(between) > 2 and not (is_compared or any(t.starts_sentence for t in between))

    def _leads(self, at: int) -> bool:
        return not self._reading.gold or at < self._reading.gold[0].start

    def _is_ordinary(self, token: Token) -> bool:
        reading = self._reading
        if (
            token.key in _PLAIN_WORDS
            or reading.question.has(token.key)
            or token.key in reading.setting.arguments()
        ):
            return True
        return token.text.islower() and isinstance(token.key, str) and stem(token.key) in reading.terms

    def _doubts_word(self, at: int) -> bool:
        reading, token = self._reading, self._reading.tokens[at]
        word, following = str(token.key), reading.gap_before(at + 1)
        if self._is_ordinary(token):
            # A list may end in a word of the question's: "Blue and Gold", for the eyes of gold statues.
            is_item = (
                reading.expected.row_count > 1
                and reading.expected.has_text
                and word in reading.question.telling
            )
            return is_item and not self._leads(at) and self._is_listed(at, at + 1)
        is_label = ":" in following or "|" in following or (len(word) == 1 and "\n" in token.gap)
        is_plain = word.isalpha() and not reading.is_new(word) and (is_label or len(word) > 2)
        if is_plain or at in reading.glosses or at < self._header_end or word.rstrip("²³") in UNIT_WORDS:
            return False
        if token.text.islower() and word.isalpha():
            return reading.expected.has_text and self._is_listed(at, at + 1)
        # A sentence's first word has a capital anyway, so it is a name only if it could be gold's rival.
        if token.starts_sentence and token.text.istitle() and word.isalpha():
            is_subject = following != " " or reading.key_at(at + 1) in _COPULAS or reading.is_gold(at + 1)
            is_item = self._is_listed(at, at + 1) or reading.key_at(at + 1) in _COPULAS
            is_adverbial = word.endswith(("ly", "ing", "ed")) and not is_item
            if (
                not reading.expected.has_text
                or is_adverbial
                or not (is_subject or is_telling(str(reading.key_at(at + 1))))
            ):
                return False
        self.remarks.append(token)
        return reading.expected.has_text or not reading.gold

    def _doubts_figure(self, at: int) -> bool:
        reading, token = self._reading, self._reading.tokens[at]
        expected, previous = reading.expected, reading.key_at(at - 1)
        if token.kind == "time":
            times = {time for value in reading.stated for time in expected.times.get(value, ())}
            return token.key not in {*times, *(f"{time[:5]}:00" for time in times or ["00:00"])}
        if at in self._positions or previous == "step" or reading.key_at(at + 1) in ("decimal", "decimals"):
            return False
        is_listed = self._is_listed(at, at + 1) and bool(expected.numbers)
        if token.key in reading.question.keys or token.key in reading.setting.arguments():
            is_asserted = (
                previous in _COPULAS
                and reading.gap_before(at + 1) != " "
                and not reading.question.has(reading.key_at(at - 2))
            )
            return is_listed or ((is_asserted or self._stands_as_answer(at)) and bool(expected.numbers))
        if (self._is_count(token) and not is_listed) or self._is_conversion(at):
            return False
        if token.kind != "number" or not any(states(token, each) for each in reading.setting.row_numbers):
            self.remarks.append(token)
        touches = any(
            reading.is_gold(at + step) and reading.gap_before(max(at, at + step)) in (" ", "-", "–", "/")
            for step in (-1, 1)
        )
        is_miscount = (
            expected.row_count > 1 and self._leads(at) and reading.question.has(reading.key_at(at + 1))
        )
        if is_listed or touches or is_miscount or not reading.gold:
            return True
        if token.kind != "number":
            return any(reading.tokens[mention.start].kind == token.kind for mention in reading.gold[:1])
        return bool(expected.numbers) and not self._is_working(at)

    def _is_working(self, at: int) -> bool:
        """Whether a number cannot be the answer: "5 out of 750", "10 - 3 = 7", a count beside a share."""
        reading, token = self._reading, self._reading.tokens[at]
        before = at - 1 - (reading.key_at(at - 1) in ("the", "all"))
        if reading.key_at(before) in ("of", "among", "from", "across") and not reading.is_gold(at - 1):
            return (
                reading.key_at(before) != "of"
                or reading.is_gold(before - 1)
                or reading.key_at(before - 1) in ("out", "")
            )
        gold = reading.tokens[reading.gold[-1].start]
        is_fine = gold.percent or gold.step < 1
        if len(reading.expected.values) == 1 and is_fine and token.step >= 1 and not token.percent:
            return not reading.question.asks_how_many
        return self._last_result > at

    @lazy
    def _last_result(self) -> int:
        """The place of gold's number after the answer's last `=`, or -1."""
        results = [
            at for at, token in enumerate(self._reading.tokens) if "=" in token.gap or "≈" in token.gap
        ]
        return results[-1] if results and self._reading.is_gold(results[-1]) else -1

    @lazy
    def _gold_ends(self) -> set[int]:
        return {mention.end for mention in self._reading.gold}

    def _is_conversion(self, at: int) -> bool:
        """Whether it is in brackets that give gold's number in other units: "198 cm (about 6 ft 6 in)"."""
        reading = self._reading
        ends = [end for end in range(at, at - _MAX_CONVERSION_WORDS, -1) if end in self._gold_ends]
        span = range(ends[0], at + 1) if ends else ()
        marks = "".join(map(reading.gap_before, span)).strip("* ")
        return marks.startswith("(") and ")" not in marks and reading.key_at(at + 1) in UNIT_WORDS | {"in"}

    def _stands_as_answer(self, at: int) -> bool:
        """Whether a given number leads, and counts something other than it does in the question."""
        reading, asked = self._reading, self._reading.question.tokens
        key, following = reading.tokens[at].key, reading.key_at(at + 1)
        is_repeated = any(a.key == key and b.key == following for a, b in pairwise(asked))
        is_placed = any(b.key == key and a.key == reading.key_at(at - 1) for a, b in pairwise(asked))
        counts = reading.gap_before(at + 1).strip("*") == " " and following in reading.question.telling
        return self._leads(at) and counts and str(following).endswith("s") and not (is_repeated or is_placed)

    def _is_count(self, token: Token) -> bool:
        """How many values there are, how many are given, or how many more."""
        expected = self._reading.expected
        if token.value <= 0 or (expected.row_count == 1 and not expected.has_text):
            return False
        return token.key in (self._given, *expected.counts) or token.value + self._given in expected.counts

    @lazy
    def _given(self) -> int:
        return max(
            len(self._reading.stated.keys() & set(column)) for column in self._reading.expected.columns
        )

    def _is_listed(self, start: int, end: int) -> bool:
        """Whether these tokens are a whole item of a list, next to a gold value of their own kind."""
        reading, is_figure = self._reading, not self._reading.tokens[start].is_word and end == start + 1
        beside = False
        for other, gap, step in (
            (start - 1, reading.gap_before(start), -1),
            (end, reading.gap_before(end), 1),
        ):
            if reading.key_at(other) == "and" and not reading.is_gold(other):
                other, gap = other + step, ","
            mention = reading.mention_at[other] if 0 <= other < len(reading.tokens) else None
            is_parted = (
                _ITEM_GAP.search(gap) and not any(mark in gap for mark in ":(") and not gap.startswith(".")
            )
            if is_parted and mention and mention.role == "gold" and is_number(mention.value) == is_figure:
                beside = True
            elif (
                gap.strip("*") == " "
                and not (mention and mention.role == "rival")
                and not (step < 0 and reading.key_at(other) in _COPULAS)
            ):
                return False
        return beside

    @lazy
    def _header_end(self) -> int:
        """Where the rows of a Markdown table start, if it gives gold's values. Else 0."""
        rules = (at for at, token in enumerate(self._reading.tokens) if _TABLE_RULE.search(token.gap))
        end = next(rules, 0)
        return end if end and self._leads(end - 1) else 0

    @lazy
    def _positions(self) -> set[int]:
        """Numbers that count off the rows, as in "ID 1: ..." and in a table's first column."""
        reading = self._reading
        labels = [
            at
            for at in reading.loose
            if reading.is_gold(at + 1)
            and reading.tokens[at].kind == "number"
            and reading.gap_before(at + 1).strip(" *")[:1] in (":", "|")
        ]
        is_run = [reading.tokens[at].key for at in labels] == list(range(1, len(labels) + 1))
        return set(labels) if is_run and len(labels) > 1 else set()
