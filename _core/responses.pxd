from vakra_engine._core.table cimport Column, Table

cdef enum:
    PREVIEW_ROWS = 3


cpdef str preview(Table table, str handle)
cpdef refuse_blobs(Column column, Py_ssize_t rows)
