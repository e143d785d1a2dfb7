cimport cython
from libc.stdint cimport int64_t, uint32_t

from vakra_engine._core.buffer cimport Buffer
from vakra_engine._core.cell cimport Cell
from vakra_engine._core.table cimport Column
from vakra_engine._core.vector cimport Vector

# Changes a cell in place.
ctypedef int (*Transform)(Cell* cell, const void* options) except -1 nogil


@cython.final
@cython.no_gc
cdef class Builder:
    cdef object check
    cdef Py_ssize_t unchecked  # entries handled since `check` was called
    cdef int kinds
    cdef Buffer row_kinds  # uint8 for each row; empty while all are of one kind
    cdef Buffer row_words  # int64 for each row: a number's bits, or a string's place in `entries`
    cdef Buffer entries
    cdef Buffer heap
    cdef Buffer slots  # uint32 hash table: a place in `entries` plus one, or zero

    cdef int add(self, Cell cell) except -1 nogil
    cdef int _add_column(self, Column column, Transform transform, const void* options, uint32_t* ids) except -1
    cdef int add_value(self, object value) except -1
    cdef Vector finish(self)
    cdef int pause(self) except -1 nogil
    cdef int _advance(self, Py_ssize_t work) except -1 nogil
    cdef int _kind_at(self, Py_ssize_t row) noexcept nogil
    cdef int _add_word(self, int kind, int64_t word) except -1 nogil
    cdef int64_t _intern(self, int kind, const char* data, Py_ssize_t size) except -1 nogil
    cdef int _grow_slots(self) except -1 nogil
    cdef Vector _encode(self)


cdef Column rebuilt(tuple columns, Transform transform, const void* options)
