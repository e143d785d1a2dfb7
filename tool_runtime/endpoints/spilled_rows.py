"""Keeps the rows of a large result in a memory-mapped file, and reads them back a batch at a time."""

import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, overload

import msgspec

from vakra_engine.data.helpers.cache import view_of

Cells = tuple[Any, ...]
Rows = Sequence[Cells]

_decode = msgspec.msgpack.Decoder(list[Cells]).decode
_CHARACTERS_AROUND_A_ROW = 4  # the least that a reply adds: a comma, a line break and indentation


class ReplyTooLarge(Exception):
    """The result has more characters than a reply may have."""


class SpilledRows(Sequence[Cells]):
    """Rows stored as one MessagePack array for each batch.

    Batch `n` starts at row `row_starts[n]` and at byte `byte_starts[n]`. Both lists end with the total.
    """

    def __init__(self, content: memoryview, row_starts: list[int], byte_starts: list[int]) -> None:
        self.content = content
        self.row_starts = row_starts
        self.byte_starts = byte_starts

    @classmethod
    def write(cls, batches: Iterable[Rows], max_characters: int) -> "SpilledRows":
        """Write the batches to a temporary file, which has no name and so cannot be left behind."""
        row_starts, byte_starts = [0], [0]
        with tempfile.TemporaryFile() as file:
            for batch in batches:
                row_starts.append(row_starts[-1] + len(batch))
                byte_starts.append(byte_starts[-1] + file.write(msgspec.msgpack.encode(batch)))
                if byte_starts[-1] + _CHARACTERS_AROUND_A_ROW * row_starts[-1] > max_characters:
                    raise ReplyTooLarge
            return cls(view_of(file), row_starts, byte_starts)

    @classmethod
    def of(cls, rows: Rows) -> "SpilledRows":
        """Any rows in this form. A list becomes one batch, held in memory."""
        if isinstance(rows, SpilledRows):
            return rows
        content = msgspec.msgpack.encode(rows)
        return cls(memoryview(content), [0, len(rows)], [0, len(content)])

    def batches(self, wanted: range) -> Iterator[list[Cells]]:
        """The rows in the range, in batches that are never empty."""
        position = wanted.start
        while position < wanted.stop:
            number = bisect_right(self.row_starts, position) - 1
            first = self.row_starts[number]
            batch = _decode(self.content[self.byte_starts[number] : self.byte_starts[number + 1]])
            yield batch[position - first : wanted.stop - first]
            position = self.row_starts[number + 1]

    def __len__(self) -> int:
        return self.row_starts[-1]

    def __iter__(self) -> Iterator[Cells]:
        return chain.from_iterable(self.batches(range(len(self))))

    @overload
    def __getitem__(self, index: int) -> Cells: ...
    @overload
    def __getitem__(self, index: slice) -> list[Cells]: ...
    def __getitem__(self, index: int | slice) -> Cells | list[Cells]:
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return self[wanted : wanted + 1][0]
        return list(chain.from_iterable(self.batches(wanted)))
