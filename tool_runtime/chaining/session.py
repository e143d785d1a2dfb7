"""The chaining tools of one trajectory."""

import json
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from vakra_engine._core.responses import BlobInResponse, array_text, preview
from vakra_engine._core.table import Column, Table, ToolFailure
from vakra_engine.data.records import StartingTable
from vakra_engine.data.rules import Rules
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.definitions import FAMILIES, GET_DATA, Definition, getter
from vakra_engine.tool_runtime.chaining.gold import HANDLE_ARGUMENTS, handles_used
from vakra_engine.tool_runtime.chaining.handles import Handles
from vakra_engine.tool_runtime.chaining.listing import ToolLists
from vakra_engine.tool_runtime.chaining.loaded_tables import BadStartingTable, LoadedTables
from vakra_engine.tool_runtime.chaining.regular_expressions import fixed_length_pattern
from vakra_engine.tool_runtime.protocol import Reply, Tool

_INVALID = "Input validation error: "
# About a millisecond of work. Below that, a thread costs more than it saves.
_INLINE_ROWS = 50_000
_INLINE_TEXT_ROWS = 4_000
_INLINE_PATTERN_LENGTH = 64


class Shared(NamedTuple):
    suite: Suite
    rules: Rules
    tables: LoadedTables
    listing: ToolLists


class ChainingSession:
    """Without `table`, the universe is the one that a server starts in, and is loaded on first use."""

    def __init__(
        self, shared: Shared, domain: str, universe: StartingTable, table: Table | None = None
    ) -> None:
        self._shared = shared
        self._domain = domain
        self._universe = universe
        self._table: Table | None = None
        self._handles = Handles()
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
            return self._get_data(arguments) if name == "get_data" else self._run(name, arguments)
        except (ToolFailure, OverflowError) as error:
            return Reply(f"{_INVALID}{error}", failed=True)
        except BlobInResponse as error:
            return _refusal(str(error))

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        if self._is_quick(name, arguments):
            return self.call(name, arguments)
        from anyio import to_thread

        return await to_thread.run_sync(self.call, name, arguments)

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
        """Getters outlive their universe. The newest come first, but keep their first description."""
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
        if problem := GET_DATA.violation(arguments):
            return _refusal(_INVALID + problem)
        wanted = arguments.get("tool_universe_id")
        try:
            if wanted is not None and wanted != self._universe.universe_id:
                universe = self._shared.suite.universe(self._domain, wanted)
                if universe is None:
                    known = list(islice(self._shared.suite.universes, 10))
                    return _error(
                        f"Error: Unknown universe ID '{wanted}'. Available IDs (first 10): {known}..."
                    )
                self._switch(universe)
            return self._stored("retrieved", self._starting_table())
        except BadStartingTable as error:
            return _error(f"Error switching to universe: {error.problem}")

    def _switch(self, universe: StartingTable) -> None:
        previous, self._universe = self._universe, universe
        self._handles = Handles()
        try:
            self._enter(self._shared.tables.table(self._domain, universe))
        except BadStartingTable:
            # As upstream does, keep the new id and family, with the old table.
            if self._table is None:
                self._table = self._shared.tables.table(self._domain, previous)
            raise
        self._lists_getters = True

    def _run(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        definition = FAMILIES[self._universe.family].get(name) or self._getter(name)
        if definition is None:
            return _refusal(f"Unknown tool: {name}")
        if problem := definition.signature.violation(arguments):
            return _refusal(_INVALID + problem)
        bound = definition.signature.bind(arguments)
        for each in HANDLE_ARGUMENTS:
            if each in bound:
                bound[each] = self._handles.table(bound[each])
        if "key_name" in arguments and (
            reply := self._check_keys(arguments["key_name"], bound["data_label"])
        ):
            return reply

        result = definition.run(**bound)
        if isinstance(result, Table):
            return self._stored(definition.handle_kind, result)
        if isinstance(result, Column):
            text = array_text(result, self._shared.rules.blob_placeholder, limits.MAX_LIST_CHARACTERS)
            return Reply(text, value=result.to_list())
        try:
            return Reply(json.dumps(result) if isinstance(result, list) else str(result), value=result)
        except (TypeError, ValueError, RecursionError) as error:
            return _refusal(str(error))

    def _getter(self, name: str) -> Definition | None:
        if self._universe.family != "selection" or not (name.startswith("get_") and name.endswith("s")):
            return None
        try:
            self._starting_table()
        except BadStartingTable as error:
            raise ToolFailure(error.problem) from error
        column = name[len("get_") : -1]
        return getter(column) if any(column in table.names for table in self._getter_tables) else None

    def _check_keys(self, asked: str | list[str], table: Table) -> Reply | None:
        unknown = [key for key in ([asked] if isinstance(asked, str) else asked) if key not in table.names]
        if not unknown:
            return None
        valid = f"Valid keys in current universe ('{self._universe.universe_id}'): {list(table.names)}"
        return _error(f"Invalid key_name {unknown}. {valid}")

    def _stored(self, kind: str, table: Table) -> Reply:
        handle = self._handles.store(kind, table)
        return Reply(preview(table, handle, self._shared.rules.blob_placeholder), value=table, handle=handle)

    def _is_quick(self, name: str, arguments: Mapping[str, Any]) -> bool:
        if self._table is None:
            return False
        if name == "get_data":
            return arguments.get("tool_universe_id") in (None, self._universe.universe_id)
        tables = [
            self._handles.tables[each] for each in handles_used(arguments) if each in self._handles.tables
        ]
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


def _refusal(text: str) -> Reply:
    return Reply(text, is_error=True, failed=True)


def _error(message: str) -> Reply:
    return Reply(json.dumps({"error": message}), failed=True)
