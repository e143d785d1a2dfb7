from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column

def distinct_rows(column: Column, limit: int = ...) -> Selection: ...
