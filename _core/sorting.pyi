from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column

def sorted_rows(column: Column, ascending: bool) -> Selection: ...
