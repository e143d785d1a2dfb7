import os
import sqlite3
from contextlib import closing

import pytest

from tests.support.suites import write_database
from vakra_engine.data.database import connect_read_only, database_digest
from vakra_engine.data.helpers import cache
from vakra_engine.data.helpers.errors import VakraError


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
