"""Compares the value of a typed answer with gold's rows, in whichever layout it gives them."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise, permutations, zip_longest
from typing import Any, NamedTuple

from vakra_engine._core.answer_rows import GoldRows
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.question import Question
from vakra_engine.scoring.answers.tokens import Phrase
from vakra_engine.scoring.results import fields_of
from vakra_engine.scoring.typed.cells import exact, is_percent, rewords, without_unit, written
from vakra_engine.store.records import Outcome

Rows = list[tuple[Any, ...]]
_MAX_ARRANGEMENTS = 120
_MAX_REWORDED = 100


class Ranking(NamedTuple):
    """Gold's rows, then those that tie with its last. Rows that tie have the same rank."""

    rows: Rows
    ranks: list[int]


class Comparison(NamedTuple):
    outcome: Outcome
    detail: str = ""
    stated: Rows | None = None  # where a pass gives other rows than all of gold's
    paired: int = -1  # how many rows were right, to explain a failure by its likeliest layout


def compare_typed(
    value: Any, expected: Expected, question: Question, ranking: Ranking | None = None
) -> Comparison:
    """Compare a decoded JSON value with gold. It is undecided only if it may be gold in other words."""
    layouts = list(_layouts(value, expected))
    best = _compare(layouts, expected, question, ranking)
    if best.outcome == "pass":
        return best
    if expected.is_prose:
        return Comparison("undecided", "Gold is prose, and the answer has other words.")
    others = _in_golds_words({cell for row in layouts[0] for cell in row}, expected, question)
    reworded = [[tuple([others.get(cell, cell) for cell in row]) for row in rows] for rows in layouts]
    if others and _compare(reworded, expected, question, ranking).outcome == "pass":
        return Comparison("undecided", "The answer may mean gold's values in other words.")
    return best


def _compare(
    layouts: list[Rows], expected: Expected, question: Question, ranking: Ranking | None
) -> Comparison:
    has_percent = any(is_percent(cell) for row in layouts[0] for cell in row)
    best = Comparison("fail", "The answer gives a percentage, and gold is none.")
    for rows in _gold_forms(ranking.rows if ranking else expected.rows, expected, question, has_percent):
        gold = _Gold(rows, ranking, expected, question)
        for given in chain.from_iterable(_arrangements(each, gold) for each in layouts):
            if (found := gold.compare(given)).outcome == "pass":
                return found
            best = max(best, found, key=lambda each: each.paired)
    is_apart = not expected.aligned and len(expected.fields) > 1 and expected.row_count > 1
    if is_apart and _has_each_column(layouts, expected, question):
        return Comparison("pass")
    return best


def _layouts(value: Any, expected: Expected) -> Iterator[Rows]:
    """The value's rows: as it has them, as a list of columns, and cut from a flat list."""
    fields = fields_of(value)
    names = [field.name for field in expected.fields]
    if len(names) == len(fields) > 1 and len(set(names) & {field.name for field in fields}) == len(names):
        fields.sort(key=lambda field: names.index(field.name))
        yield [_Labelled(row) for row in zip(*(field.cells for field in fields), strict=False)]
        return
    rows = list(zip_longest(*(field.cells for field in fields)))
    yield rows
    if len(fields) > 1 or len(rows) > 1:
        yield [tuple(field.cells) for field in fields]
    width = len(names)
    if len(fields) == 1 and 1 < width < len(rows) and len(rows) % width == 0:
        yield [tuple(fields[0].cells[at : at + width]) for at in range(0, len(rows), width)]


class _Labelled(tuple[Any, ...]):
    """A row whose cells have gold's column names, so that they cannot be taken in another order."""


def _arrangements(rows: Rows, gold: "_Gold") -> Iterator[Rows]:
    """The rows, then with their columns in other orders. Nothing tells numbers apart, so they keep theirs."""
    yield rows
    first = max(rows[:10], key=lambda row: sum(map(bool, map(written, row))), default=())
    if isinstance(first, _Labelled) or len(first) > 2 * gold.width:
        return
    numbers = [at for at, cell in enumerate(first) if [type(key) for key in written(cell)] == [tuple]]
    for order in islice(permutations(range(len(first))), 1, _MAX_ARRANGEMENTS):
        if [at for at in order if at in numbers] == numbers and gold.has([first[at] for at in order]):
            yield [tuple([row[at] for at in order]) for row in rows]


def _gold_forms(
    rows: Rows, expected: Expected, question: Question, has_percent: bool
) -> Iterator[list[list[Phrase]]]:
    """The keys of gold's cells: as they are, then in each other form that would state them."""
    cells = [[exact(cell) for cell in row] for row in rows]
    numbers = [key for row in cells for cell in row for key in cell if isinstance(key, float)]
    is_small = not expected.is_percentage and all(abs(number) <= 1 for number in numbers)
    is_fraction = bool(numbers) and is_small and not question.asks_a_percentage
    is_count = question.asks_how_many and len(expected.fields) == 1
    if not (has_percent and (is_count or is_fraction)) or any(map(is_percent, rows[0] if rows else ())):
        yield cells
        yield from _shorter_forms(cells, expected, question)
    if not numbers or is_count:
        return
    if (is_small and (has_percent or question.asks_a_share)) or (
        has_percent and not question.asks_a_percentage
    ):
        yield _scaled(cells, 100)
    elif question.asks_a_percentage and not has_percent:
        yield _scaled(cells, 0.01)


def _scaled(cells: list[list[Phrase]], factor: float) -> list[list[Phrase]]:
    def scale(cell: Phrase) -> Phrase:
        return (cell[0] * factor,) if len(cell) == 1 and isinstance(cell[0], float) else cell

    return [[scale(cell) for cell in row] for row in cells]


def _shorter_forms(
    cells: list[list[Phrase]], expected: Expected, question: Question
) -> Iterator[list[list[Phrase]]]:
    """Gold without times of day that nothing needs, and without a column that repeats the question."""
    if expected.times and not expected.needed_times(asked="time" in question.keys):
        yield [[cell[:1] if cell[:1] in expected.times else cell for cell in row] for row in cells]
    columns = [set(column) for column in zip(*cells, strict=True)]
    kept = [at for at, each in enumerate(columns) if len(each) > 1 or not question.places_of(min(each))]
    if 0 < len(kept) < len(columns) and len(cells) > 1:
        yield [[row[at] for at in kept] for row in cells]


class _Gold:
    """One form of gold's rows. A row's cells are joined, so either side may split a name."""

    def __init__(
        self, cells: list[list[Phrase]], ranking: Ranking | None, expected: Expected, question: Question
    ) -> None:
        self.width = len(expected.fields)
        self._rows = ranking.rows if ranking else expected.rows
        self._question = question
        keys = [tuple(chain.from_iterable(row)) for row in cells]
        firsts: dict[Phrase, int] = {}
        for at, key in enumerate(keys):
            firsts.setdefault(key, at)
        self._index = GoldRows(list(firsts))
        self._firsts = list(firsts.values())
        self._ranks = [ranking.ranks[at] if ranking else at for at in self._firsts]
        # A row of nulls need not be stated.
        self._wanted = [
            place for place, (key, at) in enumerate(firsts.items()) if key and at < expected.row_count
        ]
        self._is_limited = len(keys) > expected.row_count

    def has(self, row: Sequence[Any]) -> bool:
        return self._pair([row]) != [-1]

    def compare(self, rows: Rows) -> Comparison:
        if not self._wanted and not any(written(cell) for row in rows for cell in row):
            return Comparison("pass")
        places = self._pair(rows)
        paired = len(places) - places.count(-1)
        if paired < len(places):
            detail = f"The answer has {_shown(rows[places.index(-1)])}, which is not in gold."
            return Comparison("fail", detail, paired=paired)
        given = dict.fromkeys(places)
        if (lacking := self._lacking(given)) is not None:
            return Comparison(
                "fail", f"The answer does not state {_shown(self._row(lacking))}.", paired=paired
            )
        ranks = [self._ranks[place] for place in given]
        if self._question.asks_an_order and any(a > b for a, b in pairwise(ranks)):
            return Comparison(
                "fail", "The question asks for an order, and the answer's is not gold's.", None, paired
            )
        return Comparison(
            "pass", stated=None if given.keys() == {*self._wanted} else [*map(self._row, given)]
        )

    def _lacking(self, given: dict[int, None]) -> int | None:
        """A row that is needed and not given. Any member of a tie, or of a sample, may stand for another."""
        lacking = [place for place in self._wanted if place not in given]
        if not lacking:
            return None
        count = sum(any(map(written, self._row(place))) for place in given)
        size = self._question.sample_size
        if size is not None and size < len(self._wanted):
            return None if count >= size else lacking[0]
        is_tied = self._is_limited and self._ranks[lacking[0]] == self._ranks[-1]
        return None if is_tied and count >= len(self._wanted) else lacking[0]

    def _pair(self, rows: Sequence[Sequence[Any]]) -> list[int]:
        return self._index.pair([tuple(chain.from_iterable(map(written, row))) for row in rows])

    def _row(self, place: int) -> tuple[Any, ...]:
        return self._rows[self._firsts[place]]


def _has_each_column(layouts: list[Rows], expected: Expected, question: Question) -> bool:
    """Where gold's columns were fetched apart and share no rows, each is compared as a list of its own."""
    golds = [expected.with_fields([field]) for field in expected.fields]
    for rows in layouts:
        columns = [[(cell,) for cell in column if cell is not None] for column in zip(*rows, strict=True)]
        if len(columns) == len(golds) and all(
            _compare([column], gold, question, None).outcome == "pass"
            for column, gold in zip(columns, golds, strict=True)
        ):
            return True
    return False


def _in_golds_words(cells: set[Any], expected: Expected, question: Question) -> dict[Any, Any]:
    """For each cell that may be one of gold's in other words, that one."""
    others = {cell: bare for cell in cells if (bare := without_unit(cell, question.keys)) != cell}
    golds = list(islice(dict.fromkeys(chain.from_iterable(expected.rows)), _MAX_REWORDED))
    for cell in cells if len(cells) <= _MAX_REWORDED and not question.asks_how_many else ():
        words = set(exact(cell))
        for gold in golds:
            # A person who words an answer may give more or less of a name than the agent does.
            is_part = expected.is_worded and words and (words <= {*exact(gold)} or words >= {*exact(gold)})
            if exact(gold) != exact(cell) and (is_part or rewords(cell, gold)):
                others.setdefault(cell, gold)
    return others


def _shown(row: Sequence[Any]) -> str:
    return ", ".join(repr(cell) if isinstance(cell, str) else str(cell) for cell in row[:10])[:80]
