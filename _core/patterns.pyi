from collections.abc import Callable, Iterable

from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column

MAX_PLACES: int

class AsciiPattern:
    def __init__(self, alternatives: Iterable[tuple[bool, Iterable[bytes], bool]]) -> None: ...

def select_matching(
    column: Column, test: Callable[[list[str]], Iterable[object]], shortcut: AsciiPattern | None = None
) -> Selection: ...
