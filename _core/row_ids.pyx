"""Finds the rows of a table by integer key: by SQLite's row ids, or by another table's foreign keys."""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint32_t, uint64_t

from vakra_engine._core.buffer cimport Buffer, allocate, extended, zeroed
from vakra_engine._core.cell cimport INT_CELL, NULL_CELL, Cell
from vakra_engine._core.selection cimport Selection, selection_of
from vakra_engine._core.table cimport Column, Reader, read_cell
from vakra_engine._core.vector cimport INTS

from vakra_engine._core.sorting import sorted_rows


@cython.final
cdef class RowFinder:
    """Collects the row of each key that it is asked for. For one thread, and spent by `result`.

    `keys` is a range or a column of distinct integers. Any other column raises ValueError.
    """

    cdef Py_ssize_t count, asked
    cdef uint64_t low, span
    cdef Buffer by_offset  # for keys that lie close: uint32 for each value of their span, a row plus one
    cdef Buffer ascending, order  # for scattered keys: int64 in order, and the uint32 row of each
    cdef Buffer found
    cdef Buffer matched  # which requests found a row; empty until one finds none

    def __cinit__(self, keys):
        self.found, self.matched = allocate(0), allocate(0)
        self.count = self.span = len(keys)
        if type(keys) is range and keys.step == 1:
            self.low = <uint64_t><int64_t>keys.start
        elif type(keys) is not Column or (self.count and (<Column>keys).vector.layout != INTS):
            raise ValueError("expected integer keys")
        elif self.count and not self._index(keys):
            raise ValueError("expected distinct keys")

    cdef bint _index(self, Column keys) except -1:
        cdef Buffer dense = keys.dense()
        cdef const int64_t* values = <const int64_t*>dense.data
        cdef int64_t low = INT64_MAX, high = INT64_MIN
        cdef Py_ssize_t row, count = self.count
        cdef bint rising = True, distinct = True
        cdef uint32_t* rows
        with nogil:
            for row in range(count):
                rising &= values[row] > high or row == 0
                low, high = min(low, values[row]), max(high, values[row])
        cdef uint64_t width = <uint64_t>high - <uint64_t>low
        self.low = <uint64_t>low
        if rising and width == <uint64_t>count - 1:
            return True
        if width // 8 < <uint64_t>count:
            self.span, self.by_offset = width + 1, zeroed((width + 1) * 4)
            rows = <uint32_t*>self.by_offset.data
            with nogil:
                for row in range(count):
                    distinct &= not rows[values[row] - low]
                    rows[values[row] - low] = <uint32_t>row + 1
            return distinct
        cdef Selection order = sorted_rows(keys, True)
        self.order, self.ascending = order.buffer, keys.take(order).dense()
        values = <const int64_t*>self.ascending.data
        with nogil:
            for row in range(1, count):
                distinct &= values[row] != values[row - 1]
        return distinct

    cdef inline Py_ssize_t _row(self, int64_t key) noexcept nogil:
        cdef uint64_t offset = <uint64_t>key - self.low
        if self.ascending is None:
            if offset >= self.span:
                return -1
            return <Py_ssize_t>offset if self.by_offset is None else <Py_ssize_t>(<uint32_t*>self.by_offset.data)[offset] - 1
        cdef const int64_t* ascending = <const int64_t*>self.ascending.data
        cdef Py_ssize_t low = 0, count = self.count, half
        while count > 1:
            half = count // 2
            low += half if ascending[low + half] <= key else 0
            count -= half
        return <Py_ssize_t>(<uint32_t*>self.order.data)[low] if ascending[low] == key else -1

    def find(self, Column wanted not None, Py_ssize_t start=0, Py_ssize_t stop=PY_SSIZE_T_MAX):
        """Look up some rows of `wanted`, which must hold only integers and nulls."""
        if wanted.vector.kinds & ~(INT_CELL | NULL_CELL) or self.found is None:
            raise ValueError("expected integers to look up")
        cdef Reader reader = wanted.reader()
        cdef Py_ssize_t at, row, earlier, kept = self.found.size // 4
        cdef Cell cell
        with nogil:
            for at in range(max(start, 0), min(stop, reader.count)):
                cell = read_cell(&reader, at)
                row = self._row(cell.integer) if cell.kind == INT_CELL else -1
                if row >= 0:
                    (<uint32_t*>extended(self.found, 4))[0] = <uint32_t>row
                    if kept < self.asked:
                        (<uint32_t*>extended(self.matched, 4))[0] = <uint32_t>self.asked
                    kept += 1
                elif kept == self.asked:
                    for earlier in range(kept):
                        (<uint32_t*>extended(self.matched, 4))[0] = <uint32_t>earlier
                self.asked += 1

    def result(self):
        """The rows that were found, and which requests found them, or None if all did."""
        if self.found is None:
            raise ValueError("the result has been taken")
        cdef Buffer found = self.found
        cdef Py_ssize_t kept = found.size // 4
        self.found = None
        matched = selection_of(self.matched, kept, self.asked) if kept < self.asked else None
        return selection_of(found, kept, self.count), matched
