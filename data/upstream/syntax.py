"""Reading Python source as data. Nothing here imports or runs it."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.upstream.layout import GET_A_COPY

MAX_SOURCE_CHARACTERS = 5_000_000  # the largest published module has 0.3 million


class Unsupported(Exception):
    """Source that has no translation."""

    def __init__(self, node: ast.AST, reason: str) -> None:
        super().__init__(reason)
        self.line: int = getattr(node, "lineno", 1)
        self.reason = reason


def parse(source: str, path: Path) -> ast.Module:
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise VakraError(f"{path} is over the limit of {MAX_SOURCE_CHARACTERS:,} characters.", GET_A_COPY)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # SQL in plain strings has stray backslashes
            return ast.parse(source)
    except SyntaxError as error:
        raise VakraError(f"{path}, line {error.lineno or 1}: {error.msg}.", GET_A_COPY) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise VakraError(
            f"{path} cannot be parsed: {str(error) or 'too deeply nested'}.", GET_A_COPY
        ) from None


def unsupported(node: ast.AST, role: str) -> Unsupported:
    spelling = " ".join(ast.unparse(node).split())
    shown = spelling if len(spelling) <= 60 else f"{spelling[:57]}..."
    return Unsupported(node, f"`{shown}` is not supported as {role}")


def literal(node: ast.expr, role: str) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, OverflowError):
        raise unsupported(node, role) from None


def text(node: ast.expr, role: str) -> str:
    match node:
        case ast.Constant(str(value)) if _is_unicode(value):
            return value
    raise unsupported(node, role)


def with_storable_text(module: ast.Module) -> ast.Module:
    for node in ast.walk(module):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and not _is_unicode(node.value):
            raise Unsupported(node, "a string holds half a surrogate pair")
    return module


def _is_unicode(value: str) -> bool:
    """Whether a Python literal is free of lone surrogates, which no file can store."""
    return not re.search("[\ud800-\udfff]", value)


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((argument.value for argument in call.keywords if argument.arg == name), None)


def summands(node: ast.expr) -> list[ast.expr]:
    """The operands of `a + b + c`."""
    found = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        found.append(node.right)
        node = node.left
    return [node, *reversed(found)]


def assignments(scope: ast.AST, target: str) -> Iterator[ast.expr]:
    """What is assigned to the target of that spelling, anywhere in a scope, in source order."""
    found = [
        node
        for node in ast.walk(scope)
        if isinstance(node, ast.Assign) and any(ast.unparse(each) == target for each in node.targets)
    ]
    return (node.value for node in sorted(found, key=lambda node: node.lineno))


def assigned(scope: ast.AST, target: str) -> ast.expr:
    value = next(assignments(scope, target), None)
    if value is None:
        raise Unsupported(scope, f"nothing is assigned to {target}")
    return value


def function(scope: ast.AST, name: str) -> ast.FunctionDef:
    for node in ast.walk(scope):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            return node
    raise Unsupported(scope, f"there is no function {name}")


def _escape_braces(value: str) -> str:
    return value.replace("{", "{{").replace("}", "}}")


def template(node: ast.expr, holes: Mapping[str, str]) -> str:
    """A text expression as a `str.format` template. `holes` gives the stand-in for each variable part."""
    match node:
        case ast.Constant():
            return _escape_braces(text(node, "text"))
        case ast.JoinedStr(parts):
            return "".join(template(part, holes) for part in parts)
        case ast.FormattedValue(value, -1, None) if not isinstance(value, ast.BinOp):
            return template(value, holes)
        case ast.BinOp(op=ast.Add()):
            return "".join(template(part, holes) for part in summands(node))
    if (spelling := ast.unparse(node)) in holes:
        return holes[spelling]
    raise unsupported(node, "part of a text")
