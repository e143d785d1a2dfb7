import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from tests.support.command import vakra
from tests.support.suites import write_database
from vakra_engine.data.database import DatabaseWatch, connect_read_only, database_digest, sqlite_uri
from vakra_engine.data.helpers import cache, cache_size
from vakra_engine.data.helpers.errors import InputChanged, VakraError
from vakra_engine.data.helpers.sqlite_cache import SqliteCache

KEYS = [cache.content_key(number) for number in range(5)]
WRITE_HALF = f"""
import sys
from vakra_engine.data.helpers import cache
cache.write_entry("tables", "{KEYS[4]}", lambda file: (print(flush=True), sys.stdin.read()))
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def store(key, size=100_000, kind="tables"):
    return cache.write_entry(kind, key, lambda file: file.write(b"x" * size))


def held(root, kind="tables"):
    return {path.name for path in (root / kind).iterdir()}


def test_a_value_is_built_once_and_again_if_damaged():
    builds = []

    def read():
        return cache.cached_value("test", "damage", list[int], lambda: builds.append(1) or [1, 2, 3])

    assert read() == read() == [1, 2, 3]
    assert len(builds) == 1
    entry = cache.cache_path("test", "damage", ".msgpack")
    entry.write_bytes(entry.read_bytes()[:-1] + b"\x09")
    assert read() == [1, 2, 3]
    assert len(builds) == 2


def test_a_large_file_changed_under_the_same_size_and_time_is_noticed(tmp_path):
    path = tmp_path / "large"
    path.write_bytes(b"a" * 2**20)
    stamp = path.stat().st_mtime_ns
    before = cache.file_digest(path)
    path.write_bytes(b"b" * 2**20)
    os.utime(path, ns=(stamp, stamp))
    assert cache.file_digest(path) != before


def test_an_unusable_cache_folder_costs_one_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "file"))
    assert [cache.cached_value("gold", cache.content_key(n), int, lambda: 7) for n in range(3)] == [7] * 3
    assert caplog.text.count("set VAKRA_CACHE") == 1


def test_the_least_recently_used_go_first_and_replies_never(root, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE_SIZE", "350kB")
    (root / "replies").mkdir(parents=True)
    (root / "replies" / f"{KEYS[0]}.sqlite").write_bytes(bytes(10**6))
    for age, key in enumerate(KEYS[:3]):
        store(key)
        os.utime(root / "tables" / key, (age, age))
    (root / "tables" / "notes.txt").write_text("not the cache's")
    os.utime(root / "tables" / "notes.txt", (0, 0))
    assert cache.read_entry("tables", KEYS[0])
    assert store(KEYS[3])
    assert not store(KEYS[4], size=400_000)
    assert held(root) == {KEYS[0], KEYS[2], KEYS[3], "notes.txt"}
    assert held(root, "replies")


def test_the_default_bound_leaves_half_the_disk_free(root, monkeypatch):
    usage = shutil.disk_usage(root.parent)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=6 * 10**9))
    assert cache_size.size_bound(root, held=2 * 10**9) == 4 * 10**9
    assert cache_size.size_bound(root, held=10**12) == 50 * 10**9


def test_a_cache_deleted_in_use_is_made_again_and_what_was_read_stays(root):
    store(KEYS[0], size=5 * 2**20)
    mapped = cache.read_entry("tables", KEYS[0])
    shutil.rmtree(root)
    assert cache.read_entry("tables", KEYS[0]) is None
    assert store(KEYS[1])
    assert mapped == b"x" * 5 * 2**20


def test_a_full_disk_leaves_nothing_behind(root):
    def until_full(file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    assert not cache.write_entry("tables", KEYS[0], until_full)
    assert not held(root)


def test_a_partial_entry_is_removed_once_its_writer_is_killed(root):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITE_HALF], **pipes) as writer:
        writer.stdout.readline()
        cache_size.remove_abandoned(root)
        assert len(held(root)) == 1
        writer.kill()
    store(KEYS[0])
    assert held(root) == {KEYS[0]}


def test_the_command_shows_and_prunes_and_takes_replies_only_when_asked(root):
    def shown(*flags):
        document = json.loads(vakra("cache", "--json", *flags).stdout)
        return {kind: totals["entries"] for kind, totals in document["kinds"].items()}

    for key in KEYS[:3]:
        store(key)
    for suffix in (".sqlite", ".sqlite-wal"):
        store(KEYS[0] + suffix, kind="replies")
    assert "3 entries" in vakra("cache").stdout
    assert shown("--max-size", "0.15 MB") == {"tables": 1, "replies": 1}
    assert shown("--prune-replies") == {"tables": 1}
    assert "not a size" in vakra("cache", expect=2, env={"VAKRA_CACHE_SIZE": "lots"}).stderr


def test_a_sqlite_entry_that_is_deleted_in_use_is_begun_again(root):
    path, schema = root / "embeddings" / f"{KEYS[0]}.sqlite", "CREATE TABLE IF NOT EXISTS t (a)"
    with closing(SqliteCache(path, schema)) as entry:
        entry.run(lambda connection: connection.executescript("INSERT INTO t VALUES (1)"))
        shutil.rmtree(root)
        entry.run(lambda connection: connection.executescript("INSERT INTO t VALUES (2)"))
    with closing(SqliteCache(path, schema)) as entry:
        assert entry.run(lambda connection: connection.execute("SELECT a FROM t").fetchall()) == [(2,)]


def test_a_windows_network_path_has_no_host_in_its_uri():
    assert (
        sqlite_uri(PureWindowsPath(r"\\nas\data\a b.db"), "mode=ro") == "file:////nas/data/a%20b.db?mode=ro"
    )
    assert sqlite_uri(PureWindowsPath(r"C:\data\a.db"), "mode=ro") == "file:///C:/data/a.db?mode=ro"


def test_a_change_that_is_only_in_the_log_is_noticed(tmp_path):
    path = write_database(tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        watch = DatabaseWatch(path)
        assert watch.digest() == database_digest(path)
        writer.execute("SELECT * FROM boat").fetchall()
        assert not watch.touched()
        writer.execute("DELETE FROM boat WHERE id = 1")
        with pytest.raises(InputChanged):
            watch.check()


@pytest.mark.parametrize(
    "statement", ["DELETE FROM boat", "ATTACH ':memory:' AS other", "CREATE TEMP TABLE t (a)"]
)
def test_a_database_cannot_be_changed(tmp_path, statement):
    with closing(connect_read_only(write_database(tmp_path))) as connection, pytest.raises(sqlite3.Error):
        connection.execute(statement)


def test_reading_a_wal_database_leaves_no_files_and_sees_pending_changes(tmp_path):
    path = write_database(tmp_path)
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
    with closing(connect_read_only(path)) as reader:
        assert reader.execute("SELECT count(*) FROM boat").fetchone() == (6,)
    assert list(path.parent.iterdir()) == [path]

    before = database_digest(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("DELETE FROM boat WHERE id = 1")
        assert database_digest(path) != before
        with closing(connect_read_only(path)) as reader:
            assert reader.execute("SELECT count(*) FROM boat").fetchone() == (5,)


def test_a_file_that_is_no_database_is_named(tmp_path):
    path = tmp_path / "x.sqlite"
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(VakraError, match="Git LFS pointer"):
        connect_read_only(path)
