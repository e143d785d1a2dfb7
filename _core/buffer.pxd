cimport cython
from libc.string cimport memcpy


@cython.final
@cython.no_gc
cdef class Buffer:
    cdef char* data
    cdef Py_ssize_t size
    cdef Py_ssize_t capacity
    cdef bint borrowed
    cdef Py_buffer view

    cdef int reserve(self, Py_ssize_t capacity) except -1 nogil
    cdef void shrink(self, Py_ssize_t size) noexcept nogil


cdef Buffer allocate(Py_ssize_t size)
cdef Buffer zeroed(Py_ssize_t size)
cdef Buffer borrow(object source, Py_ssize_t item_size)


cdef inline char* extended(Buffer buffer, Py_ssize_t extra) except NULL nogil:
    """Add `extra` unset bytes and return their address. Earlier addresses become invalid."""
    if buffer.size + extra > buffer.capacity:
        buffer.reserve(max(buffer.size + extra, buffer.capacity * 2, 256))
    buffer.size += extra
    return buffer.data + buffer.size - extra


cdef inline int append(Buffer buffer, const void* data, Py_ssize_t size) except -1 nogil:
    memcpy(extended(buffer, size), data, size)
    return 0
