# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False, binding=False
"""Builds vectors from cells or from Python values."""

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memset

from vakra_engine._core.buffer cimport Buffer, allocate, append, extended, zeroed
from vakra_engine._core.cell cimport (
    BLOB_CELL, FLOAT_CELL, INT_CELL, MISSING_CELLS, NAN_CELL, NULL_CELL, STRING_CELLS, TEXT_CELL,
    Cell, compare_cells, float_cell, int_cell, mix, null_cell, string_cell,
)
from vakra_engine._core.table cimport Column, Reader, column_of, read_cell, read_code, table_of
from vakra_engine._core.vector cimport CODES, FLOATS, INTS, NULLABLE_FLOATS, Vector, coded_vector, number_vector


cdef struct Entry:
    int64_t start  # in the heap
    int64_t size
    uint32_t hash
    int kind


cdef struct Placed:
    Cell cell
    uint32_t place  # in the entries, before they were sorted


@cython.final
@cython.no_gc
cdef class Builder:
    """Collects one vector's cells. For one thread, and spent by `finish`."""

    def __cinit__(self):
        self.row_kinds = allocate(0)
        self.row_words = allocate(0)
        self.entries = allocate(0)
        self.heap = allocate(0)
        self.slots = zeroed(16 * 4)

    cdef int add(self, Cell cell) except -1 nogil:
        cdef int64_t word = cell.integer
        if cell.kind & STRING_CELLS:
            word = self._intern(cell.kind, cell.data, cell.size)
        elif cell.kind != INT_CELL:
            if cell.kind & MISSING_CELLS:
                cell.real = NAN
            memcpy(&word, &cell.real, 8)
        return self._add_word(cell.kind, word)

    cdef int add_column(self, Column column, Transform transform, const void* options) except -1:
        """Add every cell, through `transform` unless it is NULL, which sees each dictionary entry once."""
        cdef Reader reader = column.reader()
        cdef Buffer memo = zeroed(reader.dictionary.count * 4 if reader.layout == CODES else 0)
        cdef uint32_t* added_at = <uint32_t*>memo.data  # for each entry: its first row here, plus one
        cdef Py_ssize_t row, earlier
        cdef Cell cell
        with nogil:
            for row in range(reader.count):
                if reader.layout == CODES:
                    earlier = <Py_ssize_t>added_at[read_code(&reader, row)] - 1
                    if earlier >= 0:
                        self._add_word(self.row_kinds.data[earlier], (<int64_t*>self.row_words.data)[earlier])
                        continue
                    added_at[read_code(&reader, row)] = <uint32_t>self.row_kinds.size + 1
                cell = read_cell(&reader, row)
                if transform != NULL:
                    transform(&cell, options)
                self.add(cell)
        return 0

    cdef int add_value(self, object value) except -1:
        cdef Py_ssize_t size
        cdef const char* data
        if type(value) is int:
            return self.add(int_cell(value))
        if type(value) is str:
            data = PyUnicode_AsUTF8AndSize(value, &size)
            return self.add(string_cell(TEXT_CELL, data, size))
        if type(value) is float:
            return self.add(float_cell(value))
        if value is None:
            return self.add(null_cell())
        if type(value) is bytes:
            return self.add(string_cell(BLOB_CELL, <bytes>value, len(<bytes>value)))
        raise TypeError(f"a cell cannot hold a {type(value).__name__}")

    cdef Vector finish(self):
        if self.kinds == INT_CELL:
            return number_vector(INTS, self.row_words)
        if self.kinds and not self.kinds & ~(FLOAT_CELL | NAN_CELL):
            return number_vector(FLOATS, self.row_words)
        if self.kinds == FLOAT_CELL | NULL_CELL:
            return number_vector(NULLABLE_FLOATS, self.row_words)
        return self._encode()

    cdef int _add_word(self, int kind, int64_t word) except -1 nogil:
        self.kinds |= kind
        extended(self.row_kinds, 1)[0] = <char>kind
        (<int64_t*>extended(self.row_words, 8))[0] = word
        return 0

    cdef int64_t _intern(self, int kind, const char* data, Py_ssize_t size) except -1 nogil:
        cdef uint32_t hashed = <uint32_t>_hash(data, size)
        cdef uint32_t* slots = <uint32_t*>self.slots.data
        cdef size_t mask = self.slots.size // 4 - 1, slot = hashed & mask
        cdef Entry* known
        while slots[slot]:
            known = <Entry*>self.entries.data + slots[slot] - 1
            if known.hash == hashed and known.kind == kind and known.size == size:
                if memcmp(self.heap.data + known.start, data, size) == 0:
                    return slots[slot] - 1
            slot = (slot + 1) & mask
        cdef size_t place = self.entries.size // sizeof(Entry)
        cdef Entry added = Entry(self.heap.size, size, hashed, kind)
        append(self.heap, data, size)
        append(self.entries, &added, sizeof(Entry))
        slots[slot] = <uint32_t>place + 1
        if place * 2 > mask:
            self._grow_slots()
        return place

    cdef int _grow_slots(self) except -1 nogil:
        extended(self.slots, self.slots.size)
        memset(self.slots.data, 0, self.slots.size)
        cdef uint32_t* slots = <uint32_t*>self.slots.data
        cdef size_t mask = self.slots.size // 4 - 1, slot, place
        for place in range(self.entries.size // sizeof(Entry)):
            slot = (<Entry*>self.entries.data)[place].hash & mask
            while slots[slot]:
                slot = (slot + 1) & mask
            slots[slot] = <uint32_t>place + 1
        return 0

    cdef Vector _encode(self):
        cdef Py_ssize_t row, rows = self.row_kinds.size
        cdef int64_t* words = <int64_t*>self.row_words.data
        with nogil:
            for row in range(rows):
                if not self.row_kinds.data[row] & STRING_CELLS:
                    words[row] = self._intern(self.row_kinds.data[row], <char*>&words[row], 8)

        cdef Py_ssize_t code, count = self.entries.size // sizeof(Entry)
        cdef Buffer order = _sorted_entries(self), recoded = allocate(count * 4), codes = allocate(rows * 4)
        cdef Buffer kinds = allocate(count), offsets = zeroed(count * 8 + 8), heap = allocate(self.heap.size)
        cdef int64_t* starts = <int64_t*>offsets.data
        cdef Entry* known
        cdef uint32_t place
        with nogil:
            for code in range(count):
                place = (<Placed*>order.data)[code].place
                known = <Entry*>self.entries.data + place
                (<uint32_t*>recoded.data)[place] = <uint32_t>code
                kinds.data[code] = <char>known.kind
                memcpy(heap.data + starts[code], self.heap.data + known.start, known.size)
                starts[code + 1] = starts[code] + known.size
            for row in range(rows):
                (<uint32_t*>codes.data)[row] = (<uint32_t*>recoded.data)[words[row]]
        return coded_vector(codes, kinds, offsets, heap)


cdef inline uint64_t _hash(const char* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t state = size, word
    cdef Py_ssize_t at = 0
    while at + 8 <= size:
        memcpy(&word, data + at, 8)
        state = mix(state ^ word)
        at += 8
    word = 0
    while at < size:
        word = word << 8 | <uint8_t>data[at]
        at += 1
    return mix(mix(state) ^ word)


cdef int _compare_placed(const void* a, const void* b) noexcept nogil:
    return compare_cells(&(<const Placed*>a).cell, &(<const Placed*>b).cell)


cdef Buffer _sorted_entries(Builder builder):
    cdef Py_ssize_t place, count = builder.entries.size // sizeof(Entry)
    cdef Buffer order = allocate(count * sizeof(Placed))
    cdef Placed* placed = <Placed*>order.data
    cdef Entry* known
    with nogil:
        for place in range(count):
            known = <Entry*>builder.entries.data + place
            placed[place].place = <uint32_t>place
            placed[place].cell = string_cell(known.kind, builder.heap.data + known.start, known.size)
            if not known.kind & STRING_CELLS:
                memcpy(&placed[place].cell.integer, placed[place].cell.data, 8)
                memcpy(&placed[place].cell.real, placed[place].cell.data, 8)
        qsort(placed, count, sizeof(Placed), _compare_placed)
    return order


def vectors_from_rows(Py_ssize_t width, batches):
    """One vector for each of `width` columns, from lists of row tuples."""
    cdef list builders = [Builder() for _ in range(width)]
    cdef Py_ssize_t index
    cdef tuple row
    for batch in batches:
        for row in batch:
            if len(row) != width:
                raise ValueError(f"expected rows of {width} cells, got one of {len(row)}")
            for index in range(width):
                (<Builder>builders[index]).add_value(row[index])
    builders.reverse()
    return [(<Builder>builders.pop()).finish() for _ in range(width)]


def column_from_values(values):
    cdef Builder builder = Builder()
    for value in values:
        builder.add_value(value)
    return column_of(builder.finish(), None)


def table_from_columns(columns, bint is_sorted=False):
    """A table holding exactly these values, given as a mapping from names to lists."""
    built = tuple([column_from_values(values) for values in columns.values()])
    return table_of(tuple(columns), built, is_sorted, False)
