from collections.abc import Callable, Iterable, Mapping
from typing import Any

from vakra_engine._core.table import Column, Table
from vakra_engine._core.vector import Vector

def vectors_from_rows(
    width: int, batches: Iterable[Iterable[tuple[Any, ...]]], check: Callable[[], object] | None = None
) -> list[Vector]: ...
def column_from_values(values: Iterable[Any]) -> Column: ...
def table_from_columns(columns: Mapping[str, Iterable[Any]], is_sorted: bool = False) -> Table: ...
