import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.core.reference import inferred
from tests.support.chains import DOMAIN, write_awkward_suite
from tests.support.plain_select import plain_select
from vakra_engine._core import scratch
from vakra_engine._core.responses import array_text
from vakra_engine.data.database import connect_read_only, quote
from vakra_engine.data.helpers.errors import InputChanged, TaskTooLarge, VakraError
from vakra_engine.data.records import SourceTable, StartingTable
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import ChainingTools, limits, queries, starting_tables, table_columns
from vakra_engine.tool_runtime.chaining.start_sql import count_select

JOIN = "cells+covered:selection"
ENDLESS = "CREATE VIEW endless AS WITH n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT x FROM n WHERE x<0"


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


@pytest.fixture
def deferring(monkeypatch):
    """Every column of strings counts as large."""
    monkeypatch.setattr(table_columns, "_DEFER_FROM_BYTES", 16)
    monkeypatch.setattr(table_columns, "_SAMPLE_ROWS", 1)  # so that numbers turn up after the sample


def forbid_queries(monkeypatch):
    monkeypatch.setattr(queries, "connect_read_only", None)
    monkeypatch.setattr(queries, "read_only_uri", None)


@pytest.fixture(params=["compiled", "portable"])
def either_scan(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(queries, "_sqlite_library", lambda: None)
    elif queries._sqlite_library() is None:
        pytest.skip("this build of Python hides SQLite's functions")


@pytest.mark.parametrize("defers", [False, True])
def test_views_gaps_covering_indexes_and_keyed_tables_come_as_sqlite_gives_them(
    suite, either_scan, defers, request, monkeypatch
):
    if defers:
        request.getfixturevalue("deferring")
        monkeypatch.setattr(starting_tables, "_BATCH_ROWS", 3)
    tools = ChainingTools(suite, CORRECTED)
    for start in suite.universes.values():
        assert_matches_plain_select(suite, start, load(suite, start, tools))


def test_random_joins_on_keys_have_sqlites_rows_order_and_count(suite, monkeypatch):
    by_lookup, lookup = [], starting_tables._join_by_lookup
    monkeypatch.setattr(
        starting_tables, "_join_by_lookup", lambda *given: by_lookup.append(lookup(*given)) or by_lookup[-1]
    )
    rng, starts = random.Random(0), []
    shapes = ["(id INTEGER PRIMARY KEY, ref, note)", "(id, ref, note)", "(id UNIQUE, ref TEXT, note)"]
    shapes.append("(id INT PRIMARY KEY, ref, note) WITHOUT ROWID")
    with closing(sqlite3.connect(suite.database(DOMAIN))) as database, database:
        for number in range(12):
            keys = rng.choice([range(1, 13), range(-9, 30, 3), [*range(8), 2**40]])
            refs = [*keys, *rng.choice([[], [], [99], [None], [2.0, "3"]])]
            database.execute(f"CREATE TABLE t{number} {shapes[number % 4]}")
            rows = [(key, rng.choice(refs), rng.choice("abc")) for key in rng.sample(keys, len(keys))]
            database.executemany(f"INSERT INTO t{number} VALUES (?, ?, ?)", rows)
    for _ in range(120):
        tables = [
            SourceTable(f"T{at}", f"t{rng.randrange(12)}", f"p{at}") for at in range(rng.choice([2, 3, 4]))
        ]
        keys = [rng.choice([("ref", "id"), ("ref", "ID"), ("id", "ref"), ("ref", "ref")]) for _ in tables[1:]]
        joins = [(f"T{rng.randrange(at)}.{old}", f"T{at}.{new}") for at, (old, new) in enumerate(keys, 1)]
        starts.append(StartingTable("random", DOMAIN, "selection", tuple(tables), tuple(joins)))
    tools = ChainingTools(suite, CORRECTED)
    with closing(connect_read_only(suite.database(DOMAIN))) as connection:
        for start in starts:
            table = load(suite, start, tools)
            assert_matches_plain_select(suite, start, table)
            assert connection.execute(count_select(start)).fetchone() == (len(table),)
    assert 10 < sum(map(bool, by_lookup)) < 110


def test_a_large_column_of_strings_is_read_only_when_a_call_needs_it(suite, request, monkeypatch):
    def replies():
        session = ChainingTools(suite, CORRECTED).session(DOMAIN, suite.universes["cells:slot_filling"])
        start = session.call("get_data", {})
        ordered = session.call("sort_data", {"data_label": start.handle, "key_name": "small"})
        texts, loaded = [start.text, ordered.text], [ordered.value.column("text").is_loaded]
        texts.append(session.call("sort_data", {"data_label": ordered.handle, "key_name": "text"}).text)
        return texts, [*loaded, ordered.value.column("text").is_loaded]

    eager, loaded = replies()
    assert loaded == [True, True]
    request.getfixturevalue("deferring")
    monkeypatch.setenv("VAKRA_CACHE", str(suite.root / "other"))
    assert replies() == replies() == (eager, [False, True])


def test_a_column_is_not_read_from_a_database_that_has_changed(suite, deferring):
    column = load(suite, "cells:selection").column("text")
    change(suite, "DELETE FROM cells WHERE small = 1")
    with pytest.raises(InputChanged):
        column.to_list()
    with pytest.raises(InputChanged):
        column[20]


def test_a_table_stays_readable_after_its_tools_are_closed(suite, deferring):
    tools = ChainingTools(suite, CORRECTED)
    table = load(suite, tools=tools)
    tools.close()
    assert not table.is_loaded
    assert_matches_plain_select(suite, suite.universes[JOIN], table)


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
        described = connection.execute(f"{query} LIMIT 0").description
        names = {name: column[0] for name, column in zip(table.names, described, strict=True)}
        whole = [name for name in table.names if table.column(name).dtype == "int64"]
        lists = ", ".join(f"group_concat({quote(names[name])}, ', ')" for name in whole)
        # The branch that never runs keeps SQLite from dropping the other columns and planning anew.
        unread = f"max(CASE WHEN ? THEN 0 IN ({', '.join(map(quote, names.values()))}) END)"
        listed = connection.execute(f"SELECT {lists}, {unread} FROM ({query})", [False]).fetchone()
    same = [array_text(table.column(name))[1:-1] == text for name, text in zip(whole, listed, strict=False)]
    assert whole and all(same), start.universe_id


def test_columns_are_renamed_as_upstream_renames_them(awkward):
    assert load(awkward, "cells:selection").names[3:6] == ("gappy_int", "gappy_real", "numbers_mixed")
    assert load(awkward, "order:selection").names == ("rowid", "small", "twice")
    assert load(awkward, "cells+order:selection").names[-2:] == ("order_rowid", "order_small")


def test_a_warm_cache_needs_no_query(suite, monkeypatch):
    first = repr(load(suite).to_dict())
    forbid_queries(monkeypatch)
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
    monkeypatch.setattr(limits, "LOADED_BYTES", 2000)
    tools = ChainingTools(suite, CORRECTED)
    for start in suite.universes.values():
        load(suite, start, tools)
    kept = [tools.is_loaded(DOMAIN, start) for start in suite.universes.values()]
    assert (kept[0], kept[-1]) == (False, True)


def test_a_runaway_join_is_refused_and_not_tried_again(suite, monkeypatch):
    monkeypatch.setattr(starting_tables, "_BATCH_ROWS", 1000)
    tools, runaway = ChainingTools(suite, CORRECTED), self_join("cells", "small", 12)
    for _ in range(2):
        with pytest.raises(TaskTooLarge, match=r"'many' in .*awkward.sqlite has more than [\d,]+ rows"):
            load(suite, runaway, tools)
        forbid_queries(monkeypatch)


def test_a_view_that_never_ends_is_refused(suite, either_scan, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUERY_STEPS", 1_000_000)
    change(suite, ENDLESS)
    with pytest.raises(TaskTooLarge, match="more than 1,000,000 steps"):
        load(suite, self_join("endless", "x", 1))


def test_a_small_join_of_a_table_too_large_to_store_still_loads(suite, monkeypatch):
    change(suite, "DELETE FROM covered WHERE small = 1")
    monkeypatch.setattr(limits, "MAX_ROWS", 30)
    assert_matches_plain_select(suite, suite.universes[JOIN], load(suite))
    with pytest.raises(TaskTooLarge, match="has more than 30 rows"):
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


def test_text_that_is_not_utf8_is_read_with_replacement_characters(suite, either_scan):
    rng = random.Random(0)
    pieces = [bytes([each]) for each in b"a\0\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5"]
    pieces += [b"8 letter", "é€😀".encode()]
    texts = [b"".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(4000)]
    with closing(sqlite3.connect(suite.database(DOMAIN))) as database, database:
        database.execute("CREATE TABLE raw (x)")
        database.executemany("INSERT INTO raw VALUES (CAST(? AS TEXT))", zip(texts))
    (column,) = load(suite, self_join("raw", "x", 1)).columns
    expected = [text.decode(errors="replace") for text in texts]
    assert array_text(column) == json.dumps(expected)


def test_a_database_in_utf16_reads_like_one_in_utf8(suite):
    suite.database(DOMAIN).write_bytes(b"")
    change(
        suite, "PRAGMA encoding = 'UTF-16be'; CREATE TABLE t (x); INSERT INTO t VALUES ('é😀'), (''), (x'')"
    )
    assert load(suite, self_join("t", "x", 1)).columns[0].to_list() == ["é😀", "", b""]


@pytest.mark.parametrize("fault", ["deleted", "unwritable"])
def test_a_cache_that_is_deleted_or_cannot_be_written_fails_nothing(suite, deferring, fault):
    tools = ChainingTools(suite, CORRECTED)
    first = load(suite, tools=tools)
    shutil.rmtree(suite.root / "cache")
    if fault == "unwritable":
        (suite.root / "cache").touch()  # permissions would not stop root
    assert_matches_plain_select(suite, suite.universes[JOIN], first)
    assert_matches_plain_select(
        suite, suite.universes["keyed:selection"], load(suite, "keyed:selection", tools)
    )


def test_a_load_holds_up_no_other_domain_and_stops_when_the_tools_are_closed(suite, either_scan, monkeypatch):
    change(suite, ENDLESS)
    other = suite.root / "databases" / "other" / "other.sqlite"
    other.parent.mkdir()
    shutil.copy(suite.database(DOMAIN), other)
    tools, scanning, scan = (
        ChainingTools(Suite(suite.root), CORRECTED),
        threading.Event(),
        queries.DatabaseReader.scan,
    )
    monkeypatch.setattr(
        queries.DatabaseReader,
        "scan",
        lambda self, query, on_progress, **more: scan(
            self, query, lambda rows: (scanning.set(), on_progress(rows)), **more
        ),
    )
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(load, suite, self_join("endless", "x", 1), tools)
        assert scanning.wait(30)
        assert len(load(suite, replace(self_join("cells", "small", 2), domain="other"), tools))
        assert not slow.done()
        tools.close()
        with pytest.raises(VakraError, match="closed while a table was loading"):
            slow.result()


def test_ctrl_c_stops_a_load_on_the_main_thread(suite, either_scan):
    change(suite, ENDLESS)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
            load(suite, self_join("endless", "x", 1))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_what_a_killed_load_was_writing_is_removed_by_the_next(suite):
    script = f"""
import os, sys
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import ChainingTools, buffer_cache
buffer_cache._write = lambda *_: os.kill(os.getpid(), 9)
suite = Suite(sys.argv[1])
ChainingTools(suite, CORRECTED).session("{DOMAIN}", suite.universes["{JOIN}"])
"""
    assert subprocess.run([sys.executable, "-c", script, suite.root]).returncode == -9
    (left,) = (suite.root / "cache").rglob("*.partial")
    os.utime(left, (0, 0))
    shutil.move(suite.root / "cache", suite.root / "later")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VAKRA_CACHE", str(suite.root / "later"))
        load(suite)
    assert not list((suite.root / "later").rglob("*.partial"))


def test_a_lack_of_memory_and_disk_is_not_shown_as_a_failed_call(suite, monkeypatch):
    change(
        suite,
        "CREATE TABLE n AS WITH n(x) AS (SELECT 1 UNION ALL SELECT x+1 FROM n LIMIT 600000) SELECT x FROM n",
    )
    with monkeypatch.context() as patch:
        session = ChainingTools(suite, CORRECTED).session(DOMAIN, self_join("n", "x", 1))
        arguments = {"data_label": session.call("get_data", {}).handle, "key_name": "copy0_x"}
        patch.setattr(scratch, "PRIVATE_BYTES", 0)
        patch.setattr(tempfile, "tempdir", str(suite.root / "absent"))
        scratch.use_scratch_files(lambda: suite.root / "absent")
        with pytest.raises(MemoryError, match="scratch file"):
            session.call("sort_data_descending", arguments)
    scratch.use_scratch_files(lambda: suite.root)
    assert not session.call("sort_data_descending", arguments).failed
