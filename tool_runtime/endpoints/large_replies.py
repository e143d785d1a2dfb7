"""A reply whose rows stay in a file. Its text, value and columns are made from them only when read."""

import json
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from vakra_engine._core.builder import vectors_from_rows
from vakra_engine._core.table import Column, Table
from vakra_engine.data.catalog.shapes import Array, Cell, Concat, Each, Object, Position, Row, Shape
from vakra_engine.data.helpers.errors import TaskTooLarge
from vakra_engine.tool_runtime.endpoints.replies import json_reply, values_of
from vakra_engine.tool_runtime.endpoints.spilled_rows import SpilledRows
from vakra_engine.tool_runtime.protocol import LazyReply

_SCALAR_SHAPES = (Cell, Position, Concat)


class LargeResult:
    """Spilled rows in the shape of a reply. `constants` are the floats that the shape itself holds."""

    def __init__(
        self, shape: Shape, rows: SpilledRows, constants: tuple[float, ...], skipped: int = 0
    ) -> None:
        self.shape = shape
        self.rows = rows
        self._constants = constants
        self._skipped = skipped  # items before its own, if it is a part of a list
        self._table: Table | None = None
        self._lock = threading.Lock()

    def text_pieces(self) -> Iterator[str]:
        """The reply's text, a batch of rows at a time. Raises as `reply_to` does."""
        return self._pieces(self.shape, "\n")

    def table(self) -> Table | None:
        """The cells as core columns, or None if the reply is not one list of like rows."""
        with self._lock:
            if self._table is None and (layout := self._layout()):
                self._table = self._build_table(*layout)
            return self._table

    def only_list(self) -> tuple[str, Each, range] | None:
        """The key, shape and rows of the reply's only member, if that is a list of rows."""
        if isinstance(self.shape, Object) and len(self.shape.fields) == 1:
            [(key, each)] = self.shape.fields.items()
            if isinstance(each, Each):
                return key, each, self._range_of(each)
        return None

    def part(self, key: str, each: Each, rows: range) -> "LargeResult":
        """The same reply with only some rows of its `only_list`."""
        shape = Object({key: Each(each.item, rows.start, rows.stop)})
        return LargeResult(shape, self.rows, self._constants, rows.start - self._range_of(each).start)

    def _pieces(self, shape: Shape, line_start: str) -> Iterator[str]:
        if isinstance(shape, Object) and shape.fields:
            for place, (key, inner) in enumerate(shape.fields.items()):
                yield f"{',' if place else '{'}{line_start}  {json.dumps(key)}: "
                yield from self._pieces(inner, line_start + "  ")
            yield line_start + "}"
        elif isinstance(shape, Each) and (wanted := self._range_of(shape)):
            done = self._skipped
            for batch in self.rows.batches(wanted):
                items = values_of(shape.item, batch, self.rows, done)
                # An `At` brings in cells of other rows, whose floats `batch` does not cover.
                floats = (*batch, self._constants) if _leaves(shape.item, "", 0) is not None else None
                inside = json_reply(items, floats).text[1:-2]
                yield ("," if done > self._skipped else "[") + inside.replace("\n", line_start)
                done += len(batch)
            yield line_start + "]"
        else:
            [value] = values_of(shape, self.rows[:1], self.rows)
            yield json_reply(value, None).text.replace("\n", line_start)

    def _range_of(self, each: Each) -> range:
        return range(len(self.rows))[each.start : each.stop]

    def _layout(self) -> tuple[range, list[tuple[str, Shape]]] | None:
        """The rows that the reply lists, and each column's name and shape, as scoring reads its value."""
        name, shape = "", self.shape
        while isinstance(shape, Object) and len(shape.fields) == 1:
            [(name, shape)] = shape.fields.items()
        if isinstance(shape, Each):
            ranges, leaves = {self._range_of(shape)}, _leaves(shape.item, name, len(self.rows[0]))
        elif isinstance(shape, Object):
            lists = {key: each for key, each in shape.fields.items() if isinstance(each, Each)}
            leaves = [
                (key, each.item) for key, each in lists.items() if isinstance(each.item, _SCALAR_SHAPES)
            ]
            ranges = set(map(self._range_of, lists.values())) if len(leaves) == len(shape.fields) else set()
        else:
            return None
        if len(ranges) != 1 or not leaves or not (wanted := ranges.pop()):
            return None
        return wanted, [(key or name, leaf) for key, leaf in leaves]

    def _build_table(self, wanted: range, leaves: list[tuple[str, Shape]]) -> Table:
        def batches() -> Iterator[Iterator[tuple[Any, ...]]]:
            done = self._skipped
            for batch in self.rows.batches(wanted):
                columns = (values_of(leaf, batch, self.rows, done) for _, leaf in leaves)
                yield zip(*map(_blobs_as_text, columns), strict=True)
                done += len(batch)

        try:
            vectors = vectors_from_rows(len(leaves), batches())
        except OSError as error:
            raise no_room(error) from error
        return Table(tuple(name for name, _ in leaves), tuple(map(Column, vectors)))


class LargeReply(LazyReply, frozen=True, kw_only=True):
    """The reply for a `LargeResult`, whose text has `characters` characters."""

    result: LargeResult
    characters: int

    def head(self, limit: int) -> str:
        return first_characters(self.result.text_pieces(), limit)

    def length(self) -> int:
        return self.characters

    def columns(self) -> Table | None:
        return self.result.table()

    def _value(self) -> Any:
        return json.loads(self.head(self.characters))


def first_characters(pieces: Iterator[str], limit: int) -> str:
    """The start of a text, taking no more of its pieces than are needed."""
    taken = []
    for piece in pieces:
        taken.append(piece[:limit])
        limit -= len(piece)
        if limit <= 0:
            break
    return "".join(taken)


def no_room(error: OSError) -> TaskTooLarge:
    return TaskTooLarge(
        f"A large result could not be kept in {tempfile.gettempdir()}: {error.strerror}.",
        "Free some space there, or set TMPDIR to another folder.",
    )


def _leaves(shape: Shape, name: str, width: int) -> list[tuple[str, Shape]] | None:
    """The single values in a row's shape, each under its nearest key. None if it holds any other shape."""
    match shape:
        case Cell() | Position() | Concat():
            return [(name, shape)]
        case Row():
            return [(name, Cell(column)) for column in range(width)]
        case Object(fields):
            parts = [_leaves(inner, key, width) for key, inner in fields.items()]
        case Array(items):
            parts = [_leaves(inner, name, width) for inner in items]
        case _:
            return None
    return None if None in parts else [leaf for part in parts for leaf in part or ()]


def _blobs_as_text(cells: list[Any]) -> list[Any]:
    if bytes not in set(map(type, cells)):
        return cells
    return [cell.decode() if isinstance(cell, bytes) else cell for cell in cells]
