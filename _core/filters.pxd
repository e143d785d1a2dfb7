from vakra_engine._core.buffer cimport Buffer
from vakra_engine._core.selection cimport Selection
from vakra_engine._core.table cimport Column


cdef Buffer entries_in_use(Column column)
cdef Selection select_entries(Column column, Buffer wanted)
