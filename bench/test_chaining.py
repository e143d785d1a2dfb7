"""Replay of the shared chains, the largest shared join, and how cost grows with rows."""

import asyncio
import gzip
import json
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from bench.measure import SMOKE, figure, measure_process, size
from tests.support.command import VAKRA
from tests.support.plain_select import plain_select
from vakra_engine.data.database import connect_read_only
from vakra_engine.data.helpers.errors import TaskTooLarge
from vakra_engine.data.records import SourceTable, StartingTable
from vakra_engine.data.rules import OFFICIAL
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import ChainingTools
from vakra_engine.tool_runtime.replay import replay_file
from vakra_engine.tool_runtime.toolbox import Toolbox

# Upstream took 117 ms for each of the 1,200 chains on a machine where `sqlite3` fetched their joins in 3.4 s.
UPSTREAM_PER_FETCH = 1200 * 0.117 / 3.4
LARGEST_JOIN = "1a8285504366-c8ca03ef4468"
OPEN_ONE_TABLE = """
import sys
from vakra_engine.data.rules import OFFICIAL
from vakra_engine.data.suite import Suite
from vakra_engine.scoring.gold import replay_gold
from vakra_engine.tool_runtime.toolbox import Toolbox
suite = Suite(sys.argv[1])
(key,) = (key for key in suite.keys([1], [sys.argv[2]]) if key.uuid == sys.argv[3])
played = replay_gold(Toolbox(suite, OFFICIAL), suite.task(key), suite.gold(key).last)
assert not played.problem
print(len(played.opening.value))
"""


@pytest.fixture(scope="module")
def chains(shared, tmp_path_factory):
    with gzip.open(shared / "vectors" / "chaining.jsonl.gz") as lines:
        vectors = [json.loads(line) for line in lines][: size(1200, 40)]
    path = tmp_path_factory.mktemp("chains") / "calls.jsonl"
    keys = ("capability_id", "domain", "calls")
    path.write_text("".join(json.dumps({key: each[key] for key in keys}) + "\n" for each in vectors))
    return path, vectors


def upstream_seconds(suite, vectors):
    """Upstream's CPU time for these chains, scaled to this machine as it is now."""
    asked = {(each["domain"], each["calls"][0]["arguments"]["tool_universe_id"]) for each in vectors}
    starts = [suite.universe(*each) for each in asked]
    started = time.process_time()
    for start in {(each.domain, each.tables, each.joins): each for each in starts}.values():
        with closing(connect_read_only(suite.database(start.domain))) as connection:
            connection.execute(plain_select(connection, start)).fetchall()
    return (time.process_time() - started) * UPSTREAM_PER_FETCH


def report(what, seconds, upstream, target):
    per_chain = f"{seconds:.2f} s of CPU, {seconds / 1.2:.2f} ms a chain"
    figure(f"1,200 chains, {what}", f"{per_chain}; {upstream / seconds:.0f} times less than upstream", target)


def test_replay_as_a_whole_process(benchmark, shared, chains, tmp_path):
    path, vectors = chains
    command = [*VAKRA, "replay", "--suite", shared / "suite", "--rules", "official", path]
    upstream, cold, warm = [], [], []
    for attempt in range(size(3, 1)):
        env = {"VAKRA_CACHE": str(tmp_path / str(attempt))}
        upstream.append(upstream_seconds(Suite(shared / "suite"), vectors))
        cold.append(measure_process(command, env))
        warm.append(measure_process(command, env))
    assert cold[0].stdout == warm[0].stdout
    assert len(cold[0].stdout.splitlines()) == len(vectors)
    report("whole process, empty cache", min(each.cpu_s for each in cold), min(upstream), "30")
    report("whole process, warm cache", min(each.cpu_s for each in warm), min(upstream), "100")
    benchmark.pedantic(measure_process, (command, env), rounds=size(3, 1))


def test_replay_with_tables_loaded(benchmark, shared, chains):
    path, vectors = chains
    suite, times = Suite(shared / "suite"), []
    with Toolbox(suite, OFFICIAL) as toolbox:

        def replay():
            started = time.process_time()
            texts = [[reply.text for reply in replies] for replies in replay_file(toolbox, path)]
            assert len(texts) == len(vectors)
            times.append(time.process_time() - started)

        replay()
        benchmark.pedantic(replay, rounds=size(7, 1))
    report("tables loaded (no reply is memoised)", min(times), upstream_seconds(suite, vectors), "1000")


def test_the_largest_join(shared, tmp_path, monkeypatch):
    suite = Suite(shared / "suite")
    start = suite.first_universe("disney") if SMOKE else suite.universes[LARGEST_JOIN]
    uuid = suite.keys([1], [start.domain])[0].uuid if SMOKE else LARGEST_JOIN
    command = [sys.executable, "-c", OPEN_ONE_TABLE, suite.root, start.domain, uuid]
    for cache in ("empty", "warm"):
        cost = measure_process(command, {"VAKRA_CACHE": str(tmp_path / "process")})
        measured = f"{cost.wall_s:.1f} s, {cost.cpu_s:.1f} s of CPU, {cost.peak_mb:.0f} MB"
        figure(f"A task on a join of {int(cost.stdout):,} rows, {cache} cache", measured, "10 s; 500 MB")

    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "loop"))
    pauses = asyncio.run(pauses_of_another_trajectory(suite, start))
    figure("Longest pause of another trajectory while it loads", f"{max(pauses) * 1e3:.0f} ms")


async def pauses_of_another_trajectory(suite, start):
    with Toolbox(suite, OFFICIAL) as toolbox:
        other = await toolbox.asession(1, "superhero", suite.first_universe("superhero"))
        loading, pauses = asyncio.create_task(toolbox.asession(1, start.domain, start)), []
        while not loading.done():
            started = time.perf_counter()
            assert not (await other.acall("get_data", {})).failed
            await asyncio.sleep(0.002)
            pauses.append(time.perf_counter() - started - 0.002)
        await loading
    return pauses


def write_sales(root, rows):
    path = root / "databases" / "shop" / "shop.sqlite"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            CREATE TABLE item (id INTEGER PRIMARY KEY, name);
            CREATE TABLE sale (item, price, note);
            WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})
            INSERT INTO sale
            SELECT i * 7919 % 1000, i * 104729 % 99991 / 100.0, 'note ' || (i * 31 % ({rows} / 7)) FROM n;
            INSERT INTO item SELECT DISTINCT item, 'item ' || item FROM sale;
        """)
    return Suite(root)


def sales_chain(suite):
    tables = (SourceTable("T1", "sale", "sale"), SourceTable("T2", "item", "item"))
    start = StartingTable("sales", "shop", "selection", tables, (("T1.item", "T2.id"),))
    started = time.process_time()
    session = ChainingTools(suite, OFFICIAL).session("shop", start)
    reply = session.call("get_data", {})
    for name, arguments in [
        ("select_data_contains", {"key_name": "item_name", "value": "1"}),
        ("sort_data_descending", {"key_name": "sale_price"}),
        ("compute_data_count", {"key_name": "sale_note", "distinct": True}),
    ]:
        reply = session.call(name, {"data_label": reply.handle, **arguments})
    assert reply.value > 0
    return time.process_time() - started


def test_ten_times_the_rows(tmp_path, monkeypatch):
    rows = size(2_000_000, 5_000)
    suites = [write_sales(tmp_path / str(count), count) for count in (rows // 10, rows)]
    cold = []
    for attempt in range(size(2, 1)):
        monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / f"cache{attempt}"))
        cold.append([sales_chain(suite) for suite in suites])
    warm = [[sales_chain(suite) for suite in suites] for _ in range(size(5, 1))]
    for cache, times in (("empty", cold), ("warm", warm)):
        few, many = map(min, zip(*times, strict=True))
        measured = f"{many:.2f} s, {many / few:.1f} times that for a tenth of the rows"
        figure(f"Load, filter, sort and count {rows:,} joined rows, {cache} cache", measured, "12")


def write_reviews(root, rows):
    """Numbers, a nullable integer, dates, and a distinct text of about 120 characters in each row."""
    path = root / "databases" / "shop" / "shop.sqlite"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT);
            CREATE TABLE review (item INTEGER, price REAL, stars INTEGER, day DATE, body TEXT);
            WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})
            INSERT INTO review
            SELECT i * 7919 % 1000, i * 104729 % 99991 / 100.0, nullif(i % 6, 0), date(2450000 + i % 3000),
                printf('%d %.110c', i * 2654435761 % 4294967296, 'x') FROM n;
            INSERT INTO item SELECT DISTINCT item, 'item ' || item FROM review;
        """)
    time.sleep(size(2, 0))  # a file that has only just changed is hashed every time
    return Suite(root)


def seconds_to_read(suite):
    started = time.process_time()
    with closing(sqlite3.connect(suite.database("shop"))) as database:
        for table in ("item", "review"):
            cursor = database.execute(f"SELECT * FROM {table}")
            while cursor.fetchmany(512):
                pass
    return time.process_time() - started


def seconds_of_a_task(suite, column, value):
    """With nothing in memory: open the join, filter it, sort the rest and show three of its texts."""
    tables = (SourceTable("T1", "review", "review"), SourceTable("T2", "item", "item"))
    start = StartingTable("reviews", "shop", "selection", tables, (("T1.item", "T2.id"),))
    started = time.process_time()
    session = ChainingTools(suite, OFFICIAL).session("shop", start)
    reply = session.call("get_data", {})
    for name, arguments in [
        ("select_data_less_than", {"key_name": column, "value": value}),
        ("sort_data_descending", {"key_name": "review_price"}),
    ]:
        reply = session.call(name, {"data_label": reply.handle, **arguments})
    assert "xxx" in reply.text
    return time.process_time() - started


@pytest.mark.parametrize("rows", [size(500_000, 2_000), size(5_000_000, 20_000)])
def test_the_first_and_second_task_on_a_large_database(rows, tmp_path, monkeypatch):
    suite = write_reviews(tmp_path, rows)
    reading = seconds_to_read(suite)
    for column, value in (("review_day", "1995-11"), ("review_body", "101")):
        monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / column))
        suite.database("shop").touch()  # so that each first task hashes the file
        time.sleep(size(2, 0))
        first = seconds_of_a_task(suite, column, value)
        second = min(seconds_of_a_task(suite, column, value) for _ in range(3))
        task = f"on {rows:,} rows, filtering by {column}"
        figure(
            f"First task {task}", f"{first:.2f} s of CPU, {first / reading:.2f} times `sqlite3`'s read", "2"
        )
        figure(f"Second run {task}", f"{second:.3f} s of CPU, 1/{first / second:.0f} of the first", "1/20")


def test_refusing_a_runaway_join(tmp_path):
    tables = tuple(SourceTable(f"T{number}", "sale", f"sale{number}") for number in range(6))
    joins = tuple(("T0.item", f"T{number}.item") for number in range(1, 6))
    tools = ChainingTools(write_sales(tmp_path, 50_000), OFFICIAL)
    started = time.process_time()
    with pytest.raises(TaskTooLarge, match="has more than"):
        tools.session("shop", StartingTable("runaway", "shop", "selection", tables, joins))
    figure("Refusing a join of 1.6e13 rows", f"{time.process_time() - started:.1f} s of CPU")
