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
    Cell, compare_cells, family_of, float_cell, int_cell, mix, null_cell, string_cell,
)
from vakra_engine._core.filters cimport entries_in_use
from vakra_engine._core.hints cimport prefetch
from vakra_engine._core.selection cimport selection_of
from vakra_engine._core.sorting cimport Rows, float_key, radix_sort, rows_from
from vakra_engine._core.table cimport Column, Reader, column_of, read_cell, read_code, table_of
from vakra_engine._core.vector cimport CODES, FLOATS, INTS, NULLABLE_FLOATS, Vector, coded_vector, entry, number_vector

cdef enum:
    WORK_PER_CHECK = 2_000_000
    SHORT_RUN = 8  # of entries, which are quicker to compare than to give keys
    DEEPEST_KEY = 256  # bytes into a string; it bounds the recursion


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
    """Collects one vector's cells. For one thread, and spent by `finish`.

    `check` is called between long stretches of work, and stops it by raising.
    """

    def __cinit__(self, check=None):
        self.check = check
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

    cdef int _add_column(self, Column column, Transform transform, const void* options, uint32_t* ids) except -1:
        """Add each number, or each dictionary entry in use, and write where each row's cell is to `ids`."""
        cdef Reader reader = column.reader()
        cdef bint coded = reader.layout == CODES
        cdef Buffer used = entries_in_use(column) if coded else None, by_code = allocate(reader.dictionary.count * 4)
        cdef uint32_t* places = <uint32_t*>by_code.data if coded else ids
        cdef Py_ssize_t at
        cdef Cell cell, last = float_cell(0.0)
        with nogil:
            for at in range(reader.dictionary.count if coded else reader.count):
                if not coded or used.data[at]:
                    cell = entry(&reader.dictionary, at) if coded else read_cell(&reader, at)
                    if transform != NULL:
                        transform(&cell, options)
                    # Neighbours often give one result. Equal floats are kept apart, for the sake of -0.0.
                    if cell.kind != last.kind or cell.kind == FLOAT_CELL or compare_cells(&cell, &last):
                        self.add(cell)
                        last = cell
                    places[at] = <uint32_t>(self.row_words.size // 8 - 1)
            for at in range(reader.count if coded else 0):
                ids[at] = places[read_code(&reader, at)]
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

    cdef int pause(self) except -1 nogil:
        self.unchecked = 0
        if self.check is not None:
            with gil:
                self.check()
        return 0

    cdef inline int _advance(self, Py_ssize_t work) except -1 nogil:
        self.unchecked += work
        return self.pause() if self.unchecked > WORK_PER_CHECK else 0

    cdef inline int _kind_at(self, Py_ssize_t row) noexcept nogil:
        return self.row_kinds.data[row] if self.row_kinds.size else self.kinds

    cdef inline int _add_word(self, int kind, int64_t word) except -1 nogil:
        cdef Py_ssize_t rows = self.row_words.size // 8
        if rows and kind != self.kinds:
            if not self.row_kinds.size:
                memset(extended(self.row_kinds, rows), self.kinds, rows)
            extended(self.row_kinds, 1)[0] = <char>kind
        self.kinds |= kind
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
        cdef Py_ssize_t row, rows = self.row_words.size // 8
        cdef int64_t* words = <int64_t*>self.row_words.data
        if self.kinds & ~STRING_CELLS:
            with nogil:
                for row in range(rows):
                    if not self._kind_at(row) & STRING_CELLS:
                        words[row] = self._intern(self._kind_at(row), <char*>&words[row], 8)
                    self._advance(1)
        self.slots = None

        cdef Py_ssize_t code, count = self.entries.size // sizeof(Entry)
        cdef Buffer order = _sorted_entries(self), recoded = allocate(count * 4), codes = allocate(rows * 4)
        cdef Buffer kinds = allocate(count), offsets = zeroed(count * 8 + 8), heap = allocate(self.heap.size)
        cdef int64_t* starts = <int64_t*>offsets.data
        cdef Entry* known
        cdef uint32_t place
        with nogil:
            for code in range(count):
                place = (<uint32_t*>order.data)[code]
                if code + 16 < count:
                    prefetch(self.entries.data, (<uint32_t*>order.data)[code + 16] * sizeof(Entry))
                    prefetch(self.heap.data, (<Entry*>self.entries.data)[(<uint32_t*>order.data)[code + 8]].start)
                known = <Entry*>self.entries.data + place
                (<uint32_t*>recoded.data)[place] = <uint32_t>code
                kinds.data[code] = <char>known.kind
                memcpy(heap.data + starts[code], self.heap.data + known.start, known.size)
                starts[code + 1] = starts[code] + known.size
                self._advance(1 + known.size // 64)
            for row in range(rows):
                (<uint32_t*>codes.data)[row] = (<uint32_t*>recoded.data)[words[row]]
                self._advance(1)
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


cdef inline Cell _entry_cell(Builder builder, uint32_t place) noexcept nogil:
    cdef Entry* known = <Entry*>builder.entries.data + place
    cdef Cell cell = string_cell(known.kind, builder.heap.data + known.start, known.size)
    if not known.kind & STRING_CELLS:
        memcpy(&cell.integer, cell.data, 8)
        memcpy(&cell.real, cell.data, 8)
    return cell


cdef inline uint64_t _sort_key(Builder builder, uint32_t place, Py_ssize_t depth) noexcept nogil:
    """A key for entries that agree up to `depth`: their family at -1, then a number or seven bytes of a string."""
    cdef Cell cell = _entry_cell(builder, place)
    cdef uint64_t key = 0
    cdef Py_ssize_t at
    if depth < 0 or cell.kind & MISSING_CELLS:
        return family_of(cell.kind)
    if cell.kind & STRING_CELLS:
        for at in range(depth, depth + 7):
            key = key << 8 | (<uint8_t>cell.data[at] if at < cell.size else 0)
        return key << 8 | min(cell.size - depth, 8)
    # Rounding an integer can make it tie with a neighbour, but never pass it.
    return float_key(<double>cell.integer if cell.kind == INT_CELL else cell.real)


cdef Buffer _sorted_entries(Builder builder):
    """The entries' places, as uint32, in the order of `compare_cells`."""
    cdef Py_ssize_t place, count = builder.entries.size // sizeof(Entry)
    cdef Buffer order = allocate(count * 4), spare_ids = allocate(count * 4), placed = allocate(0)
    cdef Buffer keys = allocate(count * 8), spare_keys = allocate(count * 8)
    cdef Rows rows = Rows(<uint64_t*>keys.data, <uint32_t*>order.data)
    cdef Rows spare = Rows(<uint64_t*>spare_keys.data, <uint32_t*>spare_ids.data)
    with nogil:
        for place in range(count):
            rows.ids[place] = <uint32_t>place
        if not _sort_by_inserting(builder, rows.ids, count):
            _sort_entries(builder, rows, spare, count, -1, placed)
    return order


cdef bint _sort_by_inserting(Builder builder, uint32_t* places, Py_ssize_t count) except -1 nogil:
    """Sort if few entries are out of place, as with the starts of another dictionary's texts, and say so."""
    cdef Cell cell, before
    cdef Py_ssize_t at, to, moves = 0
    for at in range(1, count):
        cell = _entry_cell(builder, places[at])
        for to in range(at, 0, -1):
            before = _entry_cell(builder, places[to - 1])
            if compare_cells(&before, &cell) <= 0:
                break
            places[to - 1], places[to] = places[to], places[to - 1]
            moves += 1
        if moves > at + SHORT_RUN * SHORT_RUN:
            return False
        builder._advance(1)
    return True


cdef int _sort_entries(
    Builder builder, Rows rows, Rows spare, Py_ssize_t count, Py_ssize_t depth, Buffer placed
) except -1 nogil:
    """Sort by the key at `depth`, then each run of equal keys by the next key."""
    cdef Py_ssize_t at, start = 0
    if count <= SHORT_RUN or depth > DEEPEST_KEY or (depth > 0 and not _entry_cell(builder, rows.ids[0]).kind & STRING_CELLS):
        return _sort_by_comparing(builder, rows.ids, count, placed)
    for at in range(count):
        rows.keys[at] = _sort_key(builder, rows.ids[at], depth)
        builder._advance(1)
    radix_sort(rows, spare, count, rows.ids)
    for at in range(count):
        rows.keys[at] = _sort_key(builder, rows.ids[at], depth)
        builder._advance(1)
    for at in range(1, count + 1):
        if at == count or rows.keys[at] != rows.keys[start]:
            if at - start > 1:
                _sort_entries(builder, rows_from(rows, start), spare, at - start, depth + 7 if depth >= 0 else 0, placed)
            start = at
    return 0


cdef int _sort_by_comparing(Builder builder, uint32_t* places, Py_ssize_t count, Buffer scratch) except -1 nogil:
    scratch.size = 0
    cdef Placed* placed = <Placed*>extended(scratch, count * sizeof(Placed))
    cdef Py_ssize_t at
    for at in range(count):
        placed[at] = Placed(_entry_cell(builder, places[at]), places[at])
    qsort(placed, count, sizeof(Placed), _compare_placed)
    for at in range(count):
        places[at] = placed[at].place
    return builder._advance(count)


cdef Column rebuilt(tuple columns, Transform transform, const void* options):
    """These columns' cells as one column. Unless it is NULL, `transform` sees each dictionary entry once."""
    cdef Builder builder = Builder()
    cdef Buffer ids = allocate(4 * sum([len(column) for column in columns]))
    cdef Py_ssize_t count = 0
    for column in columns:
        builder._add_column(column, transform, options, <uint32_t*>ids.data + count)
        count += len(column)
    cdef Vector vector = builder.finish()
    return column_of(vector, selection_of(ids, count, vector.count))


def vectors_from_rows(Py_ssize_t width, batches, check=None):
    """One vector for each of `width` columns, from lists of row tuples."""
    cdef list builders = [Builder(check) for _ in range(width)]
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
