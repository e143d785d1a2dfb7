"""The stored values of one column: numbers as they are, anything else as dictionary codes."""

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint8_t, uint32_t

from vakra_engine._core.buffer cimport Buffer, allocate, borrow
from vakra_engine._core.cell cimport (
    BLOB_CELL, FLOAT_CELL, INT_CELL, NAN_CELL, NULL_CELL, STRING_CELLS, TEXT_CELL,
    Cell, compare_cells, null_cell,
)

cdef enum:
    MAX_FETCHES = 20_000  # single cells; whoever wants more is better served by the whole vector
    MAX_FETCHED_BYTES = 1 << 18
    CONVERT_AT_ONCE = 1 << 18  # values


@cython.final
@cython.no_gc
cdef class Vector:
    """One column's values, which never change. The constructor takes back what `layout` and `buffers` gave.

    A deferred vector knows only its layout, kinds and length until `load`, which a kernel must call first.
    """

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
        self.load()
        return (self.values, *self.dictionary_buffers)

    cdef int load(self) except -1:
        if self.source is None:
            return 0
        cdef Vector loaded = self.source.load()
        if loaded is None or (loaded.source, loaded.layout, loaded.count) != (None, self.layout, self.count):
            raise ValueError("the loaded vector is not the one that was deferred")
        # Another thread may have finished first, and be reading its result.
        if self.source is not None:
            self.values, self.kinds = loaded.values, loaded.kinds
            self.dictionary, self.dictionary_buffers = loaded.dictionary, loaded.dictionary_buffers
            self.source = self.fetched = None
        return 0

    cdef Bounds bounds(self) except *:
        """The lowest and the highest of its integers, or of its dictionary's codes."""
        self.load()
        if self.layout == CODES:
            return Bounds(0, self.dictionary.count - 1)
        cdef const int64_t* values = <const int64_t*>self.values.data
        cdef Bounds found = Bounds(INT64_MAX, INT64_MIN)
        cdef Py_ssize_t at, count = self.count
        if not self._has_bounds:
            with nogil:
                for at in range(count):
                    found.low, found.high = min(found.low, values[at]), max(found.high, values[at])
            self._bounds, self._has_bounds = found, True
        return self._bounds

    cdef Cell cell(self, Py_ssize_t index) except *:
        """One cell, without loading the rest. Its bytes last until the next call or release of the GIL."""
        cdef Vector single
        if self.fetches > MAX_FETCHES:
            self.load()
        if self.source is not None:
            single = self.fetched.get(index)
            if single is None:
                single = self.source.fetch(index)
                if single is None or single.source is not None or single.count != 1:
                    raise ValueError("expected a vector of one value")
                self.fetches += 1
                self.fetched_bytes += 1024 + sum([len(buffer) for buffer in single.dictionary_buffers])
            if self.source is not None:
                if self.fetched_bytes > MAX_FETCHED_BYTES:
                    self.fetched, self.fetched_bytes = {}, 0
                self.fetched[index] = single
                return stored_cell(single.layout, single.values.data, &single.dictionary, 0)
        return stored_cell(self.layout, self.values.data, &self.dictionary, index)

    cdef Vector as_ints(self):
        """For reading rows that are known to hold integers."""
        if self.layout == INTS:
            return self
        if self._ints is None:
            self._ints = self._converted(INTS)
        return self._ints

    cdef Vector as_floats(self):
        """For reading rows that are known to hold no strings. Null becomes NaN."""
        if self.layout == FLOATS:
            return self
        if self._floats is None:
            shares_values = self.layout == NULLABLE_FLOATS
            self._floats = number_vector(FLOATS, self.values) if shares_values else self._converted(FLOATS)
        return self._floats

    cdef Vector as_nullable(self):
        """The same floats, with NaN read as null."""
        self.load()
        cdef Vector nullable = number_vector(NULLABLE_FLOATS, self.values)
        nullable._floats = self
        return nullable

    cdef Vector _converted(self, int layout):
        self.load()
        conversion = _Conversion(self, layout)
        if self.count <= CONVERT_AT_ONCE:
            return conversion.load()
        return _deferred(conversion, layout, INT_CELL if layout == INTS else FLOAT_CELL | NAN_CELL, self.count)


@cython.final
cdef class _Conversion:
    """The source of a vector that holds another's cells as integers or floats."""

    cdef Vector original
    cdef int layout

    def __cinit__(self, Vector original not None, int layout):
        # A twin, since the original will refer to the result, and vectors take no part in garbage collection.
        self.original = Vector.__new__(Vector)
        self.original.layout, self.original.count, self.original.values = original.layout, original.count, original.values
        self.original.dictionary, self.original.dictionary_buffers = original.dictionary, original.dictionary_buffers
        self.layout = layout

    def load(self):
        return self._convert(0, self.original.count)

    def fetch(self, Py_ssize_t index):
        return self._convert(index, 1)

    cdef Vector _convert(self, Py_ssize_t start, Py_ssize_t count):
        cdef Buffer numbers = allocate(count * 8)
        cdef Vector original = self.original
        cdef Py_ssize_t at
        cdef Cell cell
        with nogil:
            for at in range(count):
                cell = stored_cell(original.layout, original.values.data, &original.dictionary, start + at)
                if self.layout == INTS:
                    (<int64_t*>numbers.data)[at] = cell.integer
                else:
                    (<double*>numbers.data)[at] = cell.integer if cell.kind == INT_CELL else cell.real
        return number_vector(self.layout, numbers)


def deferred_strings(source not None, Py_ssize_t count):
    """A vector of `count` texts, blobs and nulls that is read when needed.

    `source.load()` returns the whole vector, and `source.fetch(index)` a vector of that one value.
    """
    if count < 0:
        raise ValueError("expected a length")
    return _deferred(source, CODES, NULL_CELL | STRING_CELLS, count)


cdef Vector _deferred(source, int layout, int kinds, Py_ssize_t count):
    cdef Vector vector = Vector.__new__(Vector)
    vector.source, vector.fetched = source, {}
    vector.layout, vector.kinds, vector.count = layout, kinds, count
    return vector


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
