"""Names and describes a SQL statement from its syntax tree, never from the question that came with it."""

from collections.abc import Iterable, Mapping

from sqlglot import exp

from vakra_engine.forge.questions.phrases import joined
from vakra_engine.forge.schema.tables import ColumnProfile, TableProfile
from vakra_engine.forge.schema.words import identifier_of, noun_of, words_of
from vakra_engine.forge.tools.catalog import free_name
from vakra_engine.forge.tools.statements import PLACEHOLDER, conjuncts, limit_of, source_tables

_BETWEEN_SIDES: dict[type, str] = {
    exp.EQ: "is", exp.NEQ: "is not", exp.GT: "is above", exp.GTE: "is at least", exp.LT: "is below",
    exp.LTE: "is at most", exp.Like: "matches", exp.Is: "is", exp.And: "and", exp.Or: "or", exp.Add: "plus",
    exp.Sub: "minus", exp.Mul: "times", exp.Div: "divided by", exp.DPipe: "followed by",
}  # fmt: skip
_BEFORE_ARGUMENT: dict[type, str] = {
    exp.Sum: "total", exp.Avg: "average", exp.Max: "maximum", exp.Min: "minimum", exp.Count: "count of",
    exp.Length: "length of", exp.Abs: "absolute", exp.Not: "not", exp.Substring: "part of",
    exp.Round: "rounded",
}  # fmt: skip
_DATE_PARTS = {"%Y": "year", "%m": "month", "%d": "day", "%Y-%m": "year and month"}
_VAGUE = {"name", "id", "code", "type", "number", "description", "date", "value", "status"}


class SqlWording:
    def __init__(self, tables: Mapping[str, TableProfile]) -> None:
        self._tables = {name.lower(): table for name, table in tables.items()}

    def title(self, tree: exp.Query) -> str:
        select = _first_select(tree)
        parts = ["get", "_and_".join(_distinct(map(self.short, select.selects))[:2])]
        if (order := tree.args.get("order")) and tree.args.get("limit"):
            first = order.expressions[0]
            parts += ["with_highest" if first.args.get("desc") else "with_lowest", self.short(first.this)]
        names = _distinct(
            _parameter(node).removesuffix("_2") for node in tree.find_all(exp.Placeholder, bfs=False)
        )
        if filters := [name for name in names if name != "limit"]:
            parts += ["by", "_and_".join(filters[:3])]
        return identifier_of("_".join(parts), "get")

    def keys(self, tree: exp.Query, width: int) -> list[str]:
        wanted = _first_select(tree).selects
        keys: list[str] = []
        for name in map(self.short, wanted) if len(wanted) == width else ["value"] * width:
            keys.append(free_name(identifier_of(name, "value"), keys))
        return keys

    def column(self, node: exp.Expr) -> ColumnProfile | None:
        table = self.table_of(node) if isinstance(node, exp.Column) else None
        return table.column(node.name) if table else None

    def short(self, node: exp.Expr) -> str:
        """A few words for an expression, fit for a name."""
        node = node.unalias()
        while isinstance(node, exp.Cast | exp.Paren | exp.Round | exp.Subquery):
            node = node.this
        if isinstance(node, exp.Select):
            return self.short(node.selects[0])
        if node.find(exp.Div):
            is_scaled = any(literal.name in ("100", "100.0") for literal in node.find_all(exp.Literal))
            return "percentage" if is_scaled else "ratio"
        if isinstance(node, exp.Sub):
            return "difference"
        if isinstance(node, exp.Count) or (isinstance(node, exp.Sum) and node.find(exp.Case, exp.If)):
            counted = self.column(node.this) and self.phrase(node.this).removesuffix(" ID")
            return f"{counted or ''} count".strip()
        first = node.find(exp.Column)
        words = self.phrase(first) if first else "record"
        if isinstance(node, exp.TimeToStr):
            return f"{words.removesuffix(' date')} {_DATE_PARTS.get(node.args['format'].name, 'time')}"
        return f"{_BEFORE_ARGUMENT.get(type(node), '').removesuffix(' of')} {words}".strip()

    def phrase(self, node: exp.Expr) -> str:
        match node:
            case exp.Column() if not node.is_star:
                return self._column_phrase(node)
            case exp.Column() | exp.Star():
                return "records"
            case exp.Placeholder():
                return f"`{_parameter(node)}`"
            case exp.Select():
                return self._select_phrase(node)
            case exp.SetOperation():
                link = {exp.Union: "together with", exp.Intersect: "that are also"}.get(type(node), "except")
                return f"{self.phrase(node.this)}, {link} {self.phrase(node.expression)}"
            case exp.Paren() | exp.Subquery():
                return f"({self.phrase(node.this)})"
            case exp.Between():
                low, high = self.phrase(node.args["low"]), self.phrase(node.args["high"])
                return f"{self.phrase(node.this)} is between {low} and {high}"
            case exp.In():
                options = node.expressions or [node.args.get("query") or exp.Null()]
                return f"{self.phrase(node.this)} is one of {', '.join(map(self.phrase, options))}"
            case exp.Distinct():
                return f"distinct {joined([self.phrase(item) for item in node.expressions])}"
            case exp.TimeToStr():
                return f"{_DATE_PARTS.get(node.args['format'].name, 'time')} of {self.phrase(node.this)}"
            case exp.Case() | exp.If():
                return self._choice_phrase(node)
            case _:
                return self._operation_phrase(node)

    def _operation_phrase(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Not) and isinstance(node.this, exp.Is):
            return f"{self.phrase(node.this.this)} is not {self.phrase(node.this.expression)}"
        if link := _BETWEEN_SIDES.get(type(node)):
            negation = "not " if node.args.get("negate") else ""
            return f"{self.phrase(node.this)} {link} {negation}{self.phrase(node.expression)}"
        if isinstance(node.this, exp.Expr):
            argument = self.phrase(node.this)
            if isinstance(node, exp.Sum) and argument.startswith("1 where "):
                return f"count where {argument.removeprefix('1 where ')}"
            return f"{_BEFORE_ARGUMENT.get(type(node), '')} {argument}".strip()
        return "null" if isinstance(node, exp.Null) else node.sql(dialect="sqlite")

    def _choice_phrase(self, node: exp.Expr) -> str:
        branches = node.args.get("ifs", [node])
        otherwise = node.args.get("default") or node.args.get("false")
        text = ", ".join(
            f"{self.phrase(branch.args['true'])} where {self.phrase(branch.this)}" for branch in branches
        )
        if otherwise is None or isinstance(otherwise, exp.Null) or otherwise.name == "0":
            return text
        return f"{text}, otherwise {self.phrase(otherwise)}"

    def _select_phrase(self, select: exp.Select) -> str:
        clause = select.args.get
        wanted = joined([self.phrase(node) for node in select.selects])
        text = f"the distinct {wanted}" if clause("distinct") else f"the {wanted}"
        if sources := [self._source_phrase(source) for source in source_tables(select)]:
            text += f" from {joined(_distinct(sources))}"
        for name, opening in (("where", "where"), ("group", "for each"), ("having", "keeping groups where")):
            if found := clause(name):
                parts = found.expressions or conjuncts(found.this)
                text += f", {opening} {joined([self.phrase(part) for part in parts])}"
        if order := clause("order"):
            keys = [
                f"{self.phrase(o.this)} {'de' if o.args.get('desc') else 'a'}scending"
                for o in order.expressions
            ]
            text += f", ordered by {joined(keys)}"
        if limit := clause("limit"):
            count = "" if limit_of(select) == 1 else f" {self.phrase(limit.expression)}"
            text += f", keeping the first{count}"
        if offset := clause("offset"):
            text += f" after skipping {self.phrase(offset.expression)}"
        return text

    def _source_phrase(self, source: exp.Expr) -> str:
        return noun_of(words_of(source.name)) if isinstance(source, exp.Table) else self.phrase(source)

    def _column_phrase(self, node: exp.Column) -> str:
        table, column = self.table_of(node), self.column(node)
        words = column.words if column else words_of(node.name)
        return noun_of([*table.words, *words] if table and set(words) <= _VAGUE else words)

    def table_of(self, node: exp.Column) -> TableProfile | None:
        select = node.parent_select
        for source in source_tables(select) if select else []:
            table = self._tables.get(source.name.lower())
            if table and node.table.lower() in ("", source.alias_or_name.lower()) and table.column(node.name):
                return table
        return None


def _first_select(tree: exp.Query) -> exp.Query:
    return tree.find(exp.Select) or tree


def _parameter(node: exp.Placeholder) -> str:
    return node.name.removeprefix(PLACEHOLDER)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
