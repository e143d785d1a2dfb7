"""Capability 2 tasks: calls to a domain's routes, each with the rows that its SQL gives."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from bench.rehearsal.schemas import Column, Link, Schema, quote
from vakra_engine.data.catalog import shapes
from vakra_engine.data.catalog.records import Endpoint, Parameter, Pattern, Split
from vakra_engine.data.records import Call
from vakra_engine.data.upstream import Upstream

# Routes past these are passed over, to keep generation short. The extremes stand for them.
MAX_STEPS = 200_000_000
MAX_ROWS = 200_000

_NAME = r"(?:`[^`]+`|\"[^\"]+\"|\[[^\]]+\]|\w+)"
_TABLE = re.compile(rf"\b(?:FROM|JOIN)\s+({_NAME})(?:\s+AS\s+(\w+)|\s+(T\d+))?", re.IGNORECASE)
_EQUALITY = re.compile(rf"({_NAME})\.({_NAME})\s*=\s*({_NAME})\.({_NAME})")
_COMPARISON = re.compile(
    rf"(?:({_NAME})\.)?({_NAME})\s*(=|!=|<>|<=?|>=?|LIKE|BETWEEN(?: \? AND)?|IN \([?, ]*)\s*$", re.IGNORECASE
)
_VOLATILE = re.compile(
    r"'now'|current_(?:date|time)|random\(|\b(?:date|datetime|julianday)\(\)", re.IGNORECASE
)
_ANY_VALUE = {"string": "2015", "integer": 3, "number": 3.0, "boolean": True}


def upstream_routes(upstream: Upstream, domain: str) -> list[Endpoint]:
    """The domain's own routes, without those whose names are ambiguous or whose results vary."""
    if domain not in upstream.mounted:
        return []
    seen = (upstream.translation(module).endpoints for module in upstream.modules_seen_by(domain))
    uses = Counter(route.name for routes in seen for route in routes)
    routes = upstream.translation(domain).endpoints
    return [route for route in routes if uses[route.name] == 1 and not _VOLATILE.search(route.sql)]


def routes_from_keys(schema: Schema) -> list[Endpoint]:
    """Stand-ins for upstream's routes: a look-up on each table, and a count over each foreign key."""
    lookups = []
    for name, table in schema.tables.items():
        shown = ", ".join(quote(column) for column, kind in table.columns.items() if kind != "blob")
        lookups.append((f"SELECT {shown} FROM {quote(name)} AS T1", Column(name, next(iter(table.columns)))))
    for child, parent in schema.foreign_keys():
        tables = f"{quote(child.table)} AS T1 JOIN {quote(parent.table)} AS T2"
        lookups.append(
            (f"SELECT COUNT(*) FROM {tables} ON T1.{quote(child.name)} = T2.{quote(parent.name)}", child)
        )
    return [
        Endpoint(
            name=f"get_rows_{number}",
            description=f"Looks up {key.table} by {key.name}.",
            sql=f"{select} WHERE T1.{quote(key.name)} = ?",
            parameters=(Parameter("value", "integer" if schema.type_of(key) == "integer" else "string"),),
            reply=shapes.row_arrays("rows"),
        )
        for number, (select, key) in enumerate(lookups)
    ]


def joined_columns(schema: Schema, routes: Iterable[Endpoint]) -> Iterator[Link]:
    for route in routes:
        for sides in _EQUALITY.findall(route.sql):
            left, right = _column(schema, route.sql, *sides[:2]), _column(schema, route.sql, *sides[2:])
            if left and right:
                yield left, right


def solve_route(
    connection: sqlite3.Connection, schema: Schema, route: Endpoint
) -> tuple[Call, list[list[Any]]] | None:
    """A call to the route, and its answer.

    There is none if the SQL fails or is past the limits, or if the reply is more than a choice of columns.
    """
    columns = _shown_columns(route.reply)
    if columns is None or any(isinstance(binding, Split) for binding in route.bound):
        return None
    arguments = _arguments(connection, schema, route)
    try:
        with _step_limit(connection):
            cursor = connection.execute(route.sql, _bound_values(route, arguments))
            rows = cursor.fetchmany(MAX_ROWS + 1 if shapes.reads_all_rows(route.reply) else 1)
            cursor.close()
        answer = [[row[at] for at in columns] if columns else list(row) for row in rows]
    except (sqlite3.Error, IndexError):
        return None
    if len(answer) > MAX_ROWS or any(isinstance(cell, bytes) for row in answer for cell in row):
        return None
    return Call(route.name, arguments), answer


def _bound_values(route: Endpoint, arguments: dict[str, Any]) -> list[Any]:
    def value(binding):
        if isinstance(binding, str):
            return arguments[binding]
        return binding.template.format(**arguments) if isinstance(binding, Pattern) else binding.value

    return list(map(value, route.bound))


def _shown_columns(reply: shapes.Object) -> list[int] | None:
    """The columns that a reply shows of its row or rows: empty for all of them, None for any other shape."""
    shown = list(reply.fields.values())
    if all(isinstance(each, shapes.Each) and each == shapes.Each(each.item) for each in shown):
        shown = [each.item for each in shown]
    if shown == [shapes.Row()]:
        return []
    if len(shown) == 1 and isinstance(shown[0], shapes.Object | shapes.Array):
        shown = shapes.inner_shapes(shown[0])
    if shown and all(isinstance(each, shapes.Cell) and each.if_null is None for each in shown):
        return [each.column for each in shown]
    return None


def _arguments(connection: sqlite3.Connection, schema: Schema, route: Endpoint) -> dict[str, Any]:
    """Values that the first row of each table satisfies, as far as the SQL compares plain columns."""
    arguments = {parameter.name: _ANY_VALUE[parameter.type] for parameter in route.parameters}
    for placeholder, binding in zip(re.finditer(r"\?", route.sql), route.bound, strict=False):
        name = (
            binding.template.partition("{")[2].partition("}")[0] if isinstance(binding, Pattern) else binding
        )
        comparison = _COMPARISON.search(route.sql[: placeholder.start()][-120:])
        column = comparison and _column(schema, route.sql, comparison[1], comparison[2])
        if not (column and isinstance(name, str) and name in arguments and schema.rows_of(column)):
            continue
        first_row = f"SELECT * FROM {quote(column.table)} LIMIT 1"
        (value,) = connection.execute(f"SELECT {quote(column.name)} FROM ({first_row})").fetchone()
        is_number = isinstance(value, int | float)
        if is_number:
            value += {">": -1, "<": 1, "!=": 1, "<>": 1}.get(comparison[3], 0)
        if is_number or isinstance(arguments[name], str):
            arguments[name] = type(arguments[name])(value)
    return arguments


def _column(schema: Schema, sql: str, alias: str | None, name: str) -> Column | None:
    def bare(text: str) -> str:
        return text.strip('`"[]').lower()

    tables = (found[0] for found in _TABLE.findall(sql) if not alias or bare(alias) in map(bare, found))
    return next(filter(None, (schema.column(bare(table), bare(name)) for table in tables)), None)


@contextmanager
def _step_limit(connection: sqlite3.Connection) -> Iterator[None]:
    """Interrupt a query after `MAX_STEPS`. A limit of time would choose other routes on each machine."""
    connection.set_progress_handler(lambda: True, MAX_STEPS)
    try:
        yield
    finally:
        connection.set_progress_handler(None, 0)
