import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.core.reference import inferred
from tests.support.chains import DOMAIN, write_awkward_suite
from vakra_engine._core.responses import array_text
from vakra_engine.data.database import connect_read_only, quote
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import SourceTable, StartingTable
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import ChainingTools, buffer_cache, limits, queries
from vakra_engine.tool_runtime.chaining.start_sql import plain_select

JOIN = "cells+covered:selection"


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """A suite and a cache that the test may change."""
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    write_awkward_suite(tmp_path)
    return Suite(tmp_path)


def load(suite, start=JOIN, tools=None):
    start = suite.universes[start] if isinstance(start, str) else start
    return (tools or ChainingTools(suite, CORRECTED)).session(start.domain, start).call("get_data", {}).value


def change(suite, script):
    with closing(sqlite3.connect(suite.database(DOMAIN))) as database:
        database.executescript(script)


def self_join(table, column, copies):
    tables = tuple(SourceTable(f"T{number}", table, f"copy{number}") for number in range(copies))
    joins = tuple((f"T0.{column}", f"T{number}.{column}") for number in range(1, copies))
    return StartingTable("many", DOMAIN, "selection", tables, joins)


def assert_matches_plain_select(suite, start, table):
    with closing(connect_read_only(suite.database(start.domain))) as connection:
        cursor = connection.execute(plain_select(connection, start))
        rows = cursor.fetchall()
        columns = {name[0]: [row[at] for row in rows] for at, name in enumerate(cursor.description)}
    for column, values in zip(table.columns, columns.values(), strict=True):
        dtype, values = inferred(values) if values else ("object", [])
        assert column.dtype == dtype, start.universe_id
        assert column.to_list() == values or repr(column.to_list()) == repr(values), start.universe_id


def test_views_gaps_covering_indexes_and_keyed_tables_come_as_sqlite_gives_them(awkward):
    for start in awkward.universes.values():
        assert_matches_plain_select(awkward, start, load(awkward, start))


def test_every_shared_starting_table_has_the_rows_of_the_plain_select_in_its_order(shared_tools):
    suite, tools = shared_tools
    starts = {(each.domain, each.tables, each.joins): each for each in suite.universes.values()}
    for start in starts.values():
        table = load(suite, start, tools)
        if len(table) > 20_000:
            assert_same_order(suite, start, table)
        else:
            assert_matches_plain_select(suite, start, table)
    assert len(starts) > 140


def assert_same_order(suite, start, table):
    """Compares every integer column inside SQLite, since fetching the largest join would take minutes."""
    with closing(connect_read_only(suite.database(start.domain))) as connection:
        query = plain_select(connection, start)
        names = dict(zip(table.names, queries.result_columns(connection, query), strict=True))
        whole = [name for name in table.names if table.column(name).dtype == "int64"]
        lists = ", ".join(f"group_concat({quote(names[name])}, ', ')" for name in whole)
        # The branch that never runs keeps SQLite from dropping the other columns and planning anew.
        unread = f"max(CASE WHEN ? THEN 0 IN ({', '.join(map(quote, names.values()))}) END)"
        listed = connection.execute(f"SELECT {lists}, {unread} FROM ({query})", [False]).fetchone()
    same = [
        array_text(table.column(name), False)[1:-1] == text for name, text in zip(whole, listed, strict=False)
    ]
    assert whole and all(same), start.universe_id


def test_columns_are_renamed_as_upstream_renames_them(awkward):
    assert load(awkward, "cells:selection").names[3:6] == ("gappy_int", "gappy_real", "numbers_mixed")
    assert load(awkward, "order:selection").names == ("rowid", "small", "twice")
    assert load(awkward, "cells+order:selection").names[-2:] == ("order_rowid", "order_small")


def test_a_warm_cache_needs_no_query(suite, monkeypatch):
    first = repr(load(suite).to_dict())
    monkeypatch.setattr(queries, "connect_read_only", None)
    monkeypatch.setattr(buffer_cache, "_MAP_FROM_BYTES", 1)
    assert repr(load(suite).to_dict()) == first


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[: len(stored) // 2],
        lambda stored: stored[:-4] + bytes([stored[-4] ^ 1]) + stored[-3:],
        lambda stored: bytes(len(stored)),
    ],
    ids=["emptied", "cut short", "one bit", "zeroed"],
)
def test_a_damaged_cache_is_rebuilt(suite, damage):
    first = repr(load(suite).to_dict())
    entries = {path: path.read_bytes() for path in (suite.root / "cache" / "tables").iterdir()}
    for path, stored in entries.items():
        path.write_bytes(damage(stored))
    assert repr(load(suite).to_dict()) == first
    assert len(entries) == 3
    assert all(path.read_bytes() == stored for path, stored in entries.items())


def test_a_changed_database_is_noticed(suite):
    assert "a" in load(suite).column("covered_name").to_list()
    change(suite, "UPDATE covered SET name = 'z' WHERE name = 'a'")
    assert set(load(suite).column("covered_name").to_list()) == {"z", "b", "c"}


def test_two_processes_can_fill_one_cache(suite):
    script = """
import sys
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import ChainingTools
suite = Suite(sys.argv[1])
tools = ChainingTools(suite, CORRECTED)
print("ready", flush=True)
input()
sessions = (tools.session(each.domain, each) for each in suite.universes.values())
print(ascii([session.call("get_data", {}).value.to_dict() for session in sessions]))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script, suite.root], **pipes) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    with ThreadPoolExecutor(2) as pool:
        printed = list(pool.map(lambda process: process.communicate("\n")[0].strip(), processes))
    assert printed == [ascii([load(suite, each).to_dict() for each in suite.universes.values()])] * 2
    assert not list((suite.root / "cache").rglob("*.partial"))


def test_threads_that_want_one_table_load_it_once(suite):
    tools = ChainingTools(suite, CORRECTED)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: load(suite, tools=tools), range(16)))) == 1


def test_tables_past_the_memory_budget_are_let_go(suite, monkeypatch):
    monkeypatch.setattr(limits, "LOADED_BYTES", 8000)
    tools = ChainingTools(suite, CORRECTED)
    for start in suite.universes.values():
        load(suite, start, tools)
    kept = [tools.is_loaded(DOMAIN, start) for start in suite.universes.values()]
    assert (kept[0], kept[-1]) == (False, True)


def test_a_runaway_join_is_refused_and_not_tried_again(suite, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 100_000)
    tools, runaway = ChainingTools(suite, CORRECTED), self_join("cells", "small", 12)
    for _ in range(2):
        with pytest.raises(VakraError, match=r"'many' in .*awkward.sqlite has more than 100,000 rows"):
            load(suite, runaway, tools)
        monkeypatch.setattr(queries, "connect_read_only", None)


def test_a_view_that_never_ends_is_refused(suite, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUERY_STEPS", 1_000_000)
    change(
        suite,
        "CREATE VIEW endless AS WITH n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT x FROM n WHERE x<0",
    )
    with pytest.raises(VakraError, match="more than 1,000,000 steps"):
        load(suite, self_join("endless", "x", 1))


def test_a_small_join_of_a_table_too_large_to_store_still_loads(suite, monkeypatch):
    change(suite, "DELETE FROM covered WHERE small = 1")
    monkeypatch.setattr(limits, "MAX_ROWS", 30)
    assert_matches_plain_select(suite, suite.universes[JOIN], load(suite))
    with pytest.raises(VakraError, match="has more than 30 rows"):
        load(suite, "cells:selection")


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (self_join("absent", "small", 1), "no such table: absent"),
        (self_join("cells", "absent", 2), "no such column: T0.absent"),
        (self_join('cells"; DROP TABLE cells; --', "small", 2), "no such table"),
    ],
)
def test_a_starting_table_that_does_not_fit_its_database_is_reported(suite, start, cause):
    with pytest.raises(VakraError, match=f"'many' in .* cannot be read: {cause}"):
        load(suite, start)


def test_text_that_is_not_utf8_is_read_with_replacement_characters(suite):
    change(suite, "UPDATE covered SET name = CAST(x'61ff' AS TEXT) WHERE id = 8")
    assert "a\ufffd" in load(suite, "covered:selection").column("name").to_list()


def test_a_cache_that_cannot_be_written_is_not_passed_off_as_a_tools_failure(suite):
    session = ChainingTools(suite, CORRECTED).session(DOMAIN)
    (suite.root / "cache" / "tables").touch()
    with pytest.raises(VakraError, match="cache folder"):
        session.call("get_data", {"tool_universe_id": JOIN})
