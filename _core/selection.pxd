cimport cython
from libc.stdint cimport uint32_t

from vakra_engine._core.buffer cimport Buffer


@cython.final
@cython.no_gc
cdef class Selection:
    cdef Py_ssize_t count
    cdef Py_ssize_t bound  # every id is below this
    cdef Buffer positions  # uint32: in `parent`, or ids if there is none
    cdef Selection parent
    cdef int depth
    cdef Buffer _ids

    cdef uint32_t at(self, Py_ssize_t row) noexcept
    cdef const uint32_t* ids(self) except NULL
    cdef Selection within(self, Selection parent)


cdef Selection selection_of(Buffer positions, Py_ssize_t count, Py_ssize_t bound)
cdef Selection first_rows(Py_ssize_t count)
