"""Finds each value's first row, by Python's equality: nulls merge, 1 equals 1.0, and every NaN is distinct."""

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport uint32_t, uint64_t

from vakra_engine._core.buffer cimport Buffer, allocate, zeroed
from vakra_engine._core.cell cimport NAN_CELL, NUMBER_CELLS, Cell, compare_cells, mix
from vakra_engine._core.hints cimport prefetch
from vakra_engine._core.selection cimport selection_of
from vakra_engine._core.sorting cimport float_key
from vakra_engine._core.table cimport Column, Reader, read_code, stored_index
from vakra_engine._core.vector cimport CODES, FLOATS, INTS, Bounds, Dictionary, entry

cdef enum:
    LOOK_AHEAD = 16
    CACHED_SLOTS = 1 << 15
    ROWS_PER_VALUE = 64
    REPEATS = 16

cdef uint64_t NULL_KEY = float_key(float("nan"))  # so no number's


def distinct_rows(Column column not None, Py_ssize_t limit=PY_SSIZE_T_MAX):
    """The first row of each value, up to `limit` of them."""
    limit = max(0, min(limit, column.count))
    # A few values are usually among the first rows.
    if limit < column.count // ROWS_PER_VALUE:
        if len(early := distinct_rows(column.head(limit * ROWS_PER_VALUE), limit)) == limit:
            return early
    cdef Buffer positions = allocate(column.count * 4)
    cdef uint32_t* out = <uint32_t*>positions.data
    cdef Py_ssize_t kept
    if column.vector.layout == CODES:
        kept = _distinct_codes(column, out)
    elif column.vector.layout == INTS:
        kept = _distinct_ints(column.compact(), out)
    else:
        kept = _distinct_hashed(column.dense(), column.vector.layout, out)
    return selection_of(positions, min(kept, limit), column.count)


cdef Py_ssize_t _distinct_codes(Column column, uint32_t* out) except -1:
    cdef Reader reader = column.reader()
    cdef Buffer flags = zeroed(reader.dictionary.count)
    cdef char* seen = flags.data
    cdef Py_ssize_t row, kept = 0
    cdef Py_ssize_t most = reader.count if column.vector.kinds & NAN_CELL else reader.dictionary.count
    cdef uint32_t code
    with nogil:
        for row in range(reader.count):
            code = read_code(&reader, row)
            if not seen[code]:
                out[kept] = <uint32_t>row
                kept += 1
                seen[code] = reader.dictionary.kinds[code] != NAN_CELL
                if reader.dictionary.kinds[code] & NUMBER_CELLS:
                    _mark_equal_numbers(&reader.dictionary, code, seen)
                if kept == most:
                    break
    return kept


cdef void _mark_equal_numbers(const Dictionary* dictionary, Py_ssize_t code, char* seen) noexcept nogil:
    """Mark the entries that equal this one as seen. They are neighbours, and three at most: 0, 0.0 and -0.0."""
    cdef Cell cell = entry(dictionary, code), neighbour
    cdef Py_ssize_t near
    for near in range(max(code - 2, 0), min(code + 3, dictionary.count)):
        neighbour = entry(dictionary, near)
        seen[near] |= compare_cells(&cell, &neighbour) == 0


cdef Py_ssize_t _distinct_ints(Column column, uint32_t* out) except -1:
    cdef Reader reader = column.reader()
    cdef Bounds bounds = column.vector.bounds()
    cdef uint64_t span = <uint64_t>bounds.high - <uint64_t>bounds.low, offset, bit
    if span // 64 > <uint64_t>reader.count:
        return _distinct_hashed(column.dense(), INTS, out)

    cdef Buffer bitmap = zeroed((span // 64 + 1) * 8)
    cdef uint64_t* seen = <uint64_t*>bitmap.data
    cdef Py_ssize_t row, kept = 0
    # Where values must repeat, a test is foreseen and a write is not needed. Elsewhere it is the other way round.
    cdef bint repeats = span < <uint64_t>reader.count // REPEATS
    with nogil:
        for row in range(reader.count):
            offset = (<const uint64_t*>reader.values)[stored_index(&reader, row)] - <uint64_t>bounds.low
            bit = 1ULL << (offset & 63)
            if not (repeats and seen[offset >> 6] & bit):
                out[kept] = <uint32_t>row
                kept += not seen[offset >> 6] & bit
                seen[offset >> 6] |= bit
                if <uint64_t>kept > span:
                    break
    return kept


cdef inline uint64_t _key(const char* values, Py_ssize_t row, int layout) noexcept nogil:
    if layout == INTS:
        return (<const uint64_t*>values)[row]
    cdef double real = (<const double*>values)[row]
    return float_key(real) if real == real else NULL_KEY


cdef inline bint _insert(uint64_t* slots, uint64_t mask, uint64_t key) noexcept nogil:
    """Add a key, which is not zero, and say whether it is new."""
    cdef uint64_t slot = mix(key) & mask
    while slots[slot] != key:
        if slots[slot] == 0:
            slots[slot] = key
            return True
        slot = (slot + 1) & mask
    return False


cdef Py_ssize_t _distinct_hashed(Buffer dense, int layout, uint32_t* out) except -1:
    cdef const char* values = dense.data
    cdef Py_ssize_t row = 0, kept = 0, count = dense.size // 8, size = min(1024, 1 << int(count).bit_length()), earlier
    cdef uint64_t key, mask
    cdef uint64_t* slots
    cdef bint is_new, seen_zero = False
    cdef Buffer table
    while row < count:
        # Most rows being new so far suggests that the rest will be too.
        size *= 16 if kept * 2 > row and size * 4 < count else 4 if size < count else 2
        table = zeroed(size * 8)
        slots, mask = <uint64_t*>table.data, size - 1
        with nogil:
            for earlier in range(kept):
                key = _key(values, out[earlier], layout)
                if key:
                    _insert(slots, mask, key)
            while row < count and kept * 8 < size * 5:
                if size > CACHED_SLOTS and row + LOOK_AHEAD < count:
                    prefetch(slots, (mix(_key(values, row + LOOK_AHEAD, layout)) & mask) * 8)
                key = _key(values, row, layout)
                if key == 0:
                    is_new, seen_zero = not seen_zero, True
                else:
                    is_new = (layout == FLOATS and key == NULL_KEY) or _insert(slots, mask, key)
                if is_new:
                    out[kept] = <uint32_t>row
                    kept += 1
                row += 1
    return kept
