"""Generates one domain's suite: its database, tasks and gold."""

import json
import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple

from bench.rehearsal import extremes
from bench.rehearsal.chains import Solution, solve_chains
from bench.rehearsal.databases import write_database
from bench.rehearsal.joins import Join, starting_tables_from_keys
from bench.rehearsal.routes import joined_columns, routes_from_keys, solve_route, upstream_routes
from bench.rehearsal.schemas import Keys, Schema
from vakra_engine.data.catalog.files import write_catalog
from vakra_engine.data.catalog.records import Catalog, Endpoint
from vakra_engine.data.helpers.files import replace_atomically
from vakra_engine.data.records import (
    CAPABILITIES,
    Call,
    Exchange,
    Gold,
    GoldTurn,
    StartingTable,
    Task,
    TaskKey,
)
from vakra_engine.data.starting_tables import read_mapping
from vakra_engine.data.suite_writer import database_file, write_suite
from vakra_engine.data.upstream import Upstream, layout

_SUMMARY_FILE = "generated.json"  # written last, so it marks a finished suite
_ROUTE_QUERY = "What does the route give?"


class Recipe(NamedTuple):
    """What decides the contents of a suite, beside its schema."""

    seed: int
    routes: int  # for each domain; 0 for all
    upstream: Upstream | None


class Generated(NamedTuple):
    tasks: int
    cpu_s: float


class _Records:
    def __init__(self, domain: str) -> None:
        self._domain = domain
        self.tasks: list[Task] = []
        self.gold: list[Gold] = []

    def add(
        self,
        capability_id: int,
        uuid: str,
        solution: Solution,
        *,
        start: StartingTable | None = None,
        history: tuple[Exchange, ...] = (),
    ) -> None:
        key = TaskKey(capability_id, self._domain, uuid)
        earlier = (GoldTurn(number, each.query, each.answer, ()) for number, each in enumerate(history))
        last = GoldTurn(len(history), solution.query, solution.answer, solution.calls)
        self.tasks.append(Task(key, solution.query, len(history), history, start=start))
        self.gold.append(Gold(key, (*earlier, last)))


def generate_suite(root: Path, schema: Schema, recipe: Recipe) -> Generated:
    """Write the suite, keeping a finished one, or the finished database of an interrupted one."""
    summary = root / _SUMMARY_FILE
    if not summary.exists():
        started = time.process_time()
        generated = Generated(_write_files(root, schema, recipe), time.process_time() - started)
        with replace_atomically(summary) as temporary:
            temporary.write_text(json.dumps(generated._asdict()))
    return Generated(**json.loads(summary.read_text()))


def _write_files(root: Path, schema: Schema, recipe: Recipe) -> int:
    """Returns the number of tasks."""
    domain, upstream = schema.domain, recipe.upstream
    starts = _starting_tables(schema, upstream)
    routes = upstream_routes(upstream, domain) if upstream else []
    links = [link for start in starts for link in Join(schema, start).links]
    keys = Keys(schema, [*links, *joined_columns(schema, routes)])
    database = database_file(root, domain)
    if not database.exists():
        write_database(database, schema, keys, recipe.seed)
    extreme = extremes.EXTREME_CALLS.get(domain)
    if not routes:
        routes = routes_from_keys(schema)
        endpoints = (*routes, extreme.stand_in) if extreme else tuple(routes)
        (root / "catalog").mkdir(exist_ok=True)
        write_catalog(root / "catalog" / f"{domain}.json", Catalog(endpoints=endpoints))

    records = _Records(domain)
    with closing(sqlite3.connect(f"{database.resolve().as_uri()}?immutable=1", uri=True)) as connection:
        connection.executescript(f"PRAGMA mmap_size = {2**31}; PRAGMA cache_size = -256000")
        for start, solution in zip(
            starts, solve_chains(connection, schema, keys, starts, recipe.seed), strict=True
        ):
            records.add(1, start.universe_id, solution, start=start)
        calls = list(islice(_solved_routes(connection, schema, routes, recipe), recipe.routes or None))
        for solution in calls:
            records.add(2, solution.calls[0].name, solution)

        # The extremes share their files with ordinary tasks, which they must not bring down.
        answers, histories = {}, {}
        if extreme:
            answers["<answer>"] = extremes.answer_chunks(connection, extreme)
            call = Call(extreme.route, extreme.arguments)
            records.add(2, extreme.uuid, Solution(_ROUTE_QUERY, (call,), "<answer>"))
        if domain == extremes.HISTORY_DOMAIN:
            history = extremes.long_history(connection, schema.scaled(extremes.HISTORY_CHARACTERS))
            for number in range(math.ceil(extremes.HISTORY_FILE_BYTES / extremes.HISTORY_CHARACTERS)):
                histories[f"<history {number}>"] = [history]
                earlier = Exchange("Which papers are there?", f"<history {number}>")
                records.add(4, f"extreme-history-{number}", calls[number % len(calls)], history=(earlier,))
        write_suite(root, records.tasks, records.gold)
        for capability_id, side, contents in (
            (2, "output", answers),
            (4, "input", histories),
            (4, "output", histories),
        ):
            if contents:
                folder = root / "train" / CAPABILITIES[capability_id].folder / side
                extremes.fill_in(folder / f"{domain}.json", contents)
    return len(records.tasks)


def _starting_tables(schema: Schema, upstream: Upstream | None) -> list[StartingTable]:
    if upstream is None:
        return starting_tables_from_keys(schema)
    return [
        start
        for start in read_mapping(upstream.root / layout.UNIVERSES).values()
        if start.domain == schema.domain
    ]


def _solved_routes(
    connection: sqlite3.Connection, schema: Schema, routes: list[Endpoint], recipe: Recipe
) -> Iterator[Solution]:
    """The routes in a random order, except that those which find nothing come last."""
    empty = []
    for route in Random(f"{recipe.seed}/{schema.domain}").sample(routes, len(routes)):
        if solved := solve_route(connection, schema, route):
            call, rows = solved
            if any(cell not in (None, 0) for row in rows for cell in row):
                yield Solution(_ROUTE_QUERY, (call,), rows)
            else:
                empty.append(Solution(_ROUTE_QUERY, (call,), rows))
    yield from empty
