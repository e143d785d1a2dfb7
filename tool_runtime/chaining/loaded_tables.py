"""Keeps recently used starting tables in memory, and loads each only once at a time."""

import sqlite3
import sys
import threading
from collections.abc import Hashable
from functools import lru_cache, partial
from weakref import WeakValueDictionary

from cachetools import LRUCache

from vakra_engine._core.table import Table
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.helpers.open_files import sockets_allowed
from vakra_engine.data.records import StartingTable
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.queries import DatabaseReader, TableTooLarge
from vakra_engine.tool_runtime.chaining.starting_tables import LoadedTable, load_starting_table
from vakra_engine.tool_runtime.chaining.table_columns import BaseTable


class BadStartingTable(VakraError):
    """A starting table does not fit its database."""


class LoadedTables:
    """The starting tables of a suite. No lock that is held during a load is shared by two domains."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._recent: LRUCache[Hashable, LoadedTable] = LRUCache(limits.LOADED_BYTES, _cost)
        self._readers: dict[str, DatabaseReader] = {}
        self._bases: WeakValueDictionary[Hashable, BaseTable] = WeakValueDictionary()
        self._loading: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()
        self._too_large: dict[Hashable, str] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._check = partial(_raise_if_set, self._closed)
        sockets_allowed(2 * limits.LOADED_TABLES)  # each mapped file takes a descriptor, as a socket does

    def is_loaded(self, domain: str, start: StartingTable) -> bool:
        return _table_key(domain, start) in self._recent

    def table(self, domain: str, start: StartingTable) -> Table:
        key = _table_key(domain, start)
        if loaded := self._recent_table(key):
            return loaded.table
        with self._load_lock(key):
            loaded = self._recent_table(key) or self._load(key, domain, start)
            with self._lock:
                self._recent[key] = loaded
        return loaded.table

    def close(self) -> None:
        """Let go of the tables, and stop the loads that are under way."""
        self._closed.set()
        with self._lock:
            self._recent.clear()
            self._readers.clear()

    def _recent_table(self, key: Hashable) -> LoadedTable | None:
        with self._lock:
            return self._recent.get(key)

    def _load(self, key: Hashable, domain: str, start: StartingTable) -> LoadedTable:
        database = self._suite.database(domain)
        subject = f"The starting table of {start.universe_id!r} in {database}"
        next_step = "Check the task's tables and join conditions."
        if not start.tables:
            raise BadStartingTable(f"{subject} names no table.", next_step)
        if key not in self._too_large:
            reader = self._readers.setdefault(domain, DatabaseReader(database))
            try:
                return load_starting_table(start, reader, partial(self._base_table, reader), self._check)
            except TableTooLarge as error:
                self._too_large[key] = str(error)
            except (sqlite3.Error, ValueError) as error:
                raise BadStartingTable(f"{subject} cannot be read: {error}.", next_step) from error
        raise TaskTooLarge(f"{subject} {self._too_large[key]}.", next_step)

    def _base_table(self, reader: DatabaseReader, name: str) -> BaseTable:
        key = (reader, name)
        with self._load_lock(key):
            base = self._bases[key] = self._bases.get(key) or BaseTable(reader, name, self._check)
            return base

    def _load_lock(self, key: Hashable) -> threading.RLock:
        with self._lock:
            return self._loading.setdefault(key, threading.RLock())


@lru_cache(maxsize=8192)
def _table_key(domain: str, start: StartingTable) -> str:
    """What tasks with the same table share. The cache hashes and compares it several times, so it is text."""
    return sys.intern(repr((domain, start.tables, start.joins)))


def _raise_if_set(closed: threading.Event) -> None:
    if closed.is_set():
        raise VakraError("The tools were closed while a table was loading.")


def _cost(loaded: LoadedTable) -> int:
    """A table's share of the budget. The floor limits their number, and large ones are mapped files."""
    return min(max(loaded.size, limits.LOADED_BYTES // limits.LOADED_TABLES), limits.LOADED_BYTES // 8)
