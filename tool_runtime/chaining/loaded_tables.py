"""Keeps recently used starting tables in memory, and loads each only once at a time."""

import sqlite3
import threading
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

from cachetools import LRUCache

from vakra_engine._core.table import Table
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import StartingTable
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.queries import TableTooLarge
from vakra_engine.tool_runtime.chaining.starting_tables import LoadedTable, StoredTable, TableBuilder
from vakra_engine.tool_runtime.machine_faults import raise_if_machine_fault


class BadStartingTable(VakraError):
    """A starting table does not fit its database, or is past a limit."""


class LoadedTables:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._recent: LRUCache[Hashable, LoadedTable] = LRUCache(limits.LOADED_BYTES, _cost)
        self._bases: WeakValueDictionary[Hashable, StoredTable] = WeakValueDictionary()
        self._loading: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()
        self._too_large: dict[Hashable, str] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def is_loaded(self, domain: str, start: StartingTable) -> bool:
        return (domain, start.tables, start.joins) in self._recent

    def table(self, domain: str, start: StartingTable) -> Table:
        key = (domain, start.tables, start.joins)
        with self._load_lock(key):
            with self._lock:
                loaded = self._recent.get(key)
            if loaded is None:
                loaded = self._build(key, domain, start)
                with self._lock:
                    self._recent[key] = loaded
        return loaded.table

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._recent.clear()

    def _build(self, key: Hashable, domain: str, start: StartingTable) -> LoadedTable:
        database = self._suite.database(domain)
        subject = f"The starting table of {start.universe_id!r} in {database}"
        next_step = "Check the task's tables and join conditions."
        if not start.tables:
            raise BadStartingTable(f"{subject} names no table.", next_step)
        if key not in self._too_large:
            try:
                return TableBuilder(database, self._shared_base, self._closed).build(start)
            except TableTooLarge as error:
                self._too_large[key] = str(error)
            except (sqlite3.Error, ValueError) as error:
                raise_if_machine_fault(error, database)
                raise BadStartingTable(f"{subject} cannot be read: {error}.", next_step) from error
        raise BadStartingTable(f"{subject} {self._too_large[key]}.", next_step)

    def _shared_base(self, key: Hashable, load: Callable[[], StoredTable]) -> StoredTable:
        with self._load_lock(key):
            base = self._bases.get(key) or load()
            self._bases[key] = base
            return base

    def _load_lock(self, key: Hashable) -> threading.RLock:
        with self._lock:
            return self._loading.setdefault(key, threading.RLock())


def _cost(loaded: LoadedTable) -> int:
    """A table's bytes, kept within bounds so that any one table fits and their number is limited."""
    return min(max(loaded.size, limits.LOADED_BYTES // limits.LOADED_TABLES), limits.LOADED_BYTES)
