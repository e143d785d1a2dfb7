from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column

def select_compared(column: Column, condition: str, value: str | float | None) -> Selection: ...
