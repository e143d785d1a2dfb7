# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False, binding=False
"""Turns the row ids that SQLite gives for a join into positions in a loaded table."""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from vakra_engine._core.buffer cimport Buffer, allocate
from vakra_engine._core.selection cimport Selection, selection_of
from vakra_engine._core.table cimport Column
from vakra_engine._core.vector cimport INTS

from vakra_engine._core.sorting import sorted_rows


def locate_rows(bytes listed not None, Column row_ids not None):
    """Where each of the comma-separated integers in `listed` is in `row_ids`."""
    if not listed:
        return Selection()
    if row_ids.vector.layout != INTS or row_ids.count == 0:
        raise ValueError("expected a column of row ids")
    cdef Selection order = sorted_rows(row_ids, True)
    cdef Buffer ascending = row_ids.take(order).dense(), positions = allocate((len(listed) // 2 + 1) * 4)
    cdef const uint32_t* places = order.ids()
    cdef uint32_t* out = <uint32_t*>positions.data
    cdef const char* text = listed
    cdef Py_ssize_t at = 0, size = len(listed), count = 0, found = 0
    cdef int64_t row_id = 0
    with nogil:
        while at <= size and found >= 0:
            found = -1
            if _read_integer(text, size, &at, &row_id):
                found = _find(<const int64_t*>ascending.data, order.count, row_id)
            if found >= 0:
                out[count] = places[found]
                count += 1
    if found < 0:
        raise ValueError(f"item {count} is not one of the table's row ids")
    return selection_of(positions, count, row_ids.count)


cdef inline bint _read_integer(const char* text, Py_ssize_t size, Py_ssize_t* at, int64_t* result) noexcept nogil:
    """Read one integer and the comma after it."""
    cdef bint negative = at[0] < size and text[at[0]] == c'-'
    cdef Py_ssize_t start = at[0] + negative, end = start
    cdef uint64_t value = 0
    while end < size and c'0' <= text[end] <= c'9':
        value = value * 10 + <uint64_t>(text[end] - c'0')
        end += 1
    at[0] = end + 1
    result[0] = <int64_t>(0 - value if negative else value)
    return start < end <= start + 19 and (end == size or text[end] == c',')


cdef inline Py_ssize_t _find(const int64_t* ascending, Py_ssize_t count, int64_t wanted) noexcept nogil:
    # Row ids mostly have no gaps.
    cdef uint64_t guess = <uint64_t>wanted - <uint64_t>ascending[0]
    if guess < <uint64_t>count and ascending[guess] == wanted:
        return guess
    cdef Py_ssize_t low = 0, half
    while count > 1:
        half = count // 2
        low += half if ascending[low + half] <= wanted else 0
        count -= half
    return low if ascending[low] == wanted else -1
