from collections.abc import Sequence

from vakra_engine._core.table import Table

def same_result(gold: Table, other: Table) -> bool: ...
def match_results(
    needed: Sequence[Table], found: Sequence[Table], together: bool = False
) -> list[int | None]: ...
