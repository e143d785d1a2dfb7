"""The meaning of a generated question, and its translation into SQL."""

from collections.abc import Callable, Hashable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from vakra_engine.data.database import quote
from vakra_engine.forge.schema.records import Attribute, Entity, Join

Value = str | int | float
Test = Literal["is", "above", "below", "between", "either"]
# `most` and `least` ask which thing is extreme, `highest` and `lowest` for the extreme value. A `share` is
# of the last condition among the others, and a `gap` lies between the last condition's two values.
Ask = Literal[
    "value", "names", "count", "total", "average", "highest", "lowest", "most", "least", "variety",
    "commonest", "share", "gap",
]  # fmt: skip

AGGREGATES = {"total": "SUM", "average": "AVG", "highest": "MAX", "lowest": "MIN"}
_OPERATORS = {"is": "=", "above": ">", "below": "<"}


class Condition(Struct, frozen=True):
    """A test of one field against one or two values. Dates are compared by their year."""

    field: Attribute
    test: Test
    values: tuple[Value, ...]


class Query(Struct, frozen=True):
    """A question's meaning: what is asked (`ask`) about a field of the things that meet the conditions."""

    entity: Entity
    ask: Ask
    field: Attribute | None
    conditions: tuple[Condition, ...] = ()

    @property
    def target(self) -> Hashable:
        return self.entity.table, self.ask, self.field

    @property
    def shape(self) -> Hashable:
        """The query without its values. Queries of one shape share an endpoint."""
        return self.target, tuple((condition.field, condition.test) for condition in self.conditions)

    @property
    def subject(self) -> Attribute:
        """The field that is asked about. Counts have none."""
        assert self.field is not None
        return self.field

    @property
    def result(self) -> Attribute | None:
        """The field that the answer is a value of, if it is not a computed number."""
        if self.ask in ("names", "most", "least"):
            return self.entity.label
        return self.field if self.ask in ("value", "commonest") else None


def lookup(entity: Entity, field: Attribute, name: Value) -> Query:
    """The query for one field of the thing called `name`."""
    assert entity.label is not None
    return Query(entity, "value", field, (Condition(entity.label, "is", (name,)),))


Bind = Callable[[Condition, int], str]


def _literal(condition: Condition, position: int) -> str:
    value = condition.values[position]
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def to_sql(query: Query, bind: Bind = _literal, *, split_names: bool = False) -> str:
    """Writes a query as SQL. `bind` writes each value, in the order of the text.

    `split_names` keeps first and last names in two columns, as the chaining tools need them.
    """
    return _SqlWriter(query, bind, split_names).statement()


def ranking_sql(query: Query) -> str:
    """Writes SQL for the two best scores of a ranking query, which show whether first place is tied."""
    return f"{_SqlWriter(query).ranked(scores=True)} LIMIT 2"


def values_sql(entity: Entity, field: Attribute, identity: str, count: int) -> str:
    """Writes SQL for a field's values in `count` rows, whose identities are given as parameters."""
    writer = _SqlWriter(Query(entity, "value", field))
    row = f"T1.{quote(identity)}"
    marks = ", ".join("?" * count)
    rows = f"{writer.source((), field)} WHERE {row} IN ({marks})"
    return f"SELECT {row}, {writer.column(field)} {rows} ORDER BY 1, 2"


class _SqlWriter:
    def __init__(self, query: Query, bind: Bind = _literal, split_names: bool = False) -> None:
        self.query = query
        self.bind = bind
        self.split_names = split_names
        self.aliases: dict[tuple[Join, ...], str] = {(): "T1"}
        for field in (*(condition.field for condition in query.conditions), query.field):
            for path in _paths(field):
                self.aliases.setdefault(path, f"T{len(self.aliases) + 1}")

    def statement(self) -> str:
        query, conditions = self.query, self.query.conditions
        match query.ask:
            case "most" | "least" | "commonest":
                return f"{self.ranked(scores=False)} LIMIT 1"
            case "share":
                part, whole = self.select("COUNT(*)", conditions), self.select("COUNT(*)", conditions[:-1])
                return f"SELECT ({part}) * 100.0 / ({whole})"
            case "gap":
                return f"SELECT ({self.gap_side(0)}) - ({self.gap_side(1)})"
            case "count":
                return self.select("COUNT(*)", conditions)
            case "variety":
                return self.select(f"COUNT(DISTINCT {self.column(query.subject)})", conditions)
            case "value" | "names":
                return self.select(self.answer_columns(), conditions)
            case _:
                return self.select(f"{AGGREGATES[query.ask]}({self.column(query.subject)})", conditions)

    def ranked(self, *, scores: bool) -> str:
        key = self.column(self.query.subject)
        grouped = self.query.ask == "commonest"
        score = "COUNT(*)" if grouped else key
        select = self.select(
            score if scores else self.answer_columns(), self.query.conditions, f"{key} IS NOT NULL"
        )
        direction = "ASC" if self.query.ask == "least" else "DESC"
        return f"{select}{f' GROUP BY {key}' if grouped else ''} ORDER BY {score} {direction}"

    def gap_side(self, position: int) -> str:
        *shared, last = self.query.conditions
        figure = f"AVG({self.column(self.query.field)})" if self.query.field else "COUNT(*)"
        tests = [*map(self.test, shared), f"{self.compared(last.field)} = {self.bind(last, position)}"]
        source = self.source(self.query.conditions, self.query.field)
        return f"SELECT {figure} {source} WHERE {' AND '.join(tests)}"

    def select(self, what: str, conditions: tuple[Condition, ...], *more_tests: str) -> str:
        tests = " AND ".join([*map(self.test, conditions), *more_tests])
        return f"SELECT {what} {self.source(conditions, self.query.field)}{' WHERE ' if tests else ''}{tests}"

    def source(self, conditions: tuple[Condition, ...], asked: Attribute | None) -> str:
        used = {path for field in (*(c.field for c in conditions), asked) for path in _paths(field)}
        joins = [
            f" INNER JOIN {quote(path[-1].table)} AS {alias} "
            f"ON {self.aliases[path[:-1]]}.{quote(path[-1].column)} = {alias}.{quote(path[-1].key)}"
            for path, alias in self.aliases.items()
            if path in used
        ]
        return f"FROM {quote(self.query.entity.table)} AS T1{''.join(joins)}"

    def parts(self, field: Attribute) -> list[str]:
        return [f"{self.aliases[field.path]}.{quote(column)}" for column in field.columns]

    def column(self, field: Attribute) -> str:
        return " || ' ' || ".join(self.parts(field))

    def answer_columns(self) -> str:
        field = self.query.result
        assert field is not None
        return ", ".join(self.parts(field)) if self.split_names else self.column(field)

    def compared(self, field: Attribute) -> str:
        column = self.column(field)
        return f"CAST(STRFTIME('%Y', {column}) AS INTEGER)" if field.kind == "date" else column

    def test(self, condition: Condition) -> str:
        column = self.compared(condition.field)
        if condition.test == "between":
            return f"{column} BETWEEN {self.bind(condition, 0)} AND {self.bind(condition, 1)}"
        if condition.test == "either":
            return f"{column} IN ({self.bind(condition, 0)}, {self.bind(condition, 1)})"
        if self.split_names and len(condition.field.columns) == 2:
            names = replace(condition, values=str(condition.values[0]).partition(" ")[::2])
            return " AND ".join(
                f"{part} = {self.bind(names, n)}" for n, part in enumerate(self.parts(names.field))
            )
        return f"{column} {_OPERATORS[condition.test]} {self.bind(condition, 0)}"


def _paths(field: Attribute | None) -> list[tuple[Join, ...]]:
    return [field.path[: end + 1] for end in range(len(field.path))] if field else []
