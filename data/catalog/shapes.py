"""How a statement's rows become a reply.

A shape is read against a current row: the first one, until `Each` or `At` chooses another.
"""

from typing import Any

from msgspec import Struct


class _Shape(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="kind"):
    pass


class Cell(_Shape, frozen=True, tag="cell"):
    """One column of the current row."""

    column: int
    if_null: str | int | float | None = None


class Row(_Shape, frozen=True, tag="row"):
    """The current row, as an array."""


class Constant(_Shape, frozen=True, tag="constant"):
    value: Any


class Object(_Shape, frozen=True, tag="object"):
    fields: "dict[str, Shape]"


class Array(_Shape, frozen=True, tag="array"):
    items: "tuple[Shape, ...]"


class Each(_Shape, frozen=True, tag="each"):
    """An array with one item for each row of a Python-style slice."""

    item: "Shape"
    start: int | None = None
    stop: int | None = None


class At(_Shape, frozen=True, tag="at"):
    """A shape read against another row. Negative numbers count from the end."""

    row: int
    item: "Shape"


class Position(_Shape, frozen=True, tag="position"):
    """The current row's number within its `Each`."""

    first: int = 0


class Concat(_Shape, frozen=True, tag="concat"):
    """Texts joined end to end."""

    parts: "tuple[Shape, ...]"


class Pairs(_Shape, frozen=True, tag="pairs"):
    """Python's `dict` of the current row, which fails unless every cell has two characters."""


Shape = Cell | Row | Constant | Object | Array | Each | At | Position | Concat | Pairs


def first_row(*keys: str) -> Object:
    """The first row, with a key for each column: `{"name": "Ada", "age": 36}`."""
    return Object({key: Cell(column) for column, key in enumerate(keys)})


def column_list(key: str, column: int = 0) -> Object:
    """One column as a list: `{"names": ["Ada", "Max"]}`."""
    return Object({key: Each(Cell(column))})


def row_arrays(key: str) -> Object:
    """Every row as an array: `{"people": [["Ada", 36], ["Max", 41]]}`."""
    return Object({key: Each(Row())})


def row_objects(key: str, *columns: str) -> Object:
    """Every row as an object: `{"people": [{"name": "Ada", "age": 36}]}`."""
    return Object({key: Each(first_row(*columns))})


def inner_shapes(shape: Shape) -> tuple[Shape, ...]:
    match shape:
        case Object():
            return tuple(shape.fields.values())
        case Array():
            return shape.items
        case Concat():
            return shape.parts
        case Each() | At():
            return (shape.item,)
    return ()


def reads_all_rows(shape: Shape) -> bool:
    """Whether a shape needs more than the first row. If not, the statement is not run to its end."""
    if isinstance(shape, Each) or (isinstance(shape, At) and shape.row != 0):
        return True
    return any(map(reads_all_rows, inner_shapes(shape)))
