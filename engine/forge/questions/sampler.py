"""Draws values and conditions from real rows, and checks that a query has one clear answer."""

import math
from collections import defaultdict
from functools import cache
from random import Random
from typing import Any

from msgspec.structs import replace

from vakra_engine.data.database import quote
from vakra_engine.forge.direct_sql import DirectSql, Rows
from vakra_engine.forge.questions.phrases import is_additive
from vakra_engine.forge.questions.query import (
    Ask,
    Condition,
    Query,
    Test,
    Value,
    ranking_sql,
    to_sql,
    values_sql,
)
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Attribute, Entity, Schema
from vakra_engine.forge.schema.words import singular

MAX_LISTED = 8
_LONGEST_LITERAL = 70
_GUESSABLE_SHARE = 0.85
_LEAST_FIGURE = 0.01  # of a share or a gap; less would be answered with 0
_SHORT_SCALE = 11  # values
_SUMMARIES = {"average", "maximum", "mean", "median", "minimum"}
_PLACEHOLDERS = {"", "-", "?", "n/a", "na", "none", "null", "unknown", "no", "other", "misc", "undecided"}


def is_plain(value: Any) -> bool:
    """Whether a person could write this value in a question, or read it in an answer."""
    if not isinstance(value, str):
        return isinstance(value, int | float) and math.isfinite(value)
    is_tidy = value == " ".join(value.split()) and value.isprintable() and not set(value) & set('"{}$')
    is_whole = not value.endswith(("...", "…")) and value.lower() not in _PLACEHOLDERS
    return is_tidy and is_whole and len(value) <= _LONGEST_LITERAL


def fields_for(entity: Entity, ask: Ask) -> list[Attribute]:
    """The fields of an entity about which this kind of question makes sense."""
    match ask:
        case "value":
            return [field for field in entity.fields if entity.noun or field.kind == "measure"]
        case "total" if not entity.noun and any(field.kind == "year" for field in entity.fields):
            return []  # yearly readings, such as a population, do not add up
        case "total":
            is_series = not entity.label and any(field.kind in ("year", "date") for field in entity.fields)
            added = (field for field in fields_for(entity, "highest") if is_additive(field))
            return [field for field in added if not (is_series and field.head == "population")]
        case "average" | "gap" | "highest" | "lowest":
            measures = [field for field in entity.fields if field.kind == "measure" and not field.path]
            measures = [field for field in measures if ask == "highest" or not field.has_gaps]
            # A bare percentage or value means nothing apart from all that it was recorded for.
            measures = [f for f in measures if entity.noun or (f.noun != "percentage" and f.head != "value")]
            is_extreme = ask in ("highest", "lowest")
            return [f for f in measures if is_extreme or _SUMMARIES.isdisjoint(f.noun.split())]
        case "most" | "least":
            return [field for field in entity.fields if field.ordered and entity.label]
        case "variety" | "commonest":
            return [f for f in entity.fields if f.groups and entity.noun and f.head == singular(f.head)]
        case _:
            return []


class Sampler:
    def __init__(self, schema: Schema, database: DirectSql, rng: Random) -> None:
        self.schema = schema
        self.database = database
        self.rng = rng
        self._sampled = cache(self._read_sample)
        self._unclear = cache(self._read_unclear)
        self._rows = cache(database.answer)

    def row(self, entity: Entity) -> Any:
        return self.rng.choice(self.schema.tables[entity.table].sampled)

    def value(self, entity: Entity, field: Attribute, row: Any) -> Value:
        """A row's value of a field. It is rejected if it is missing, or could be taken for another."""
        values = self._sampled(entity, field).get(row)
        if not values or not self.is_clear(field, value := self.rng.choice(values)):
            raise Rejected("empty")
        return value

    def is_clear(self, field: Attribute, value: Any) -> bool:
        if not isinstance(value, str) or not is_plain(value):
            return is_plain(value)
        return value.lower() not in self._unclear(field.table, field.columns, field.kind == "name")

    def name(self, entity: Entity) -> Value:
        """The name or number of a random row."""
        assert entity.label is not None
        return self.value(entity, entity.label, self.row(entity))

    def condition(self, entity: Entity, field: Attribute, row: Any, test: Test | None = None) -> Condition:
        """Draws a condition that `row` meets, apart from rounding."""
        value = self.value(entity, field, row)
        if field.groups:
            if test != "either":
                return Condition(field, "is", (value,))
            other = self.value(entity, field, self.row(entity))
            if other == value:
                raise Rejected("trivial")
            return Condition(field, "either", (value, other))
        tests: list[Test] = ["above", "below", "between" if field.kind == "measure" else "is"]
        test = test or self.rng.choice(tests)
        other = self.value(entity, field, self.row(entity))
        low, high = sorted(_threshold(field, end) for end in (value, other))
        if field.kind == "measure" and 0 < 2 * low <= high:
            low, high = (_threshold(field, end, digits=1) for end in (low, high))
        if test == "is":
            return Condition(field, test, (_threshold(field, value),))
        if low == high or not low:
            raise Rejected("trivial")
        return Condition(field, test, {"above": (low,), "below": (high,)}.get(test, (low, high)))

    def count(self, entity: Entity, conditions: tuple[Condition, ...]) -> int:
        return int(self._rows(to_sql(Query(entity, "count", None, conditions)))[0][0])

    def answer(self, query: Query, *, single: bool = False) -> Rows:
        """Runs a query, and rejects it unless it has exactly one answer that is worth asking for.

        With `single`, a field that can have several values must have just one.
        """
        if _mixes_units(query):
            raise Rejected("mixed_units")
        rows = self._rows(to_sql(query))
        cells = [cell for (cell,) in rows]
        if len(rows) > MAX_LISTED:
            raise Rejected("too_many_rows")
        if not all(map(is_plain, cells)):
            raise Rejected("empty")
        is_list = query.ask == "names" or (query.ask == "value" and query.subject.many and not single)
        if len(set(cells)) < len(cells) or (len(rows) > 1 and not is_list):
            raise Rejected("tied")
        if query.ask in ("most", "least", "commonest"):
            self._check_winner(query)
        elif len(cells) < 2 if is_list else self._is_guessable(query, cells):
            raise Rejected("trivial")
        return rows

    def _check_winner(self, query: Query) -> None:
        scores = self.database.rows(ranking_sql(query))
        # A zero or a blank at the bottom is more often a missing value than a true minimum.
        if len(scores) < 2 or not scores[0][0]:
            raise Rejected("trivial")
        if scores[0] == scores[1]:
            raise Rejected("tied")

    def _is_guessable(self, query: Query, cells: list[Any]) -> bool:
        if (
            query.ask in ("highest", "lowest")
            and self.schema.column_of(query.subject).distinct <= _SHORT_SCALE
        ):
            return True  # the best of several ratings from 1 to 5 is nearly always 5
        if query.ask in ("count", "variety"):
            return bool(cells[0] < 2)
        if query.ask == "gap":
            *others, last = query.conditions
            if not self.count(query.entity, (*others, replace(last, test="is", values=last.values[1:]))):
                return True
        if query.ask in ("share", "gap"):
            return bool(cells[0] < _LEAST_FIGURE or (query.ask == "share" and cells[0] == 100))
        if query.ask != "value" and self.count(query.entity, query.conditions) < 2:
            return True
        if query.ask == "value" and query.subject.groups and query.entity.noun:
            alike = self.count(query.entity, (Condition(query.subject, "is", (cells[0],)),))
            return alike > _GUESSABLE_SHARE * self.count(query.entity, ())
        return bool(cells[0] == 0)

    def _read_sample(self, entity: Entity, field: Attribute) -> dict[Any, list[Value]]:
        table = self.schema.tables[entity.table]
        sql = values_sql(entity, field, table.identity, len(table.sampled))
        values = defaultdict(list)
        for row, value in self.database.rows(sql, table.sampled, limit=1_000_000):
            values[row].append(value)
        return values

    def _read_unclear(self, table: str, columns: tuple[str, ...], is_name: bool) -> set[str]:
        """Finds the names that two rows share, or the categories that are spelled in two ways."""
        value = " || ' ' || ".join(map(quote, columns))
        counted = "*" if is_name else f"DISTINCT {value}"
        sql = f"SELECT lower(trim({value})) FROM {quote(table)} GROUP BY 1 HAVING count({counted}) > 1"
        return {text.lower() for (text,) in self.database.rows(sql, limit=10_000_000) if text}


def _mixes_units(query: Query) -> bool:
    """Whether a query adds or compares values without fixing the currency or unit that they are in."""
    fixed = {
        c.field.path[0].column if c.field.path else c.field.columns[0]
        for c in query.conditions
        if c.test == "is"
    }
    compared = [c.field for c in query.conditions]
    compared += [query.field] if query.field and query.ask != "value" else []
    return any(field.unit_column and field.unit_column not in fixed for field in compared)


def _threshold(field: Attribute, value: Value, *, digits: int = 2) -> int | float:
    """Turns a value into a bound for a condition: a date's year, or a number rounded as a person would."""
    if field.kind == "date":
        if not str(value)[:4].isdecimal():
            raise Rejected("empty")
        return int(str(value)[:4])
    rounded = float(value) if field.kind == "year" else float(f"{value:.{digits}g}")
    return int(rounded) if rounded.is_integer() else rounded
