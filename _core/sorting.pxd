from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy


cdef struct Rows:
    uint64_t* keys
    uint32_t* ids


cdef void radix_sort(Rows rows, Rows spare, Py_ssize_t count, uint32_t* result) noexcept nogil


cdef inline uint64_t float_key(double real) noexcept nogil:
    """A float's bits, arranged to sort as it does. Adding zero turns -0.0 into 0.0, which it must tie with."""
    cdef uint64_t key
    real += 0.0
    memcpy(&key, &real, 8)
    return key ^ ((0 - (key >> 63)) | 0x8000000000000000ULL)


cdef inline Rows rows_from(Rows rows, Py_ssize_t start) noexcept nogil:
    return Rows(rows.keys + start, rows.ids + start)
