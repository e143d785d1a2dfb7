"""Translates the part of a route handler that runs its statement."""

import ast

from vakra_engine.data.catalog.records import PLACEHOLDER_LIST, Binding, Fixed, Parameter, Pattern, Split
from vakra_engine.data.upstream.syntax import literal, summands, template, text, unsupported


class StatementReader:
    """Follows a handler's variables up to its `cursor.execute`."""

    def __init__(self, parameters: tuple[Parameter, ...]) -> None:
        self._types = {parameter.name: parameter.type for parameter in parameters}
        self._splits: dict[str, Split] = {}

    def assign(self, name: str, value: ast.expr) -> None:
        self._splits[name] = self._split(value)

    def sql(self, node: ast.expr) -> str:
        return "".join(map(self._sql_part, summands(node)))

    def bindings(self, node: ast.expr) -> tuple[Binding, ...]:
        match node:
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self._binding, items))
            case ast.Call(ast.Name("tuple"), [inner], []):
                return self.bindings(inner)
            case ast.BinOp(op=ast.Add()):
                return tuple(binding for part in summands(node) for binding in self.bindings(part))
        return (self._split(node),)

    def _sql_part(self, node: ast.expr) -> str:
        match node:
            case ast.Call(
                ast.Attribute(ast.Constant("," | ", "), "join"),
                [ast.BinOp(ast.List([ast.Constant("?")]), ast.Mult(), ast.Call(ast.Name("len"), [pieces]))],
            ):
                self._split(pieces)
                return PLACEHOLDER_LIST
        return text(node, "SQL")

    def _binding(self, node: ast.expr) -> Binding:
        match node:
            case ast.Name():
                return self._parameter(node)
            case ast.Starred(pieces):
                return self._split(pieces)
            case ast.JoinedStr() | ast.BinOp(op=ast.Add()):
                return self._pattern(node)
            case ast.Constant(str()):
                return Fixed(text(node, "a bound value"))
            case ast.Constant() | ast.UnaryOp():
                value = literal(node, "a bound value")
                if value is None or (isinstance(value, int | float) and abs(value) < 2**63):
                    return Fixed(value)
        raise unsupported(node, "a bound value")

    def _pattern(self, node: ast.expr) -> Pattern:
        """Translate text built from arguments. An f-string takes any of them, but `+` joins only text."""
        usable = (
            name for name, kind in self._types.items() if kind == "string" or isinstance(node, ast.JoinedStr)
        )
        return Pattern(template(node, {name: f"{{{name}}}" for name in usable if name not in self._splits}))

    def _parameter(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name) and node.id in self._types and node.id not in self._splits:
            return node.id
        raise unsupported(node, "a bound value")

    def _split(self, node: ast.expr) -> Split:
        match node:
            case ast.Name(name) if name in self._splits:
                return self._splits[name]
            case ast.Call(ast.Attribute(source, "split"), [separator], []):
                return Split(self._parameter(source), text(separator, "a separator"))
            case ast.ListComp(
                ast.Call(ast.Name("int"), [ast.Name(used)], []),
                [ast.comprehension(ast.Name(piece), pieces, [])],
            ) if used == piece:
                split = self._split(pieces)
                return Split(split.parameter, split.separator, integers=True)
        raise unsupported(node, "a list of bound values")
