import asyncio
import itertools
import sqlite3
import threading
import time
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

from tests.support.endpoints import NAMES_BY_RIG, endpoint, write_endpoints
from tests.support.suites import DOMAIN
from vakra_engine.data.catalog import Parameter, column_list
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.tool_runtime.endpoints import connections, runner, workers
from vakra_engine.tool_runtime.endpoints.memo import Memo
from vakra_engine.tool_runtime.protocol import Reply

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
ENDLESS = endpoint(FOREVER + "SELECT count(*) FROM n", name="endless")
SLOOP = {"rig": "sloop"}


def counting(name="count"):
    return endpoint(
        FOREVER + "SELECT count(*) FROM (SELECT i FROM n LIMIT ?)", Parameter("to", "integer"), name=name
    )


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def running(tools):
    return tools._runner._connections._running


def test_the_budget_stops_a_query_without_blame_and_spares_the_next(tools_of):
    session = tools_of(ENDLESS, NAMES_BY_RIG, steps=10**6).session(DOMAIN)
    reply = session.call("endless", {})
    assert reply.text == "Error calling API: the query took more than 1,000,000 steps"
    assert (reply.failed, reply.over_budget) == (True, True)
    assert not session.call("get_names", SLOOP).failed


def test_earlier_calls_do_not_move_the_edge_of_the_budget(tools_of, monkeypatch):
    monkeypatch.setattr(connections, "STEPS_PER_CHECK", 512)
    sizes = range(40, 200)
    session = tools_of(counting(), steps=2048).session(DOMAIN)
    in_turn = [session.call("count", {"to": to}).failed for to in sizes]
    alone = [tools_of(steps=2048).session(DOMAIN).call("count", {"to": to}).failed for to in sizes]
    assert in_turn == alone == sorted(alone)
    assert set(alone) == {False, True}


def test_time_in_which_a_query_does_not_run_is_not_counted(tools_of, monkeypatch):
    session = tools_of(counting(), steps=10**7).session(DOMAIN)
    days = itertools.count(0, 86_400)
    for clock in ("monotonic", "time", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: next(days))
    assert session.call("count", {"to": 100_000}).value == {"value": 100_000}


@pytest.mark.parametrize(
    "sql",
    [
        FOREVER + "SELECT i FROM n",
        FOREVER + "SELECT printf('%.*c', 100000, 'x') FROM n",
        "SELECT printf('%.*c', 2000000, 'x')",
        "SELECT zeroblob(2000000000)",
    ],
)
def test_a_runaway_result_is_refused(tools_of, sql):
    session = tools_of(endpoint(sql, reply=column_list("all")), max_reply_characters=10**6).session(DOMAIN)
    with pytest.raises(TaskTooLarge, match="over the limit of 1,000,000 characters"):
        session.call("get", {})


@pytest.mark.parametrize(
    ("error", "message"),
    [(MemoryError(), "does not fit in memory"), (OSError(28, "No space left"), "No space left.*TMPDIR")],
)
def test_running_out_of_memory_or_disk_is_no_reply(tools_of, monkeypatch, error, message):
    monkeypatch.setattr(connections.SpilledRows, "write", Mock(side_effect=error))
    session = tools_of(endpoint(FOREVER + "SELECT i FROM n", reply=column_list("all"))).session(DOMAIN)
    with pytest.raises(TaskTooLarge, match=message):
        session.call("get", {})


def test_a_sort_that_fills_the_disk_is_no_reply(tools_of, monkeypatch):
    full = sqlite3.OperationalError("database or disk is full")
    full.sqlite_errorcode = sqlite3.SQLITE_FULL
    monkeypatch.setattr(connections.Connections, "_fetch_all", Mock(side_effect=full))
    with pytest.raises(TaskTooLarge, match="disk is full"):
        tools_of(NAMES_BY_RIG).session(DOMAIN).call("get_names", SLOOP)


def test_one_long_row_does_not_condemn_a_result_within_the_limit(tools_of):
    sql = FOREVER + "SELECT iif(i = 16, printf('%.*c', 500000, 'x'), i) FROM n LIMIT 3000"
    session = tools_of(endpoint(sql, reply=column_list("all")), max_reply_characters=10**6).session(DOMAIN)
    assert len(session.call("get", {}).value["all"]) == 3000


@pytest.mark.anyio
async def test_slow_queries_hold_up_no_quick_one_and_no_other_domain_and_end_on_close(
    tmp_path, tools_of, monkeypatch
):
    monkeypatch.setattr(runner, "SLOW_CPU_S", 0.01)
    monkeypatch.setattr(workers, "SLOW_AT_ONCE", 1)
    write_endpoints(tmp_path, counting(), domain="other")
    tools = tools_of(counting(), NAMES_BY_RIG)
    session = tools.session(DOMAIN)
    endless = [asyncio.ensure_future(session.acall("count", {"to": -n})) for n in range(1, 13)]
    await until(lambda: running(tools))
    async with asyncio.timeout(60):
        assert not (await session.acall("get_names", SLOOP)).failed
        assert not (await tools.session("other").acall("count", {"to": 200_000})).failed
        assert not any(call.done() for call in endless)
        tools.close()
        for outcome in await asyncio.gather(*endless, return_exceptions=True):
            assert isinstance(outcome, VakraError)
            assert "closed during a call" in str(outcome)


@pytest.mark.anyio
async def test_quick_queries_share_one_thread_until_one_of_them_stalls(tools_of, monkeypatch):
    threads, may_go_on, query = set(), threading.Event(), connections.Connections.query

    def noted(self, statement):
        threads.add(threading.get_ident())
        if statement.values == (0,):
            may_go_on.wait(60)  # as on a slow disk, where no step is counted
        return query(self, statement)

    monkeypatch.setattr(connections.Connections, "query", noted)
    session = tools_of(endpoint("SELECT ?", Parameter("n", "integer"))).session(DOMAIN)

    async def values(numbers):
        replies = await asyncio.gather(*(session.acall("get", {"n": n}) for n in numbers))
        return [reply.value["value"] for reply in replies]

    with monkeypatch.context() as patient:
        patient.setattr(workers, "_LONGEST_WAIT_S", 60)
        assert (await values(range(1, 50)), len(threads)) == ([*range(1, 50)], 1)
    stalled = asyncio.ensure_future(session.acall("get", {"n": 0}))
    async with asyncio.timeout(30):
        assert await values(range(50, 99)) == [*range(50, 99)]
    assert not stalled.done()
    may_go_on.set()
    assert (await stalled).value["value"] == 0


@pytest.mark.anyio
async def test_slow_queries_that_wait_their_turn_give_their_own_results(tools_of, monkeypatch):
    monkeypatch.setattr(runner, "SLOW_CPU_S", 0)
    monkeypatch.setattr(workers, "SLOW_AT_ONCE", 1)
    session, sizes = tools_of(counting()).session(DOMAIN), range(70_000, 70_006)
    replies = await asyncio.gather(*(session.acall("count", {"to": to}) for to in sizes))
    assert [reply.value["value"] for reply in replies] == list(sizes)


@pytest.mark.anyio
async def test_a_query_stops_when_its_last_caller_is_cancelled(tools_of):
    tools = tools_of(ENDLESS)
    first, second = (asyncio.ensure_future(tools.session(DOMAIN).acall("endless", {})) for _ in range(2))
    await until(lambda: running(tools))
    first.cancel()
    await asyncio.wait([first])
    [query] = running(tools)
    assert not query.cancelled
    second.cancel()
    await until(lambda: not running(tools))


def test_closing_stops_a_blocking_call(tools_of):
    tools = tools_of(ENDLESS)
    session = tools.session(DOMAIN)
    threading.Timer(0.05, tools.close).start()
    with pytest.raises(VakraError, match="closed during a call"):
        session.call("endless", {})


@pytest.mark.anyio
async def test_equal_calls_at_once_share_a_query_and_outlive_each_other(tools_of, monkeypatch):
    asked, may_go_on, query = [], threading.Event(), connections.Connections.query

    def held(self, statement):
        asked.append(statement.values)
        may_go_on.wait(20)
        return query(self, statement)

    monkeypatch.setattr(connections.Connections, "query", held)
    session = tools_of(NAMES_BY_RIG).session(DOMAIN)
    rigs = ["sloop"] * 4 + ["ketch"] * 2
    calls = [asyncio.ensure_future(session.acall("get_names", {"rig": rig})) for rig in rigs]
    await asyncio.sleep(0.05)
    calls.pop(4).cancel()  # the one that asked
    calls.pop(1).cancel()  # one that waits
    await asyncio.sleep(0.05)
    may_go_on.set()
    replies = await asyncio.gather(*calls)
    assert asked.count(("sloop",)) == 1
    assert replies == [session.call("get_names", {"rig": rig}) for rig in rigs[1:5]]


@pytest.mark.anyio
async def test_many_domains_and_calls_keep_few_files_and_threads_open(tmp_path, tools_of, monkeypatch):
    monkeypatch.setattr(connections, "MAX_IDLE_CONNECTIONS", 4)
    domains = [f"port{number}" for number in range(12)]
    for domain in domains:
        write_endpoints(tmp_path, endpoint("SELECT ?", Parameter("n", "integer")), domain=domain)
    tools, threads_before = tools_of(), threading.active_count()

    def open_databases():
        return [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]

    calls = [tools.session(domains[n % 12]).acall("get", {"n": n}) for n in range(600)]
    assert [reply.value["value"] for reply in await asyncio.gather(*calls)] == list(range(600))
    assert 1 <= len(open_databases()) <= 4
    assert threading.active_count() - threads_before <= 12 * (workers.SLOW_AT_ONCE + workers.QUICK_AT_ONCE)
    tools.close()
    assert open_databases() == []
    await until(lambda: threading.active_count() <= threads_before)


def test_remembers_a_deterministic_reply(tools_of):
    session = tools_of(NAMES_BY_RIG).session(DOMAIN)
    assert session.call("get_names", SLOOP) is session.call("get_names", SLOOP)


@pytest.mark.parametrize(
    "sql",
    [
        "RANDOM ()",
        "date('NOW')",
        "current_timestamp",
        "julianday()",
        "strftime('%Y')",
        "randomblob(0) = 1",
        "time(0, 'localtime')",
        "sqlite_version()",
    ],
)
def test_never_remembers_the_clock_or_chance(tools_of, sql):
    tools = tools_of(endpoint(f"SELECT {sql}"), NAMES_BY_RIG)
    assert tools.is_volatile(DOMAIN, "get")
    assert not tools.is_volatile(DOMAIN, "get_names")
    assert tools.session(DOMAIN).call("get", {}) is not tools.session(DOMAIN).call("get", {})


def test_never_remembers_an_argument_that_names_the_clock(tools_of):
    session = tools_of(endpoint("SELECT julianday(?)", Parameter("day"))).session(DOMAIN)
    assert session.call("get", {"day": "Now"}) is not session.call("get", {"day": "Now"})


def test_the_memo_forgets_the_least_recently_used():
    memo = Memo(max_characters=20_000)
    for key in range(30):
        memo.put(key, Reply("x" * 1000), ())
        assert memo.get(0)
    assert [key for key in range(30) if memo.get(key)] == [0, *range(21, 30)]


def test_notices_a_changed_database(tmp_path, tools_of, monkeypatch):
    monkeypatch.setattr(connections, "_RECHECK_FILE_S", 0)
    session = tools_of(NAMES_BY_RIG).session(DOMAIN)
    assert session.call("get_names", {"rig": "junk"}).value == {"names": []}
    with closing(sqlite3.connect(next(tmp_path.rglob("*.sqlite")))) as database, database:
        database.execute("INSERT INTO boat VALUES (7, 'Heron', 'junk', 9, ?)", ("x" * 9000,))
    assert session.call("get_names", {"rig": "junk"}).value == {"names": ["Heron"]}


def test_a_database_that_is_locked_or_gone_is_not_passed_off_as_a_reply(tmp_path, tools_of, monkeypatch):
    monkeypatch.setattr(connections, "_RECHECK_FILE_S", 0)
    session = tools_of(endpoint("SELECT count(*) FROM boat")).session(DOMAIN)
    [path] = tmp_path.rglob("*.sqlite")
    reader = sqlite3.connect(path, timeout=0)
    with monkeypatch.context() as patch, closing(sqlite3.connect(path)) as writer:
        patch.setattr(connections, "_connect", lambda _: reader)
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(VakraError, match="database is locked"):
            session.call("get", {})
    path.unlink()
    with pytest.raises(VakraError, match="Cannot read"):
        session.call("get", {})
