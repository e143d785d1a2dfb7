cimport cython


@cython.final
@cython.no_gc
cdef class Buffer:
    cdef char* data
    cdef Py_ssize_t size
    cdef Py_ssize_t capacity
    cdef bint borrowed
    cdef Py_buffer view

    cdef char* extend(self, Py_ssize_t extra) except NULL nogil
    cdef int append(self, const void* data, Py_ssize_t size) except -1 nogil
    cdef void shrink(self, Py_ssize_t size) noexcept nogil


cdef Buffer allocate(Py_ssize_t size)
cdef Buffer zeroed(Py_ssize_t size)
cdef Buffer borrow(object source, Py_ssize_t item_size)
