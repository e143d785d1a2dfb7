"""Bytes that kernels can read and grow without the GIL.

Large buffers share one budget of private memory. Past it they are mapped scratch files, which the
system can page out, so no kernel has to wait for memory that another holds.
"""

cimport cython
from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer,
)
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy

from vakra_engine._core.cell cimport mix
from vakra_engine._core.hints cimport prefer_huge_pages

cdef enum:
    LARGE = 2 << 20  # bytes; each scratch file takes file descriptors, so smaller buffers never get one
    LANES = 4

# The GIL guards all three.
cdef Py_ssize_t _private_bytes = 0
cdef Py_ssize_t _budget = 0
cdef object _map_scratch = None


def limit_private_memory(Py_ssize_t budget, map_scratch):
    """Past `budget` bytes, take large buffers from `map_scratch(size, previous)`.

    It returns `size` writable bytes: zeros, after the content of `previous`, which is None or its own result.
    """
    global _budget, _map_scratch
    _budget, _map_scratch = budget, map_scratch


@cython.final
@cython.no_gc
cdef class Buffer:
    """Memory of its own, a scratch file (borrowed, with a capacity), or a read-only view of another object."""

    def __dealloc__(self):
        _release(self)

    def __len__(self):
        return self.size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, 1, flags)

    cdef int reserve(self, Py_ssize_t capacity) except -1 nogil:
        cdef char* moved
        if capacity >= LARGE or self.capacity >= LARGE:
            with gil:
                if self.borrowed or _is_over_budget(capacity - _counted(self.capacity)):
                    return _move_to_scratch(self, capacity)
                _count(_counted(capacity) - _counted(self.capacity))
        moved = <char*>realloc(self.data, capacity)
        if moved == NULL:
            with gil:
                _count(_counted(self.capacity) - _counted(capacity))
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
            with gil:
                moved = NULL if size >= LARGE and self.borrowed else <char*>malloc(size + 1)
                if moved != NULL:
                    memcpy(moved, self.data, size)
                    _release(self)
                    _count(_counted(size))
                    self.data, self.capacity = moved, size


cdef inline Py_ssize_t _counted(Py_ssize_t capacity) noexcept nogil:
    return capacity if capacity >= LARGE else 0


cdef inline void _count(Py_ssize_t extra) noexcept:
    global _private_bytes
    _private_bytes += extra


cdef inline bint _is_over_budget(Py_ssize_t extra) noexcept:
    return _map_scratch is not None and extra > 0 and _private_bytes + extra > _budget


cdef void _release(Buffer buffer) noexcept:
    if buffer.borrowed:
        buffer.borrowed = False
        PyBuffer_Release(&buffer.view)
    else:
        _count(-_counted(buffer.capacity))
        free(buffer.data)


cdef int _move_to_scratch(Buffer buffer, Py_ssize_t capacity) except -1:
    cdef Py_buffer view
    scratch = _map_scratch(capacity, <object>buffer.view.obj if buffer.borrowed else None)
    PyObject_GetBuffer(scratch, &view, PyBUF_WRITABLE)
    if view.len < capacity:
        PyBuffer_Release(&view)
        raise ValueError(f"expected {capacity} bytes of scratch space")
    if buffer.size and not buffer.borrowed:
        with nogil:
            memcpy(view.buf, buffer.data, buffer.size)
    _release(buffer)
    buffer.view, buffer.borrowed = view, True
    buffer.data, buffer.capacity = <char*>view.buf, capacity
    return 0


cdef Buffer _new(Py_ssize_t size, bint zeros):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    if _is_over_budget(_counted(size)):
        _move_to_scratch(buffer, size)
    else:
        buffer.data = <char*>(calloc(max(size, 1), 1) if zeros else malloc(max(size, 1)))
        if buffer.data == NULL:
            raise MemoryError()
        prefer_huge_pages(buffer.data, size)
        _count(_counted(size))
    buffer.size = buffer.capacity = size
    return buffer


cdef Buffer allocate(Py_ssize_t size):
    return _new(size, False)


cdef Buffer zeroed(Py_ssize_t size):
    return _new(size, True)


# Once it has freed a block this large, glibc keeps smaller ones for reuse. Fresh pages cost more than most kernels.
allocate(4 * LARGE)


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


def checksum(source):
    """Fletcher's checksum over 64-bit words. It runs at the speed of memory, which a CRC does not."""
    cdef Buffer buffer = borrow(source, 1)
    cdef uint64_t words[LANES]
    cdef uint64_t sums[LANES]
    cdef uint64_t weighted[LANES]
    cdef uint64_t result = buffer.size
    cdef Py_ssize_t at, lane, blocks = buffer.size // sizeof(words)
    cdef const char* data = buffer.data
    with nogil:
        for lane in range(LANES):
            sums[lane] = weighted[lane] = 0
        for at in range(blocks):
            memcpy(words, data + at * sizeof(words), sizeof(words))
            for lane in range(LANES):
                sums[lane] += words[lane]
                weighted[lane] += sums[lane]
        for lane in range(LANES):
            result = mix(mix(result ^ sums[lane]) ^ weighted[lane])
        for at in range(blocks * sizeof(words), buffer.size):
            result = mix(result ^ <unsigned char>data[at])
    return result
