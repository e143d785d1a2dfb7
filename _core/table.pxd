cimport cython
from libc.stdint cimport uint32_t

from vakra_engine._core.buffer cimport Buffer
from vakra_engine._core.cell cimport Cell
from vakra_engine._core.selection cimport Selection
from vakra_engine._core.vector cimport FLOATS, INTS, Dictionary, Vector, stored_cell


# A column, readable without the GIL for as long as the column lives.
cdef struct Reader:
    Py_ssize_t count
    int layout
    const void* values
    const uint32_t* ids  # NULL: every stored value, in order
    Dictionary dictionary


@cython.final
@cython.no_gc
cdef class Column:
    cdef Vector vector
    cdef Selection rows  # None: every stored value, in order
    cdef Py_ssize_t count

    cdef Reader reader(self) except *
    cdef Cell cell(self, Py_ssize_t row) except *
    cdef Buffer dense(self)
    cdef Column compact(self)
    cdef int kinds(self, int enough=*) except -1
    cdef int kinds_among(self, int wanted) except -1
    cpdef Column inferred(self)
    cpdef Column head(self, Py_ssize_t count)
    cpdef Column take(self, Selection rows)


@cython.final
@cython.no_gc
cdef class Table:
    cdef readonly tuple names
    cdef readonly tuple columns
    cdef Py_ssize_t count
    cdef readonly bint is_sorted
    cdef readonly bint is_typed
    cdef Table _inferred
    cdef str description  # most of its preview, once that is written

    cpdef Column column(self, name)
    cpdef Table take(self, Selection rows, bint sorts=*)
    cpdef Table inferred(self)


cdef Column column_of(Vector vector, Selection rows)
cdef Table table_of(tuple names, tuple columns, bint is_sorted, bint is_typed)


cdef inline str dtype_of(Column column):
    return "int64" if column.vector.layout == INTS else "float64" if column.vector.layout == FLOATS else "object"


cdef inline Py_ssize_t stored_index(const Reader* reader, Py_ssize_t row) noexcept nogil:
    return row if reader.ids == NULL else reader.ids[row]


cdef inline uint32_t read_code(const Reader* reader, Py_ssize_t row) noexcept nogil:
    return (<const uint32_t*>reader.values)[stored_index(reader, row)]


cdef inline Cell read_cell(const Reader* reader, Py_ssize_t row) noexcept nogil:
    return stored_cell(reader.layout, reader.values, &reader.dictionary, stored_index(reader, row))
