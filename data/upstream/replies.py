"""Translates the part of a route handler that turns rows into a reply."""

import ast
import math
from typing import Any

from vakra_engine.data.catalog.shapes import (
    Array,
    At,
    Cell,
    Concat,
    Constant,
    Each,
    Object,
    Pairs,
    Position,
    Row,
    Shape,
    inner_shapes,
)
from vakra_engine.data.upstream.syntax import literal, summands, text, unsupported

_ROLE = "part of a reply"
_ALL_ROWS = Each(Row())
_MAX_SHAPE_SIZE = 1000  # a chain of assignments can double a shape at each step


class ReplyReader:
    """Follows a handler's variables from its fetch onwards. Each variable holds a shape."""

    def __init__(self, variables: dict[str, Shape], *, in_loop: bool = False) -> None:
        self._variables = variables
        self._in_loop = in_loop

    @classmethod
    def after_fetch(cls, result: str, *, all_rows: bool) -> "ReplyReader":
        return cls({result: _ALL_ROWS if all_rows else Row()})

    def assign(self, name: str, value: ast.expr) -> None:
        shape = self.shape(value)
        if _size(shape) > _MAX_SHAPE_SIZE:
            raise unsupported(value, "a reply, for its size")
        self._variables[name] = shape

    def shape(self, node: ast.expr) -> Shape:
        match node:
            case ast.Name(name) if name in self._variables:
                return self._variables[name]
            case ast.Constant():
                return Constant(json_literal(node))
            case ast.Dict(keys, values) if None not in keys:
                names = [text(key, "a key") for key in keys if key]
                return Object(dict(zip(names, map(self.shape, values), strict=True)))
            case ast.List(items) | ast.Tuple(items):
                return Array(tuple(map(self.shape, items)))
            case ast.Subscript(source, index):
                return self._subscript(node, self.shape(source), index)
            case ast.ListComp(item, [ast.comprehension(target, rows, [])]) if not self._in_loop:
                return self._comprehension(item, target, rows)
            case ast.BinOp(op=ast.Add()):
                return self._sum(node)
            case ast.Call(ast.Name("dict"), [row], []) if self.shape(row) == Row():
                return Pairs()
            case ast.IfExp(ast.Compare(tested, [ast.IsNot()], [ast.Constant(None)]), value, otherwise):
                return self._null_default(node, self.shape(tested), self.shape(value), self.shape(otherwise))
        raise unsupported(node, _ROLE)

    def _subscript(self, node: ast.expr, source: Shape, index: ast.expr) -> Shape:
        match source, index:
            case _, ast.Slice(lower, upper, None) if source == _ALL_ROWS:
                return Each(Row(), _index(lower) if lower else None, _index(upper) if upper else None)
            case _ if source == _ALL_ROWS:
                row = _index(index)
                return Row() if row == 0 and not self._in_loop else At(row, Row())
            case Row(), _:
                return Cell(_index(index))
            case At(row, Row()), _:
                return At(row, Cell(_index(index)))
        raise unsupported(node, _ROLE)

    def _comprehension(self, item: ast.expr, target: ast.expr, rows: ast.expr) -> Shape:
        # Inside the loop the current row moves, so earlier variables are pinned to the first one.
        variables: dict[str, Shape] = {
            name: shape if shape == _ALL_ROWS else At(0, shape) for name, shape in self._variables.items()
        }
        match target, rows:
            case ast.Tuple([ast.Name(number), ast.Name(row)]), ast.Call(ast.Name("enumerate"), [inner], []):
                variables |= {number: Position(), row: Row()}
                source = self.shape(inner)
            case ast.Name(row), _:
                variables[row] = Row()
                source = self.shape(rows)
            case _:
                raise unsupported(target, "a loop variable")
        if not isinstance(source, Each) or source.item != Row():
            raise unsupported(rows, "the rows of a loop")
        return Each(ReplyReader(variables, in_loop=True).shape(item), source.start, source.stop)

    def _sum(self, node: ast.expr) -> Shape:
        parts = tuple(map(self.shape, summands(node)))
        match parts:
            case (Position(first), Constant(int(step))):
                return Position(first + step)
        if any(isinstance(part, Constant) and isinstance(part.value, str) for part in parts):
            return Concat(parts)
        raise unsupported(node, _ROLE)

    def _null_default(self, node: ast.expr, tested: Shape, value: Shape, otherwise: Shape) -> Shape:
        match value, otherwise:
            case Cell(column, None), Constant(default) if tested == value and not isinstance(default, bool):
                return Cell(column, if_null=default)
        raise unsupported(node, _ROLE)


def json_literal(node: ast.expr) -> Any:
    match node:
        case ast.Dict(keys, values) if None not in keys:
            names = [text(key, "a key") for key in keys if key]
            return dict(zip(names, map(json_literal, values), strict=True))
        case ast.List(items) | ast.Tuple(items):
            return list(map(json_literal, items))
        case ast.Constant(str()):
            return text(node, "a constant")
    value = literal(node, "a constant")
    if value is None or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise unsupported(node, "a constant")


def _index(node: ast.expr) -> int:
    value = json_literal(node)
    if type(value) is not int:
        raise unsupported(node, "an index")
    return value


def _size(shape: Shape) -> int:
    return 1 + sum(map(_size, inner_shapes(shape)))
