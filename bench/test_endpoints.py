"""What an endpoint call costs beyond its SQL, and how slow queries and huge replies fare."""

import asyncio
import gzip
import json
import signal
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from itertools import count

import pytest

from bench.measure import figure, measure_process, size
from tests.support.command import VAKRA
from tests.support.endpoints import endpoint, endpoint_tools, write_endpoints
from tests.support.routes import SUPPORTED, write_copy
from tests.support.slow_and_quick import outcomes, write_suite
from tests.support.suites import DOMAIN, write_database
from vakra_engine.data.catalog import Parameter, column_list, row_objects
from vakra_engine.data.database import connect_read_only
from vakra_engine.data.upstream import Upstream
from vakra_engine.data.upstream.routes import translate_module
from vakra_engine.tool_runtime.endpoints import memo
from vakra_engine.tool_runtime.endpoints.arguments import bind, parse_arguments

TARGET = "1.1 x SQL + 50 us"
# The first argument only keeps calls out of the memo.
SQL = "SELECT name, length, port FROM boat WHERE id > -? LIMIT ?"
BOATS = endpoint(
    SQL, Parameter("salt", "integer"), Parameter("rows", "integer"), reply=row_objects("boats", "a", "b", "c")
)


@pytest.fixture(scope="module")
def harbour(tmp_path_factory):
    root = tmp_path_factory.mktemp("harbour")
    with closing(sqlite3.connect(write_database(root))) as database, database:
        boats = ((f"Boat {n}", "sloop", n / 8, f"Port {n % 40}") for n in range(10_000))
        database.executemany("INSERT INTO boat VALUES (NULL, ?, ?, ?, ?)", boats)
    with closing(endpoint_tools(write_endpoints(root, BOATS))) as tools:
        yield tools.session(DOMAIN)


def least_cpu_us(*actions, rounds):
    """The actions take turns, so that a busy machine slows them alike."""
    least = [float("inf")] * len(actions)
    for _ in range(rounds):
        for place, action in enumerate(actions):
            started = time.thread_time()
            action()
            least[place] = min(least[place], (time.thread_time() - started) * 1e6)
    return least


@pytest.mark.parametrize("rows", [1, 100, 10_000])
def test_a_first_call(benchmark, harbour, rows):
    salts = count()

    def call():
        return harbour.call("get", {"salt": next(salts), "rows": rows})

    assert len(benchmark(call).value["boats"]) == rows
    with closing(connect_read_only(harbour.routes["get"].database.path)) as database:
        bare, whole = least_cpu_us(
            lambda: database.execute(SQL, (0, rows)).fetchall(), call, rounds=size(50, 1)
        )
    figure(f"Endpoint call, {rows:,} rows with no SQL work", f"{whole:.0f} us; its SQL {bare:.0f} us", TARGET)


def test_a_remembered_call(benchmark, harbour):
    assert not benchmark(harbour.call, "get", {"salt": 0, "rows": 1}).failed


def test_a_hundred_calls_from_an_event_loop(benchmark, harbour):
    salts = count(10**9)

    async def calls():
        return [await harbour.acall("get", {"salt": next(salts), "rows": 1}) for _ in range(100)]

    with asyncio.Runner() as runner:
        assert not benchmark(lambda: runner.run(calls()))[-1].failed
        started = time.process_time()
        runner.run(calls())
    figure(
        "Endpoint call from the event loop, both threads", f"{(time.process_time() - started) * 1e4:.0f} us"
    )


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
def test_slow_and_quick_tasks_get_the_same_verdicts_under_any_load(tmp_path):
    pairs, stop_s = size(24, 2), size(60, 1)
    cases = [(48, stop_s), (1, 0), (48, 0), (500, 0)][: size(4, 1)]
    with write_suite(tmp_path / "suite", pairs, slow_rows=size(2_500_000, 1_200_000)) as model:
        for concurrency, suspend_s in cases:
            folder = tmp_path / f"{concurrency}-{suspend_s}"
            found = outcomes(
                tmp_path / "suite", model, folder, concurrency=concurrency, timeout_s=15, suspend_s=suspend_s
            )
            passed = list(found.values()).count("pass")
            what = (
                f"Slow and quick tasks, --timeout 15, concurrency {concurrency}, suspended for {suspend_s} s"
            )
            figure(what, f"{passed} of {2 * pairs} pass", "all")
            assert passed == 2 * pairs


_HUGE_REPLIES = """
import asyncio, sys, threading, time, psutil
from vakra_engine import open_tools

def watch():
    global peak
    while True:
        memory = psutil.Process().memory_info()
        peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.02)

async def main(session, rows, count):
    return await asyncio.gather(*(session.acall("get", {"rows": rows + n}) for n in range(count)))

peak = 0
threading.Thread(target=watch, daemon=True).start()
with open_tools(2, "harbour", suite=sys.argv[1]) as session:
    replies = asyncio.run(main(session, int(sys.argv[2]), int(sys.argv[3])))
    assert all(len(reply.head(32_000)) == 32_000 for reply in replies)
    shown = (time.process_time(), peak / 2**20)
    if sys.argv[4] == "compare":
        assert len(replies[0].columns()) == int(sys.argv[2])
    print(replies[0].length(), *shown, time.process_time(), peak / 2**20)
"""


def test_huge_replies_hold_little_memory(tmp_path):
    sql = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?) SELECT"
        " 'https://images.example/avatars/of/the/users/at/their/largest/'"
        " || (1000000000 + i) || '.jpg' FROM n"
    )
    write_endpoints(tmp_path, endpoint(sql, Parameter("rows", "integer"), reply=column_list("urls")))
    for at_once, then in ((2, "stop"), (1, "compare")):  # the second process finds its reply in the cache
        command = [sys.executable, "-c", _HUGE_REPLIES, tmp_path, size(10_820_000, 100_000), at_once, then]
        cost = measure_process(command, {"VAKRA_CACHE": str(tmp_path / "cache")})
        characters, shown_s, shown_mb, compared_s, compared_mb = map(float, cost.stdout.split())
        what = f"{at_once} at once, empty cache" if then == "stop" else "from the cache"
        figure(
            f"Reply of {characters:,.0f} characters, {what}",
            f"{shown_s:.1f} s of CPU, {shown_mb:.0f} MB private",
        )
    figure(
        "Its distinct rows as columns", f"{compared_s - shown_s:.1f} s of CPU, {compared_mb:.0f} MB private"
    )


def test_translating_two_hundred_routes(benchmark, tmp_path):
    source = "\n".join(text for text, _ in SUPPORTED.values()) * size(10, 1)
    assert not benchmark(translate_module, source, tmp_path / "harbour.py").skipped


def test_the_first_call_of_a_process(tmp_path):
    write_database(tmp_path)
    write_copy(tmp_path / "upstream", {DOMAIN: [text for text, _ in SUPPORTED.values()] * size(16, 1)})
    line = {
        "capability_id": 2,
        "domain": DOMAIN,
        "calls": [{"name": "get_cell", "arguments": {"rig": "ketch"}}],
    }
    (tmp_path / "call.jsonl").write_text(json.dumps(line))
    command = [*VAKRA, "replay", "--suite", tmp_path, tmp_path / "call.jsonl"]
    for cache in ("cold", "warm"):
        cost = measure_process(command)
        assert "Fulmar" in cost.stdout
        measured = f"{cost.wall_s:.2f} s ({cost.cpu_s:.2f} s of CPU)"
        figure(f"Process start to first endpoint reply, 320 routes, {cache} cache", measured, "1 s when warm")


def test_the_recorded_calls_beside_their_sql(shared, upstream_dir, monkeypatch):
    monkeypatch.setattr(memo.Memo, "put", lambda *_: None)
    with gzip.open(shared / "vectors" / "endpoints.jsonl.gz") as lines:
        vectors = [vector for vector in map(json.loads, lines) if vector["responses"][0].startswith("{")]
    with closing(endpoint_tools(shared / "suite", Upstream(upstream_dir))) as tools:
        costs = [
            costs_of(tools.session(each["domain"]), each["calls"][0]) for each in vectors[:: size(3, 300)]
        ]
    within = statistics.mean(whole <= 1.1 * bare + 50 for bare, whole in costs)
    added = statistics.median(whole - bare for bare, whole in costs)
    ratio = sum(whole for _, whole in costs) / sum(bare for bare, _ in costs)
    measured = f"{within:.1%} within target; median {added:.0f} us added; {ratio:.3f} x their SQL in all"
    figure(f"{len(costs):,} recorded endpoint calls", measured, TARGET)


def costs_of(session, call):
    route = session.routes[call["name"]]
    statement = bind(route.endpoint, parse_arguments(route.endpoint.parameters, call["arguments"]))
    with closing(connect_read_only(route.database.path)) as database:

        def bare():
            cursor = database.execute(*statement)
            return cursor.fetchall() if route.all_rows else cursor.fetchone()

        return least_cpu_us(bare, lambda: session.call(call["name"], call["arguments"]), rounds=5)
