"""The gold values, prepared for finding in text."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.tokens import Key, Phrase, Token, tokenize
from vakra_engine.scoring.results import Cell, Field, is_missing

_MIDNIGHT = "00:00:00"
_MAX_REMEMBERED_CHARS = 100
_PROSE_WORDS = 4
_LARGEST = 1e300


class PhraseSet:
    """Finds the longest of its phrases at a place in a text."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._root: dict[Key | None, Any] = {}
        for phrase in phrases:
            node = self._root
            for key in phrase:
                node = node.setdefault(key, {})
            node[None] = phrase
        self.starts = self._root.keys()

    def longest(self, tokens: Sequence[Token], start: int, breaks: str = "\n") -> Phrase:
        """The phrase does not run across any of the marks in `breaks`."""
        node, found = self._root.get(tokens[start].key), ()
        while node is not None:
            found = node.get(None, found)
            start += 1
            if start == len(tokens) or any(mark in tokens[start].gap for mark in breaks):
                break
            node = node.get(tokens[start].key)
        return found


class Expected:
    """What a right answer states.

    Args:
        aligned: Whether the cells at one position of each field belong together.
        is_worded: Whether gold is someone's wording, and not a result of the database.
        is_percentage: Whether gold's calls multiply by 100, so that its number cannot be a fraction.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        *,
        aligned: bool = True,
        is_worded: bool = False,
        is_percentage: bool = False,
    ) -> None:
        self.fields = fields
        self.aligned = aligned and len({len(field.cells) for field in fields}) == 1
        self.is_worded = is_worded
        self.is_percentage = is_percentage
        self.row_count = max(len(field.cells) for field in fields)

    def with_fields(self, fields: Sequence[Field]) -> "Expected":
        return Expected(
            fields, aligned=self.aligned, is_worded=self.is_worded, is_percentage=self.is_percentage
        )

    def with_rows(self, rows: Sequence[Sequence[Cell]]) -> "Expected":
        return self.with_fields(
            [Field(name, [row[at] for row in rows]) for at, (name, _) in enumerate(self.fields)]
        )

    @lazy
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip_longest(*(field.cells for field in self.fields)))

    @lazy
    def is_prose(self) -> bool:
        """Whether gold is a sentence, whose words a right answer need not share."""
        return self.is_worded and len(self.rows) == 1 and len(str(self.rows[0][0]).split()) >= _PROSE_WORDS

    @lazy
    def _phrases(self) -> dict[Cell, Phrase]:
        cells = dict.fromkeys(cell for field in self.fields for cell in field.cells)
        return {cell: value_of(cell) for cell in cells}

    @lazy
    def columns(self) -> list[list[Phrase]]:
        """Each cell's value. That of a null, or of a text without letters or digits, is empty."""
        return [[self._phrases[cell] for cell in field.cells] for field in self.fields]

    @lazy
    def values(self) -> dict[Phrase, Cell]:
        return {phrase: cell for cell, phrase in self._phrases.items() if phrase}

    @lazy
    def phrase_set(self) -> PhraseSet:
        return PhraseSet(self.values)

    @lazy
    def numbers(self) -> list[float]:
        return sorted(key for key, *more in self.values if not more and not isinstance(key, str))

    @lazy
    def has_text(self) -> bool:
        return len(self.numbers) < len(self.values)

    @lazy
    def breaks(self) -> str:
        """The marks that part a list's items, and stand inside none of gold's values."""
        texts = "".join(cell for cell in self.values.values() if isinstance(cell, str))
        return "".join(mark for mark in ("\n" if self.row_count == 1 else "\n,") if mark not in texts)

    @lazy
    def times(self) -> dict[Phrase, set[str]]:
        """The times of day that go with each date."""
        times: dict[Phrase, set[str]] = {}
        for cell, value in self._phrases.items():
            if (
                isinstance(cell, str)
                and len(value) == 1
                and ":" in cell
                and _is_moment(tokens := tokenize(cell))
            ):
                times.setdefault(value, set()).add(str(tokens[1].key))
        return times

    def needed_times(self, *, asked: bool) -> set[str]:
        """A date alone states a moment, unless the time was asked for or tells two moments apart."""
        return {time for times in self.times.values() if asked or len(times) > 1 for time in times} - {
            _MIDNIGHT
        }

    @lazy
    def counts(self) -> set[Key]:
        """The numbers that say how many values there are."""
        if not self.values:
            return {0}
        distinct_rows = {len(set(zip(*self.columns, strict=True)))} if self.aligned else set()
        return {self.row_count, *distinct_rows, *(len(set(column) - {()}) for column in self.columns)}

    @property
    def is_nothing(self) -> bool:
        """Whether `None` states it."""
        return not self.values or list(self.values) == [(0,)]


def value_of(cell: Cell) -> Phrase:
    """A cell as the keys of its tokens. A moment is its date."""
    if is_missing(cell) or isinstance(cell, bytes):
        return ()
    if isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < _LARGEST:
        return (cell,)
    text = str(cell)
    return _short_text_value(text) if len(text) <= _MAX_REMEMBERED_CHARS else _text_value(text)


def _text_value(text: str) -> Phrase:
    tokens = [token for token in tokenize(text) if not token.is_numbering]
    return (tokens[0].key,) if _is_moment(tokens) else tuple([token.key for token in tokens])


_short_text_value = lru_cache(maxsize=16_384)(_text_value)


def _is_moment(tokens: Sequence[Token]) -> bool:
    return len(tokens) == 2 and tokens[0].kind == "date" and tokens[1].kind == "time"
