import json
import sqlite3
import tracemalloc
from contextlib import closing

import pytest

from tests.support.endpoints import endpoint
from tests.support.suites import DOMAIN
from vakra_engine.data.catalog import Parameter, column_list, row_objects
from vakra_engine.data.catalog.shapes import (
    Array,
    At,
    Cell,
    Concat,
    Constant,
    Each,
    Object,
    Position,
    Row,
)
from vakra_engine.data.records import TaskKey
from vakra_engine.scoring.results import fields_of
from vakra_engine.tool_runtime.endpoints import connections, runner
from vakra_engine.tool_runtime.endpoints.large_replies import LargeReply
from vakra_engine.tool_runtime.faults import FaultSettings, with_faults

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {}) "
MIXED = NUMBERS.format(300) + (
    "SELECT i, 'é\n\"' || i, CASE i % 5 WHEN 0 THEN i * 1e-9 WHEN 1 THEN i WHEN 2 THEN 'x' END,"
    " iif(i = 200, x'c3a9', i / 2.0) FROM n"
)
BOATS = endpoint("SELECT count(*) FROM boat WHERE ? IS NOT NULL", Parameter("salt"))


@pytest.mark.parametrize(
    ("fields", "has_columns"),
    [
        ({"all": Each(Cell(2))}, True),
        ({"all": Each(Row(), 20, -7)}, True),
        (
            {"é": Object({"": Each(Object({"a": Cell(-1), "b": Array((Position(1), Cell(2, "none")))}))})},
            True,
        ),
        ({"a": Each(Cell(0)), "b": Each(Concat((Cell(1), Constant("!"))))}, True),
        ({"a": Each(Cell(0), 1), "b": Each(Cell(1))}, False),
        ({"first": Cell(1), "last": At(-1, Row()), "none": Each(Row(), 5, 2), "empty": Object({})}, False),
        ({"all": Each(Array((At(4, Cell(2)), Constant([1e-7, {}]))))}, False),
        ({"all": Array((Each(Cell(3)), Constant(True)))}, False),
    ],
)
def test_a_spilled_reply_reads_as_one_in_memory(tools_of, monkeypatch, fields, has_columns):
    plain = tools_of(endpoint(MIXED, reply=Object(fields))).session(DOMAIN).call("get", {})
    monkeypatch.setattr(connections, "SPILL_FROM_BYTES", 0)
    monkeypatch.setattr(runner, "SLOW_CPU_S", -1)
    for _ in ("computed", "from the cache"):
        large = tools_of().session(DOMAIN).call("get", {})
        assert isinstance(large, LargeReply)
        assert (large.text, large.value, large.length()) == (plain.text, plain.value, len(plain.text))
        assert all(large.head(limit) == plain.text[:limit] for limit in (0, 1, 700, 10**9))
        assert (large.columns() is not None) == has_columns
        if has_columns:
            assert [(name, repr(list(cells))) for name, cells in fields_of(large.columns())] == [
                (name, repr(list(cells))) for name, cells in fields_of(plain.value)
            ]


@pytest.mark.parametrize("profile", ["partial", "paged"])
def test_a_fault_cuts_a_spilled_reply_as_it_does_one_in_memory(tools_of, monkeypatch, profile):
    def parts():
        shape = Object({"all": Each(Object({"n": Position(1), "row": Row()}), 3)})
        inner = tools_of(endpoint(MIXED, reply=shape)).session(DOMAIN)
        session = with_faults(inner, FaultSettings(profile), TaskKey(2, DOMAIN, "t"), 0)
        replies = [session.call("get", {})]
        while cursor := json.loads(replies[-1].text).get("next_cursor"):
            replies.append(session.call("next_page", {"cursor": cursor}))
        return replies

    plain = parts()
    monkeypatch.setattr(connections, "SPILL_FROM_BYTES", 0)
    assert plain[0].fault == profile
    for small, large in zip(plain, parts(), strict=True):
        assert (large.text, large.value, large.length()) == (small.text, small.value, len(small.text))
        assert large.columns().column("n").to_list() == [item["n"] for item in small.value["all"]]


@pytest.mark.parametrize("cell", ["1e999", "x'ff'"])
def test_a_late_cell_that_json_cannot_hold_fails_a_spilled_reply(tools_of, monkeypatch, cell):
    monkeypatch.setattr(connections, "SPILL_FROM_BYTES", 0)
    sql = NUMBERS.format(300) + f"SELECT iif(i = 299, {cell}, i) FROM n"
    assert tools_of(endpoint(sql, reply=column_list("all"))).session(DOMAIN).call("get", {}).failed


def test_a_large_reply_holds_neither_its_text_nor_its_rows(tools_of):
    sql = NUMBERS.format(10_000) + "SELECT i, hex(zeroblob(3000)) || i FROM n"
    session = tools_of(endpoint(sql, reply=row_objects("all", "id", "url"))).session(DOMAIN)
    tracemalloc.start()
    try:
        reply = session.call("get", {})
        assert len(reply.head(32_000)) == 32_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reply.length() > 60_000_000 > 4 * peak
    assert reply.columns().column("url")[9_999] == "0" * 6000 + "10000"


@pytest.fixture
def queries(monkeypatch, tmp_path):
    """The values of each query that reaches SQLite. Every query counts as slow, and the cache is empty."""
    asked, query = [], connections.Connections.query
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(runner, "SLOW_CPU_S", -1)
    monkeypatch.setattr(
        connections.Connections, "query", lambda self, each: asked.append(each.values) or query(self, each)
    )
    return asked


def count_boats(tools, salt="a"):
    return tools.session(DOMAIN).call("get", {"salt": salt}).value["value"]


def change_boats(root, sql):
    with closing(sqlite3.connect(next(root.rglob("*.sqlite")))) as database, database:
        database.execute(sql)


def test_a_slow_result_is_paid_for_once_for_each_content_of_the_database(tmp_path, tools_of, queries):
    before = count_boats(tools_of(BOATS))
    next(tmp_path.rglob("*.sqlite")).touch()
    assert (count_boats(tools_of()), count_boats(tools_of(), "b")) == (before, before)
    assert queries == [("a",), ("b",)]
    change_boats(tmp_path, "DELETE FROM boat WHERE id = 1")
    assert count_boats(tools_of()) == before - 1


def test_a_quick_result_is_not_stored(tmp_path, tools_of, queries, monkeypatch):
    monkeypatch.setattr(runner, "SLOW_CPU_S", 60)
    count_boats(tools_of(BOATS))
    assert not (tmp_path / "cache" / "endpoints").exists()


def test_a_stored_result_never_lifts_a_lower_budget(tools_of, queries):
    long = endpoint(NUMBERS.format(100_000) + "SELECT count(*) FROM n")
    assert not tools_of(long).session(DOMAIN).call("get", {}).failed
    for _ in range(2):
        assert tools_of(steps=1000).session(DOMAIN).call("get", {}).over_budget
    assert len(queries) == 2


def test_the_clock_is_never_stored(tools_of, queries):
    days = (endpoint("SELECT julianday(?)", Parameter("day")), endpoint("SELECT date('now')", name="today"))
    for _ in range(2):
        session = tools_of(*days).session(DOMAIN)
        for name, arguments in (("get", {"day": "2020-01-01"}), ("get", {"day": "now"}), ("today", {})):
            assert not session.call(name, arguments).failed
    assert queries == [("2020-01-01",), ("now",), (), ("now",), ()]


def test_a_result_computed_while_the_database_changed_is_not_stored(tmp_path, tools_of, queries):
    tools = tools_of(BOATS)
    before = count_boats(tools)
    path = next(tmp_path.rglob("*.sqlite"))
    content = path.read_bytes()
    with pytest.MonkeyPatch.context() as patch:
        query = connections.Connections.query
        patch.setattr(
            connections.Connections,
            "query",
            lambda self, each: change_boats(tmp_path, "DELETE FROM boat") or query(self, each),
        )
        assert count_boats(tools, "b") == 0
    path.write_bytes(content)
    assert count_boats(tools_of(), "b") == before


@pytest.mark.parametrize(
    "damage", [lambda raw: b"", lambda raw: raw[:-1] + b"\1", lambda raw: raw[:4] + b"\2" + raw[5:]]
)
def test_a_damaged_entry_is_computed_again(tmp_path, tools_of, queries, damage):
    before = count_boats(tools_of(BOATS))
    [entry] = tmp_path.rglob("*.rows")
    entry.write_bytes(damage(entry.read_bytes()))
    assert count_boats(tools_of()) == before
    assert len(queries) == 2


def test_a_cache_that_cannot_be_written_costs_only_speed(tmp_path, tools_of, queries):
    (tmp_path / "cache").write_text("not a folder")
    assert count_boats(tools_of(BOATS)) == count_boats(tools_of()) > 0
    assert len(queries) == 2
