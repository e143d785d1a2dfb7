"""Step 5 of the corrected rules: do the stated values come from the agent's results or the question?"""

from collections.abc import Iterator, Sequence
from itertools import islice, permutations
from math import fsum, isclose, isfinite

from vakra_engine._core.table import Table
from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.expected import Expected, PhraseSet, value_of
from vakra_engine.scoring.answers.figures import TOLERANCE, states
from vakra_engine.scoring.answers.tokens import Key, Phrase, Token, is_number, tokenize
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import Field, fields_of, is_long
from vakra_engine.scoring.traced_results import TracedResult
from vakra_engine.store.records import Check
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS

_MAX_OPERANDS = 16
_MIN_UNGUESSABLE = 3  # so many right values are not picked from a list by luck
_MAX_ROUNDINGS = 20_000


class Grounds:
    """The results, passages and earlier turns that an answer can rest on."""

    def __init__(self, reference: Reference, sources: Sequence[TracedResult], expected: Expected) -> None:
        """`expected` has the values that the answer states: gold's, or others that are as right."""
        self._reference = reference
        self._expected = expected
        self._sources = sources
        self._results = [source for source in sources if not source.is_retrieval]
        self._question = reference.question

    def check(self, remarks: Sequence[Token], *, matched: bool) -> Check:
        """Check that gold's values, unless they `matched`, and the answer's other `remarks` have a source."""
        if not matched and (lacking := self._unsupported()) is not None:
            return self._without_support(lacking)
        for token in remarks:
            if not self._is_grounded(token):
                return Check("grounding", "undecided", f"{token.text[:40]!r} is not in the agent's results.")
        return Check("grounding", "pass")

    def check_typed(self) -> Check:
        """Check that a typed answer's values have a source. Only a sentence is left undecided."""
        lacking = self._unsupported()
        if lacking is None or (lacking and self._are_read_from_rows(lacking)):
            return Check("grounding", "pass")
        if self._expected.is_prose:
            return self._without_support(lacking)
        named = repr(self._expected.values[lacking[0]])[:60] if lacking else "its empty answer"
        return Check("grounding", "fail", f"Nothing in the agent's results gives {named}, so it is a guess.")

    def check_any_data(self) -> list[Check]:
        """A failure if there is nothing at all for an answer to rest on."""
        if self._sources or self._reference.history or not self._reference.replay.calls:
            return []
        return [Check("grounding", "fail", "No call gave the agent any data, so its answer is a guess.")]

    def _are_read_from_rows(self, values: list[Phrase]) -> bool:
        """Whether the values are in a passage, or in rows with something to pick them by."""
        if self._expected.is_worded and any(each.is_retrieval for each in self._sources):
            return all(map(self._keys.issuperset, values))
        is_lucky = len(self._expected.values) < _MIN_UNGUESSABLE and not self._question.sample_size
        names = {field.name for field in self._expected.fields} - {""}
        held: set[Phrase] = set()
        for source in self._results:
            for field in source.fields if len(source.fields) > 1 or not is_lucky else ():
                cells = {self._as_gold(value_of(cell)) for cell in field.cells}
                may_count = self._question.asks_how_many or source.is_incidental
                held |= (
                    cells
                    if field.name in names or not may_count
                    else {each for each in cells if not is_number(each)}
                )
        return held.issuperset(values)

    def _unsupported(self) -> list[Phrase] | None:
        """Gold's values that no result singles out, or None if there are none."""
        if not self._expected.values:
            is_empty = any(
                not any(map(value_of, field.cells)) for each in self._wanted() for field in each.fields
            )
            return None if is_empty or any(each.row_count == 0 for each in self._results) else []
        lacking = set(self._expected.values)
        for source in self._results:
            for field in source.fields:
                lacking -= self._singled_out(source, field)
        lacking -= self._in_texts(lacking)
        lacking -= self._in_joined_rows(lacking)
        if len(lacking) <= _MAX_OPERANDS:
            lacking = {value for value in lacking if not (is_number(value) and self._follows(value[0]))}
        return list(lacking) or None

    def _wanted(self) -> list[TracedResult]:
        return [source for source in self._results if not source.is_incidental]

    def _singled_out(self, source: TracedResult, field: Field) -> set[Phrase]:
        """Gold's values that this column points to. One picked from a long list may be a guess."""
        gold = self._expected.values
        values = [self._as_gold(value_of(cell)) for cell in field.cells]
        held = {value for value in values if value in gold}
        if source.is_incidental and all(field.name != each.name for each in self._expected.fields):
            held = {value for value in held if not is_number(value)}
        if not held:
            return held
        is_table = isinstance(source.value, Table)
        is_whole = len(source.value) <= PREVIEW_ROWS if source.is_incidental else not is_long(source.value)
        if is_whole and held.issuperset(filter(None, values)):
            return held
        is_ranked = source.value.is_sorted if is_table else self._is_ranked(source)
        if is_ranked and held == set(values[: len(held)]):
            return held
        others = [each for each in source.fields if each is not field]
        rows = [row for row, value in enumerate(values) if value in held][: 10 * len(held)]
        return {
            values[row]
            for row in rows
            if not source.is_incidental and any(self._is_asked(each, row) for each in others)
        }

    def _is_ranked(self, source: TracedResult) -> bool:
        if not self._reference.replay.is_chain:
            return len(source.fields) > 1 or "limit" in source.played.call.arguments
        handle = source.played.call.arguments.get("data_label")
        return any(
            each.played.reply.handle == handle and each.value.is_sorted for each in self._results if handle
        )

    def _is_asked(self, field: Field, row: int) -> bool:
        value = value_of(field.cells[row]) if row < len(field.cells) else ()
        return bool(value and self._question.places_of(value))

    def _as_gold(self, value: Phrase) -> Phrase:
        if (
            is_number(value)
            and value not in self._expected.values
            and len(self._expected.numbers) <= _MAX_OPERANDS
        ):
            close = (each for each in self._expected.numbers if _close(each, value[0]))
            return next(((each,) for each in close), value)
        return value

    def _in_texts(self, values: set[Phrase]) -> set[Phrase]:
        """The values that occur in a passage, or in an earlier turn where gold makes no call."""
        texts = [text for each in self._sources if each.is_retrieval for text in each.fields[0].cells]
        if not self._reference.replay.calls:
            texts += [self._reference.history, self._reference.task.query]
        return _occurring(values, [str(text) for text in texts])

    def _in_joined_rows(self, values: set[Phrase]) -> set[Phrase]:
        """The values found across a row's cells, as when a full name comes as two of them."""
        fitting = [each for each in self._wanted() if len(each.fields[0].cells) == self._expected.row_count]
        rows = (row for each in fitting for row in zip(*(field.cells for field in each.fields), strict=False))
        names = {value for value in values if not is_number(value)}
        return _occurring(names, [" ".join(map(str, row)) for row in rows]) if names else names

    def _follows(self, number: Key) -> bool:
        return any(_close(number, each) for each in self._derived)

    @lazy
    def _derived(self) -> list[float]:
        """Counts and summaries of results, and one step of arithmetic on results that are single numbers."""
        operands: list[float] = []
        summaries: list[float] = []
        for source in self._results:
            # The rows that a made-up value selects are as likely to be gold's number by chance.
            count = None if source.guessed else source.row_count
            if count is not None and (count != 1 or isinstance(source.value, Table | list)):
                operands.append(count)
            for field in () if source.is_incidental else source.fields:
                numbers = [cell for cell in field.cells if isinstance(cell, int | float) and _is_finite(cell)]
                if len(field.cells) == 1:
                    operands += numbers
                elif source.row_count is not None and not is_long(source.value):
                    summaries += _summaries(field, numbers)
        counts = [] if self._reference.starting_rows is None else [self._reference.starting_rows]
        operands = [*list(dict.fromkeys(operands))[-_MAX_OPERANDS:], *counts]
        asked = [token.value for token in self._question.tokens if token.kind == "number" and token.value > 1]
        scaled = [each for a in operands for b in asked[:_MAX_OPERANDS] for each in (a * b, a / b)]
        return [
            *operands,
            *summaries,
            *scaled,
            *(c for a, b in permutations(operands, 2) for c in _combined(a, b)),
        ]

    def _without_support(self, lacking: list[Phrase]) -> Check:
        """Fail a guess. Leave undecided a value that the agent did see, or could have worked out."""
        absent = [value for value in lacking if not self._keys.issuperset(value)]
        has_rows = any(
            each.is_retrieval or len(each.fields[0].cells) > 1
            for each in self._sources
            if not each.is_incidental
        )
        has_rows = has_rows or any((each.row_count,) in absent for each in self._results)
        may_be_worked_out = has_rows and all(map(is_number, absent))
        if (self._sources and (self._expected.is_prose or may_be_worked_out)) or (lacking and not absent):
            return Check(
                "grounding", "undecided", "The agent's results do not single out the values it states."
            )
        named = repr(self._expected.values[absent[0]])[:60] if absent else "Its empty answer"
        return Check("grounding", "fail", f"{named} is not in the agent's results, so it is a guess.")

    def _is_grounded(self, token: Token) -> bool:
        if token.key in self._keys:
            return True
        seen = (key for key in self._keys if isinstance(key, float))
        return token.kind == "number" and any(
            states(token, number) for number in (*islice(seen, _MAX_ROUNDINGS), *self._derived)
        )

    @lazy
    def _keys(self) -> set[Key]:
        """Every word and number that the agent was given or shown."""
        keys = {*self._question.keys, *(token.key for token in tokenize(self._reference.history))}
        for field in self._all_fields():
            keys.update(key for cell in {field.name, *field.cells} for key in value_of(cell))
        return keys

    def _all_fields(self) -> Iterator[Field]:
        if (opening := self._reference.replay.opening) and not opening.failed:
            yield from fields_of(opening.value, PREVIEW_ROWS)
        for source in self._sources:
            yield from source.fields


def _occurring(values: set[Phrase], texts: Sequence[str]) -> set[Phrase]:
    if not values or not texts:
        return set()
    phrases, tokens = PhraseSet(values), tokenize("\n".join(texts))
    return {phrases.longest(tokens, start, "") for start in range(len(tokens))}


def _summaries(field: Field, numbers: Sequence[float]) -> list[float]:
    distinct = [len(set(field.cells))]
    if not numbers:
        return [*distinct]
    return [*distinct, fsum(numbers), fsum(numbers) / len(numbers), min(numbers), max(numbers)]


def _combined(a: float, b: float) -> list[float]:
    return [a + b, a - b, a * b, *((a / b, 100 * a / b, 100 * (a - b) / b) if b else ())]


def _is_finite(number: float) -> bool:
    return abs(number) < 1e150 and isfinite(number)


def _close(a: Key, b: Key) -> bool:
    return not isinstance(a, str) and not isinstance(b, str) and isclose(a, b, rel_tol=TOLERANCE)
