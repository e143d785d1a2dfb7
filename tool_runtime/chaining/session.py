"""The chaining tools of a suite, and their session for one trajectory."""

import json
from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from vakra_engine._core.chain import Handles, Operation, SessionFull, UnknownKeys, handles_used
from vakra_engine._core.responses import BlobInResponse, array_length, array_text, preview
from vakra_engine._core.signature import BadArguments
from vakra_engine._core.table import Column, Table, ToolFailure
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.records import StartingTable
from vakra_engine.data.rules import Rules
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.definitions import FAMILIES, GET_DATA, getter
from vakra_engine.tool_runtime.chaining.listing import ToolLists
from vakra_engine.tool_runtime.chaining.loaded_tables import BadStartingTable, LoadedTables
from vakra_engine.tool_runtime.chaining.regular_expressions import fixed_length_pattern
from vakra_engine.tool_runtime.protocol import LazyReply, Reply, Tool, refusal
from vakra_engine.tool_runtime.threads import MAX_INLINE_WEIGHT, in_thread

if TYPE_CHECKING:
    from vakra_engine.data.upstream import Upstream

_INVALID = "Input validation error: "
# About a millisecond of work. Below that, a thread costs more than it saves.
_INLINE_ROWS = 50_000
_INLINE_TEXT_ROWS = 4_000
_INLINE_PATTERN_LENGTH = 64


class TableReply(LazyReply, frozen=True, kw_only=True):
    """A stored table, which the agent sees as a preview."""

    table: Table

    @property  # type: ignore[misc]
    def text(self) -> str:
        return preview(self.table, self.handle or "")

    def head(self, limit: int) -> str:
        return self.text[:limit]

    def weight(self) -> int:
        return len(self.table) // 8 + (0 if self.table.is_loaded else MAX_INLINE_WEIGHT + 1)

    def _value(self) -> Table:
        return self.table


class ColumnReply(LazyReply, frozen=True, kw_only=True):
    """A getter's column, which the agent sees as a JSON array."""

    column: Column

    def head(self, limit: int) -> str:
        return array_text(self.column, limit)

    def length(self) -> int:
        return array_length(self.column)

    def weight(self) -> int:
        return 8 * len(self.column)

    def columns(self) -> Table:
        return Table(("",), (self.column,))

    def _value(self) -> list[Any]:
        return self.column.to_list()


class ChainingTools:
    """Opens chaining sessions on a suite, and holds the tables and tool lists that they share."""

    def __init__(self, suite: Suite, rules: Rules, upstream: "Upstream | None" = None) -> None:
        self.suite = suite
        self.rules = rules
        self.tables = LoadedTables(suite)
        self.listing = ToolLists(upstream)
        self._first_universes: dict[str, StartingTable] = {}

    def session(self, domain: str, start: StartingTable | None = None) -> "ChainingSession":
        """A new session. Without `start` it is on the domain's first universe, as upstream starts."""
        if start is None:
            return ChainingSession(self, domain, self._first_universe(domain))
        return ChainingSession(self, domain, start, self.tables.table(domain, start))

    def is_loaded(self, domain: str, start: StartingTable | None = None) -> bool:
        return self.tables.is_loaded(domain, start) if start else domain in self._first_universes

    def close(self) -> None:
        self.tables.close()

    def _first_universe(self, domain: str) -> StartingTable:
        if domain not in self._first_universes:
            database = self.suite.database(domain)
            first = self.suite.first_universe(domain)
            if first is None:
                raise VakraError(
                    f"Domain {domain!r} ({database}) has no capability 1 task, and so no starting table.",
                    "Choose another domain or capability.",
                )
            self._first_universes[domain] = first
        return self._first_universes[domain]


class ChainingSession:
    """The handles and tools of one trajectory.

    Without `table`, the universe is the one that a server starts in, and is loaded on first use.
    """

    def __init__(
        self, shared: ChainingTools, domain: str, universe: StartingTable, table: Table | None = None
    ) -> None:
        self._shared = shared
        self._domain = domain
        self._universe = universe
        self._table: Table | None = None
        self._handles = Handles(limits.MAX_SESSION_BYTES, not shared.rules.blob_placeholder)
        self._getter_tables: list[Table] = []
        self._lists_getters = table is not None or shared.rules.offers_getters
        # Upstream goes on listing the getters of its start-up universe after it has left it.
        leaks = not self._lists_getters and universe.family == "selection"
        self._leaked_universe = universe if leaks else None
        if table is not None:
            self._enter(table)

    @property
    def tools(self) -> tuple[Tool, ...]:
        family = self._universe.family
        listed = family == "selection" and self._lists_getters
        return self._shared.listing.tools(family, self._getters() if listed else ())

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        try:
            if name == "get_data":
                return self._get_data(arguments)
            operation = FAMILIES[self._universe.family].get(name) or self._getter(name)
            if operation is None:
                return refusal(f"Unknown tool: {name}")
            result = operation.apply(arguments, self._handles)
            if type(result) is Table:
                return TableReply(table=result, handle=self._handles.store(operation.handle_kind, result))
            return ColumnReply(column=result) if type(result) is Column else _value_reply(result)
        except (ToolFailure, OverflowError) as error:
            return Reply(f"{_INVALID}{error}", failed=True)
        except BadArguments as error:
            return refusal(f"{_INVALID}{error}")
        except UnknownKeys as error:
            unknown, valid = error.args
            universe = f"current universe ('{self._universe.universe_id}')"
            return _error(f"Invalid key_name {unknown}. Valid keys in {universe}: {valid}")
        except SessionFull:
            raise TaskTooLarge(
                f"The tables of one session take more than {limits.MAX_SESSION_BYTES // 2**20:,} MB.",
                "Only this task is lost.",
            ) from None
        except BlobInResponse as error:
            return refusal(str(error))

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        if self._is_quick(name, arguments):
            return self.call(name, arguments)
        return await in_thread(self._domain, lambda: self.call(name, arguments))

    def _enter(self, table: Table) -> Table:
        self._table = table
        if self._universe.family == "selection" and table not in self._getter_tables:
            self._getter_tables.append(table)
        return table

    def _starting_table(self) -> Table:
        if self._table is None:
            return self._enter(self._shared.tables.table(self._domain, self._universe))
        return self._table

    def _getters(self) -> tuple[tuple[str, str], ...]:
        """The name and type of each column that has a getter.

        Getters outlive their universe. The newest come first, but keep their first description.
        """
        self._starting_table()
        if leaked := self._leaked_universe:
            self._getter_tables.insert(0, self._shared.tables.table(self._domain, leaked))
            self._leaked_universe = None
        dtypes: dict[str, str] = {}
        for table in self._getter_tables:
            dtypes = {
                name: column.dtype for name, column in zip(table.names, table.columns, strict=True)
            } | dtypes
        return tuple(dtypes.items())

    def _get_data(self, arguments: Mapping[str, Any]) -> Reply:
        (wanted,) = GET_DATA.bind(arguments)
        try:
            if wanted is not None and wanted != self._universe.universe_id:
                universe = self._shared.suite.universe(self._domain, wanted)
                if universe is None:
                    known = list(islice(self._shared.suite.universes, 10))
                    return _error(
                        f"Error: Unknown universe ID '{wanted}'. Available IDs (first 10): {known}..."
                    )
                self._switch(universe)
            table = self._starting_table()
            return TableReply(table=table, handle=self._handles.store("retrieved", table))
        except BadStartingTable as error:
            return _error(f"Error switching to universe: {error.problem}")

    def _switch(self, universe: StartingTable) -> None:
        previous, self._universe = self._universe, universe
        self._handles = Handles(limits.MAX_SESSION_BYTES, not self._shared.rules.blob_placeholder)
        try:
            self._enter(self._shared.tables.table(self._domain, universe))
        except BadStartingTable:
            # As upstream does, keep the new id and family, with the old table.
            if self._table is None:
                self._table = self._shared.tables.table(self._domain, previous)
            raise
        self._lists_getters = True

    def _getter(self, name: str) -> Operation | None:
        if self._universe.family != "selection" or not (name.startswith("get_") and name.endswith("s")):
            return None
        try:
            self._starting_table()
        except BadStartingTable as error:
            raise ToolFailure(error.problem) from error
        column = name[len("get_") : -1]
        return getter(column) if any(column in table.names for table in self._getter_tables) else None

    def _is_quick(self, name: str, arguments: Mapping[str, Any]) -> bool:
        if self._table is None or not self._table.is_loaded:
            return False
        if name == "get_data":
            return arguments.get("tool_universe_id") in (None, self._universe.universe_id)
        tables = [
            self._handles.tables[each] for each in handles_used(arguments) if each in self._handles.tables
        ]
        if not all(table.is_loaded for table in tables):
            return False
        rows = sum(map(len, tables)) + sum(len(each) for each in arguments.values() if isinstance(each, list))
        condition, pattern = (
            arguments.get("condition", name.removeprefix("select_data_")),
            arguments.get("value"),
        )
        if condition in ("contains", "like") and isinstance(pattern, str):
            simple = len(pattern) <= _INLINE_PATTERN_LENGTH and (
                condition == "like" or bool(fixed_length_pattern(pattern))
            )
            return simple and rows <= _INLINE_TEXT_ROWS
        if name == "concatenate_data":
            return sum(len(table) * len(table.names) for table in tables) <= _INLINE_ROWS
        by_cell = name.startswith(("get_", "transform_")) or not tables
        return rows <= (_INLINE_TEXT_ROWS if by_cell else _INLINE_ROWS)


def _value_reply(result: object) -> Reply:
    try:
        return Reply(json.dumps(result) if isinstance(result, list) else str(result), value=result)
    except (TypeError, ValueError, RecursionError) as error:
        return refusal(str(error))


def _error(message: str) -> Reply:
    return Reply(json.dumps({"error": message}), failed=True)
