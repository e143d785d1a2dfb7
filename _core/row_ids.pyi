from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column

def locate_rows(listed: bytes, row_ids: Column) -> Selection: ...
