from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column

def select_like(column: Column, pattern: str) -> Selection: ...
