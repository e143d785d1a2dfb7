cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from vakra_engine._core.buffer cimport Buffer
from vakra_engine._core.cell cimport (
    INT_CELL, NULL_CELL, STRING_CELLS, Cell, float_cell, int_cell, null_cell, string_cell,
)


cdef enum Layout:
    INTS = 0  # int64
    FLOATS = 1  # double
    NULLABLE_FLOATS = 2  # double, where NaN stands for null
    CODES = 3  # uint32 positions in a dictionary


# The distinct cells of a vector, in the order of `compare_cells`.
cdef struct Dictionary:
    Py_ssize_t count
    const uint8_t* kinds
    const int64_t* offsets  # count + 1 positions in `heap`; a number takes eight bytes
    const char* heap


cdef struct Bounds:
    int64_t low
    int64_t high


@cython.final
@cython.no_gc
cdef class Vector:
    cdef readonly int layout
    cdef Py_ssize_t count
    cdef int kinds  # every kind that a cell may have
    cdef Buffer values
    cdef Dictionary dictionary
    cdef tuple dictionary_buffers
    cdef object source  # of a deferred vector, until it is loaded
    cdef dict fetched  # cells of a deferred vector, by index, each as a vector of one
    cdef Py_ssize_t fetches, fetched_bytes
    cdef Vector _ints
    cdef Vector _floats
    cdef Bounds _bounds
    cdef bint _has_bounds

    cdef int load(self) except -1
    cdef Bounds bounds(self) except *
    cdef Cell cell(self, Py_ssize_t index) except *
    cdef Vector as_ints(self)
    cdef Vector as_floats(self)
    cdef Vector as_nullable(self)
    cdef Vector _converted(self, int layout)


cdef Vector number_vector(int layout, Buffer values)
cdef Vector coded_vector(Buffer codes, Buffer kinds, Buffer offsets, Buffer heap)


cdef inline Cell entry(const Dictionary* dictionary, Py_ssize_t code) noexcept nogil:
    cdef int kind = dictionary.kinds[code]
    cdef const char* data = dictionary.heap + dictionary.offsets[code]
    cdef int64_t integer
    cdef double real
    if kind & STRING_CELLS:
        return string_cell(kind, data, dictionary.offsets[code + 1] - dictionary.offsets[code])
    if kind == NULL_CELL:
        return null_cell()
    if kind == INT_CELL:
        memcpy(&integer, data, 8)
        return int_cell(integer)
    memcpy(&real, data, 8)
    return float_cell(real)


cdef inline Cell stored_cell(
    int layout, const void* values, const Dictionary* dictionary, Py_ssize_t index
) noexcept nogil:
    if layout == CODES:
        return entry(dictionary, (<const uint32_t*>values)[index])
    if layout == INTS:
        return int_cell((<const int64_t*>values)[index])
    cdef double real = (<const double*>values)[index]
    return null_cell() if layout == NULLABLE_FLOATS and real != real else float_cell(real)
