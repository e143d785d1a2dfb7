# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False, binding=False
"""Bytes that kernels can read and grow without the GIL."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy

from vakra_engine._core.hints cimport prefer_huge_pages


@cython.final
@cython.no_gc
cdef class Buffer:
    """Memory of its own, or a read-only view of another object's, such as a mapped file."""

    def __dealloc__(self):
        if self.borrowed:
            PyBuffer_Release(&self.view)
        else:
            free(self.data)

    def __len__(self):
        return self.size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, 1, flags)

    cdef int reserve(self, Py_ssize_t capacity) except -1 nogil:
        cdef char* moved = <char*>realloc(self.data, capacity)
        if moved == NULL:
            with gil:
                raise MemoryError()
        prefer_huge_pages(moved, capacity)
        self.data = moved
        self.capacity = capacity
        return 0

    cdef void shrink(self, Py_ssize_t size) noexcept nogil:
        """Keep the first `size` bytes, and give the rest back if it is most of the memory."""
        cdef char* moved
        self.size = size
        if size < self.capacity // 4:
            moved = <char*>malloc(size + 1)
            if moved != NULL:
                memcpy(moved, self.data, size)
                free(self.data)
                self.data = moved
                self.capacity = size


cdef Buffer _owning(void* data, Py_ssize_t size):
    if data == NULL:
        raise MemoryError()
    prefer_huge_pages(data, size)
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.data = <char*>data
    buffer.size = buffer.capacity = size
    return buffer


cdef Buffer allocate(Py_ssize_t size):
    return _owning(malloc(max(size, 1)), size)


cdef Buffer zeroed(Py_ssize_t size):
    return _owning(calloc(max(size, 1), 1), size)


cdef Buffer borrow(object source, Py_ssize_t item_size):
    """View `source` as whole, aligned items. It must not change while the view lives."""
    cdef Buffer buffer = Buffer.__new__(Buffer)
    PyObject_GetBuffer(source, &buffer.view, PyBUF_SIMPLE)
    buffer.borrowed = True
    buffer.data = <char*>buffer.view.buf
    buffer.size = buffer.view.len
    if buffer.size == 0:
        return allocate(0)
    if buffer.size % item_size or <size_t>buffer.data % <size_t>item_size:
        raise ValueError(f"expected aligned items of {item_size} bytes")
    return buffer
