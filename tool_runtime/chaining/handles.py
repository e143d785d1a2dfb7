"""The tables of one session, under the names that upstream gives them."""

from vakra_engine._core.table import Table, ToolFailure
from vakra_engine.tool_runtime.chaining import limits

# Roughly: row ids, once for the result and once for each joined table that is read through it.
_BYTES_PER_ROW = 16
_BYTES_PER_CELL = 8
_BYTES_PER_COLUMN = 200


class Handles:
    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}
        self._counts: dict[str, int] = {}
        self._size = 0

    def table(self, handle: str) -> Table:
        if handle not in self.tables:
            recent = list(self.tables)[-20:]
            raise ToolFailure(f"no table has the handle {handle[:200]!r}. Available handles: {recent}")
        return self.tables[handle]

    def store(self, kind: str, table: Table) -> str:
        width = len(table.names)
        per_row = {"retrieved": 0, "concatenated": _BYTES_PER_CELL * width}.get(kind, _BYTES_PER_ROW)
        size = self._size + len(table) * per_row + width * _BYTES_PER_COLUMN
        if size > limits.MAX_SESSION_BYTES:
            raise ToolFailure("this session holds too many large tables; answer from those it has")
        self._size = size
        number = self._counts[kind] = self._counts.get(kind, 0) + 1
        stem, underscore, _ = table.names[0].partition("_") if width else ("", "", "")
        handle = f"{kind}_{stem if underscore else 'data'}_{number}"
        self.tables[handle] = table
        return handle
