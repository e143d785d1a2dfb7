"""A stable radix sort. Text is sorted by its dictionary codes, which are ranks."""

from libc.stdint cimport UINT64_MAX, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from vakra_engine._core.buffer cimport Buffer, allocate, zeroed
from vakra_engine._core.cell cimport MISSING_CELLS, comparable
from vakra_engine._core.selection cimport first_rows, selection_of
from vakra_engine._core.table cimport Column, Reader, read_code, stored_index
from vakra_engine._core.vector cimport CODES, INTS, Bounds

from vakra_engine._core.table import ToolFailure

cdef enum:
    SHORT_RUN = 24  # insertion sort is faster up to here
    DIGIT_BITS = 11  # one pass's counters and write positions stay in the first-level cache
    DIGITS = 2048
    CACHED_COUNTERS = 1 << 19  # more would not stay in the processor's caches
    ROWS_PER_COUNTER = 32
    BLOCK = 256

ctypedef fused word:
    uint32_t
    uint64_t

cdef uint64_t SIGN = 0x8000000000000000ULL


def sorted_rows(Column column not None, bint ascending):
    """The order of the rows. Ties keep their order, and missing cells go last, in both directions."""
    column = column.inferred()
    if not comparable(column.vector.kinds) and not comparable(column.kinds()):
        raise ToolFailure("'<' not supported between text and other values")
    column = column.compact()
    cdef Reader reader = column.reader()
    cdef Py_ssize_t count = reader.count, present
    cdef uint64_t flip = 0 if ascending else UINT64_MAX
    if _is_in_order(reader, flip):
        return first_rows(count)
    cdef Buffer ids = allocate(count * 4)
    if count > SHORT_RUN and reader.layout in (INTS, CODES) and _counting_sort(column, ascending, <uint32_t*>ids.data):
        return selection_of(ids, count, count)
    cdef Buffer spare_ids = allocate(count * 4), keys = allocate(count * 8), spare_keys = allocate(count * 8)
    cdef Rows rows = Rows(<uint64_t*>keys.data, <uint32_t*>ids.data)
    cdef Rows spare = Rows(<uint64_t*>spare_keys.data, <uint32_t*>spare_ids.data)
    with nogil:
        present = _make_keys(reader, flip, spare, rows.ids)
        radix_sort(spare, rows, present, rows.ids)
    return selection_of(ids, count, count)


cdef inline bint _read_key(const Reader* reader, Py_ssize_t row, uint64_t* key) noexcept nogil:
    """Give a cell an unsigned key, and say whether it is present."""
    cdef double real
    if reader.layout == CODES:
        key[0] = read_code(reader, row)
        return not (key[0] < 2 and reader.dictionary.kinds[key[0]] & MISSING_CELLS)
    if reader.layout == INTS:
        key[0] = (<const uint64_t*>reader.values)[stored_index(reader, row)] ^ SIGN
        return True
    real = (<const double*>reader.values)[stored_index(reader, row)]
    key[0] = float_key(real)
    return real == real


cdef bint _is_in_order(Reader reader, uint64_t flip) noexcept:
    """Tables are mostly stored by their keys, and those of other columns show otherwise within a few rows."""
    cdef uint64_t key = 0, last = 0
    cdef Py_ssize_t row = 0
    with nogil:
        while row < reader.count and _read_key(&reader, row, &key) and key ^ flip >= last:
            row, last = row + 1, key ^ flip
    return row == reader.count


cdef bint _counting_sort(Column column, bint ascending, uint32_t* result) except -1:
    """Sort integers or codes if their range is narrow, and say so. It takes a sixth of the radix sort's memory."""
    cdef Reader reader = column.reader()
    cdef Bounds bounds = column.vector.bounds()
    cdef uint64_t span = <uint64_t>bounds.high - <uint64_t>bounds.low
    if span > <uint64_t>max(reader.count // ROWS_PER_COUNTER, min(4 * reader.count, CACHED_COUNTERS)):
        return False
    cdef Buffer counters = zeroed((span + 1) * 4)
    cdef uint32_t* starts = <uint32_t*>counters.data
    cdef bint missing = reader.layout == CODES and column.vector.kinds & MISSING_CELLS
    # Null and NaN have the first codes, and share the counter of the second if both are there.
    cdef uint64_t first = missing and column.vector.kinds & MISSING_CELLS == MISSING_CELLS
    with nogil:
        if reader.layout == CODES:
            _place[uint32_t](<uint32_t*>reader.values, reader, 0, first, span, missing, ascending, starts, result)
        else:
            _place[uint64_t](<uint64_t*>reader.values, reader, bounds.low, 0, span, False, ascending, starts, result)
    return True


cdef inline void _place(
    word* values, Reader reader, word low, word first, uint64_t span, bint missing, bint ascending,
    uint32_t* starts, uint32_t* result,
) noexcept nogil:
    # Each step goes over a whole block, since a read may have to wait for the address of every earlier write.
    cdef uint32_t slots[BLOCK]
    cdef uint32_t place = 0
    cdef Py_ssize_t block, start, size, at, slot, lowest = first + missing
    cdef int placing
    for placing in range(2):
        for block in range((reader.count + BLOCK - 1) // BLOCK):
            start = block * BLOCK
            size = min(BLOCK, reader.count - start)
            for at in range(size):
                slots[at] = <uint32_t>max(values[stored_index(&reader, start + at)] - low, first)
            for at in range(size):
                slot = slots[at]
                slots[at] = starts[slot]
                starts[slot] += 1
            for at in range(size if placing else 0):
                result[slots[at]] = <uint32_t>(start + at)
        for at in range(0 if placing else <Py_ssize_t>span + 1 - lowest):
            slot = lowest + at if ascending else <Py_ssize_t>span - at
            starts[slot], place = place, place + starts[slot]
        if missing:
            starts[first] = place


cdef Py_ssize_t _make_keys(Reader reader, uint64_t flip, Rows rows, uint32_t* result) noexcept nogil:
    """Give each present cell its key, and put the missing ones at the end of `result`."""
    cdef Py_ssize_t row, present = 0
    cdef uint64_t key
    for row in range(reader.count):
        if not _read_key(&reader, row, &key):
            result[reader.count - 1 - (row - present)] = <uint32_t>row
        else:
            rows.keys[present] = key ^ flip
            rows.ids[present] = <uint32_t>row
            present += 1
    for row in range((reader.count - present) // 2):
        result[present + row], result[reader.count - 1 - row] = result[reader.count - 1 - row], result[present + row]
    return present


cdef void radix_sort(Rows rows, Rows spare, Py_ssize_t count, uint32_t* result) noexcept nogil:
    """Write the ids, in the order of their keys, to `result`, which is one of the two id arrays."""
    # Split by the leading digit of the keys' range, then sort each part.
    if count <= SHORT_RUN:
        _insertion_sort(rows, count, result)
        return
    cdef uint64_t low = UINT64_MAX, high = 0
    cdef Py_ssize_t at
    for at in range(count):
        low = min(low, rows.keys[at])
        high = max(high, rows.keys[at])
    if low == high:
        if result != rows.ids:
            memcpy(result, rows.ids, count * 4)
        return

    cdef int shift = 0
    while (high - low) >> shift >= <uint64_t>min(DIGITS, count):
        shift += 1
    cdef uint32_t ends[DIGITS]
    cdef Py_ssize_t digit, start = 0, digits = ((high - low) >> shift) + 1
    _distribute(rows, spare, count, low, shift, ends, digits)
    if shift == 0:
        if result != spare.ids:
            memcpy(result, spare.ids, count * 4)
        return
    for digit in range(digits):
        if ends[digit] - start == 1:
            result[start] = spare.ids[start]
        elif ends[digit] > start:
            radix_sort(rows_from(spare, start), rows_from(rows, start), ends[digit] - start, result + start)
        start = ends[digit]


cdef inline void _distribute(
    Rows rows, Rows out, Py_ssize_t count, uint64_t low, int shift, uint32_t* ends, Py_ssize_t digits
) noexcept nogil:
    cdef Py_ssize_t block, size, at
    cdef Rows part
    cdef uint32_t places[BLOCK]
    cdef uint32_t place = 0
    cdef uint64_t digit
    memset(ends, 0, digits * 4)
    for at in range(count):
        ends[(rows.keys[at] - low) >> shift] += 1
    for at in range(digits):
        ends[at], place = place, place + ends[at]
    for block in range((count + BLOCK - 1) // BLOCK):
        part, size = rows_from(rows, block * BLOCK), min(BLOCK, count - block * BLOCK)
        for at in range(size):
            digit = (part.keys[at] - low) >> shift
            places[at] = ends[digit]
            ends[digit] += 1
        for at in range(size):
            out.ids[places[at]] = part.ids[at]
            # The last digit settles the order, so the keys are not needed again.
            if shift:
                out.keys[places[at]] = part.keys[at]


cdef inline void _insertion_sort(Rows rows, Py_ssize_t count, uint32_t* result) noexcept nogil:
    cdef Py_ssize_t at, place
    cdef uint64_t key
    cdef uint32_t row
    for at in range(count):
        key, row, place = rows.keys[at], rows.ids[at], at
        while place and rows.keys[place - 1] > key:
            rows.keys[place], result[place] = rows.keys[place - 1], result[place - 1]
            place -= 1
        rows.keys[place], result[place] = key, row
