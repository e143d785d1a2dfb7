# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False, binding=False
"""The stored values of one column: numbers as they are, anything else as dictionary codes."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from vakra_engine._core.buffer cimport Buffer, allocate, borrow
from vakra_engine._core.cell cimport (
    BLOB_CELL, FLOAT_CELL, INT_CELL, NAN_CELL, NULL_CELL, STRING_CELLS, TEXT_CELL,
    Cell, compare_cells, null_cell,
)


@cython.final
@cython.no_gc
cdef class Vector:
    """Never changes once built. The constructor takes back what `layout` and `buffers` gave."""

    def __cinit__(self, layout=None, buffers=()):
        if layout == CODES:
            codes, kinds, offsets, heap = buffers
            _set_codes(self, borrow(codes, 4), borrow(kinds, 1), borrow(offsets, 8), borrow(heap, 1))
            _check_codes(self)
        elif layout in (INTS, FLOATS, NULLABLE_FLOATS):
            (values,) = buffers
            _set_numbers(self, layout, borrow(values, 8))
        elif layout is None:
            _set_numbers(self, INTS, allocate(0))
        else:
            raise ValueError(f"unknown layout {layout!r}")

    def __len__(self):
        return self.count

    @property
    def buffers(self):
        return (self.values, *self.dictionary_buffers)

    cdef Vector as_ints(self):
        """For reading rows that are known to hold integers."""
        if self.layout == INTS:
            return self
        if self._ints is None:
            self._ints = self._decoded(INTS)
        return self._ints

    cdef Vector as_floats(self):
        """For reading rows that are known to hold no strings. Null becomes NaN."""
        if self.layout == FLOATS:
            return self
        if self._floats is None:
            shares_values = self.layout == NULLABLE_FLOATS
            self._floats = number_vector(FLOATS, self.values) if shares_values else self._decoded(FLOATS)
        return self._floats

    cdef Vector as_nullable(self):
        """The same floats, with NaN read as null."""
        cdef Vector nullable = number_vector(NULLABLE_FLOATS, self.values)
        nullable._floats = self
        return nullable

    cdef Vector _decoded(self, int layout):
        cdef Buffer decoded = allocate(self.count * 8)
        cdef Py_ssize_t index
        cdef Cell cell
        with nogil:
            for index in range(self.count):
                cell = stored_cell(self.layout, self.values.data, &self.dictionary, index)
                if layout == INTS:
                    (<int64_t*>decoded.data)[index] = cell.integer
                else:
                    (<double*>decoded.data)[index] = cell.integer if cell.kind == INT_CELL else cell.real
        return number_vector(layout, decoded)


cdef Vector number_vector(int layout, Buffer values):
    cdef Vector vector = Vector.__new__(Vector)
    _set_numbers(vector, layout, values)
    return vector


cdef Vector coded_vector(Buffer codes, Buffer kinds, Buffer offsets, Buffer heap):
    cdef Vector vector = Vector.__new__(Vector)
    _set_codes(vector, codes, kinds, offsets, heap)
    return vector


cdef int _set_numbers(Vector vector, int layout, Buffer values) except -1:
    vector.layout = layout
    vector.values = values
    vector.count = values.size // 8
    vector.dictionary_buffers = ()
    vector.kinds = INT_CELL if layout == INTS else FLOAT_CELL | (NAN_CELL if layout == FLOATS else NULL_CELL)
    return 0


cdef int _set_codes(Vector vector, Buffer codes, Buffer kinds, Buffer offsets, Buffer heap) except -1:
    cdef Py_ssize_t code
    cdef int seen = 0
    vector.layout = CODES
    vector.values = codes
    vector.count = codes.size // 4
    vector.dictionary_buffers = (kinds, offsets, heap)
    vector.dictionary = Dictionary(kinds.size, <uint8_t*>kinds.data, <int64_t*>offsets.data, heap.data)
    for code in range(kinds.size):
        seen |= kinds.data[code]
    vector.kinds = seen
    return 0


cdef int _check_codes(Vector vector) except -1:
    """Kernels trust codes and offsets, so those from outside are checked once."""
    cdef Py_ssize_t offset_bytes = len(vector.dictionary_buffers[1])
    cdef Py_ssize_t heap_size = len(vector.dictionary_buffers[2])
    cdef const uint32_t* codes = <const uint32_t*>vector.values.data
    cdef uint32_t entries = <uint32_t>vector.dictionary.count, outside = 0
    cdef Py_ssize_t index, count = vector.count
    cdef bint sound = offset_bytes == (vector.dictionary.count + 1) * 8
    with nogil:
        for index in range(count):
            outside |= codes[index] >= entries
        sound = sound and not outside and _is_sound(&vector.dictionary, heap_size)
    if not sound:
        raise ValueError("the codes and their dictionary do not fit together")
    return 0


cdef bint _is_sound(const Dictionary* dictionary, Py_ssize_t heap_size) noexcept nogil:
    cdef Py_ssize_t code
    cdef int64_t start, end
    cdef int kind
    cdef Cell cell, previous = null_cell()
    for code in range(dictionary.count):
        start, end, kind = dictionary.offsets[code], dictionary.offsets[code + 1], dictionary.kinds[code]
        if kind not in (NULL_CELL, NAN_CELL, INT_CELL, FLOAT_CELL, TEXT_CELL, BLOB_CELL):
            return False
        if not 0 <= start <= end <= heap_size or (not kind & STRING_CELLS and end - start != 8):
            return False
        cell = entry(dictionary, code)
        if cell.kind != kind or compare_cells(&previous, &cell) > 0:
            return False
        previous = cell
    return True
