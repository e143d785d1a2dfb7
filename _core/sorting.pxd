from libc.stdint cimport uint32_t, uint64_t


cdef struct Rows:
    uint64_t* keys
    uint32_t* ids


cdef void radix_sort(Rows rows, Rows spare, Py_ssize_t count, uint32_t* result) noexcept nogil


cdef inline Rows rows_from(Rows rows, Py_ssize_t start) noexcept nogil:
    return Rows(rows.keys + start, rows.ids + start)
