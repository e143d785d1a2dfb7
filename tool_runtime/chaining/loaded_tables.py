"""Keeps recently used starting tables in memory, and loads each only once at a time."""

import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from weakref import WeakValueDictionary

from vakra_engine._core.table import Table
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import StartingTable
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.queries import TableTooLarge
from vakra_engine.tool_runtime.chaining.starting_tables import Built, StoredTable, TableBuilder
from vakra_engine.tool_runtime.machine_faults import raise_if_machine_fault


class BadStartingTable(VakraError):
    """It does not fit its database, or is past a limit."""


class LoadedTables:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._recent: OrderedDict[Hashable, Built] = OrderedDict()
        self._bases: WeakValueDictionary[Hashable, StoredTable] = WeakValueDictionary()
        self._loading: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()
        self._too_large: dict[Hashable, str] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def is_loaded(self, domain: str, start: StartingTable) -> bool:
        return (domain, start.tables, start.joins) in self._recent

    def table(self, domain: str, start: StartingTable) -> Table:
        key = (domain, start.tables, start.joins)
        built = self._recent.get(key)
        if built is None:
            with self._turn_to_load(key):
                built = self._recent.get(key) or self._keep(key, self._build(key, domain, start))
        with self._lock, suppress(KeyError):
            self._recent.move_to_end(key)
        return built.table

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._recent.clear()

    def _build(self, key: Hashable, domain: str, start: StartingTable) -> Built:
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
        with self._turn_to_load(key):
            base = self._bases.get(key) or load()
            self._bases[key] = base
            return base

    def _turn_to_load(self, key: Hashable) -> threading.RLock:
        with self._lock:
            return self._loading.setdefault(key, threading.RLock())

    def _keep(self, key: Hashable, built: Built) -> Built:
        with self._lock:
            self._recent[key] = built
            while len(self._recent) > 1 and (
                len(self._recent) > limits.LOADED_TABLES or self._size() > limits.LOADED_BYTES
            ):
                self._recent.popitem(last=False)
        return built

    def _size(self) -> int:
        sources = {source for built in self._recent.values() for source in built.sources}
        return sum(source.size for source in sources) + sum(built.own_size for built in self._recent.values())
