import asyncio
import sqlite3
import threading
import time
from contextlib import closing

import psutil
import pytest

from tests.support.endpoints import NAMES_BY_RIG, endpoint, write_endpoints
from tests.support.suites import DOMAIN
from vakra_engine.data.catalog import Parameter, column_list
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.tool_runtime.endpoints import connections
from vakra_engine.tool_runtime.endpoints.memo import Memo
from vakra_engine.tool_runtime.protocol import Reply

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
ENDLESS = endpoint(FOREVER + "SELECT count(*) FROM n", name="endless")
SLOOP = {"rig": "sloop"}


def test_the_deadline_interrupts_a_query_and_spares_the_next(tools_of):
    session = tools_of(ENDLESS, NAMES_BY_RIG, deadline_s=0.2).session(DOMAIN)
    for _ in range(2):
        assert session.call("endless", {}).text == "Error calling API: the query ran for more than 0.2 s"
    assert not session.call("get_names", SLOOP).failed


@pytest.mark.parametrize(
    "sql",
    [
        FOREVER + "SELECT i FROM n",
        FOREVER + "SELECT printf('%.*c', 100000, 'x') FROM n",
        "SELECT printf('%.*c', 2000000, 'x')",
        "SELECT zeroblob(900000000)",
    ],
)
def test_a_runaway_result_is_refused(tools_of, sql):
    session = tools_of(endpoint(sql, reply=column_list("all")), max_reply_characters=10**6).session(DOMAIN)
    reply = session.call("get", {})
    assert reply.failed
    assert "over the limit" in reply.text


def test_time_lost_to_other_threads_does_not_count_against_a_long_reply(tools_of, monkeypatch):
    monkeypatch.setattr(connections, "_weight", lambda _: time.sleep(0.05) or 1)  # once for each batch
    numbers = endpoint(FOREVER + "SELECT i FROM n LIMIT 50000", reply=column_list("all"))
    assert not tools_of(numbers, deadline_s=0.8).session(DOMAIN).call("get", {}).failed


def test_one_long_row_does_not_condemn_a_result_within_the_limit(tools_of):
    sql = FOREVER + "SELECT iif(i = 16, printf('%.*c', 500000, 'x'), i) FROM n LIMIT 3000"
    session = tools_of(endpoint(sql, reply=column_list("all")), max_reply_characters=10**6).session(DOMAIN)
    assert len(session.call("get", {}).value["all"]) == 3000


@pytest.mark.anyio
async def test_a_slow_query_blocks_neither_the_loop_nor_other_calls_and_ends_on_close(tools_of):
    tools = tools_of(ENDLESS, NAMES_BY_RIG, deadline_s=600)
    slow = asyncio.ensure_future(tools.session(DOMAIN).acall("endless", {}))
    await asyncio.sleep(0.05)
    assert not (await tools.session(DOMAIN).acall("get_names", SLOOP)).failed
    assert not slow.done()
    tools.close()
    assert (await asyncio.wait_for(slow, 20)).failed


@pytest.mark.anyio
async def test_equal_calls_at_once_share_a_query_and_outlive_each_other(tools_of, monkeypatch):
    asked, may_go_on, query = [], threading.Event(), connections.Connections.query

    def held(self, file, sql, values, **options):
        asked.append(values)
        may_go_on.wait(20)
        return query(self, file, sql, values, **options)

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
    assert threading.active_count() - threads_before <= 17
    tools.close()
    assert open_databases() == []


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
