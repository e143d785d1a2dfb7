# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False, binding=False
"""Finds gold's results among a prediction's, by whole value and in time linear in their size."""

from libc.math cimport fabs, isfinite
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from vakra_engine._core.buffer cimport Buffer, allocate, zeroed
from vakra_engine._core.cell cimport FLOAT_CELL, INT_CELL, MISSING_CELLS, NUMBER_CELLS, Cell, compare_cells
from vakra_engine._core.fingerprint cimport (
    MIN_CELLS_WITHOUT_GIL, fingerprint, fold_cells, hash_cells, readers_of, scramble, sum_rows,
)
from vakra_engine._core.table cimport Reader, Table, read_cell, table_of

cdef double TOLERANCE = 1e-9
cdef uint64_t SIGN = 1ULL << 63


cdef struct Number:
    uint64_t rank  # the value's bits, arranged to sort as the value does
    Py_ssize_t place  # among the cells of both columns


cdef inline bint close(double a, double b) noexcept nogil:
    return a == b or (isfinite(a) and isfinite(b) and fabs(a - b) <= TOLERANCE * max(fabs(a), fabs(b)))


cdef inline double real_of(const Cell* cell) noexcept nogil:
    return <double>cell.integer if cell.kind == INT_CELL else cell.real


cdef inline bint same_cell(Cell a, Cell b) noexcept nogil:
    if a.kind & MISSING_CELLS and b.kind & MISSING_CELLS:
        return True
    if a.kind & NUMBER_CELLS and b.kind & NUMBER_CELLS and (a.kind | b.kind) & FLOAT_CELL:
        return close(real_of(&a), real_of(&b))
    return compare_cells(&a, &b) == 0


cdef bint same_sequence(const Reader* left, const Reader* right, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t index, row
    for index in range(width):
        for row in range(left[index].count):
            if not same_cell(read_cell(&left[index], row), read_cell(&right[index], row)):
                return False
    return True


cdef inline uint64_t rank_of(double value) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    return ~bits if bits & SIGN else bits | SIGN


cdef inline double value_of(uint64_t rank) noexcept nogil:
    cdef double value
    rank = rank ^ SIGN if rank & SIGN else ~rank
    memcpy(&value, &rank, 8)
    return value


cdef Number* radix_sort(Number* numbers, Number* spare, Py_ssize_t count) noexcept nogil:
    """Returns whichever of the two arrays ends up sorted."""
    cdef Py_ssize_t starts[256]
    cdef Py_ssize_t index, start, size
    cdef int shift, digit
    for shift in range(0, 64, 8):
        memset(starts, 0, sizeof(starts))
        for index in range(count):
            starts[(numbers[index].rank >> shift) & 255] += 1
        # Numbers of one column often share their first or last bytes.
        if count == 0 or starts[(numbers[0].rank >> shift) & 255] == count:
            continue
        start = 0
        for digit in range(256):
            size = starts[digit]
            starts[digit] = start
            start += size
        for index in range(count):
            digit = (numbers[index].rank >> shift) & 255
            spare[starts[digit]] = numbers[index]
            starts[digit] += 1
        numbers, spare = spare, numbers
    return numbers


cdef Py_ssize_t gather_numbers(const Reader* column, Py_ssize_t offset, Number* numbers) noexcept nogil:
    cdef Py_ssize_t row, count = 0
    cdef Cell cell
    for row in range(column.count):
        cell = read_cell(column, row)
        if cell.kind & NUMBER_CELLS:
            numbers[count] = Number(rank_of(real_of(&cell)), offset + row)
            count += 1
    return count


cdef void merge_close_numbers(
    const Reader* left, const Reader* right, uint64_t* hashes, Number* numbers
) noexcept nogil:
    """Give one hash to numbers that are close. Rounding instead would part those beside a boundary.

    A group is measured from its least member, so numbers that are not close never share a hash.
    """
    cdef Py_ssize_t index, count = gather_numbers(left, 0, numbers)
    cdef uint64_t least = 0
    count += gather_numbers(right, left.count, numbers + count)
    numbers = radix_sort(numbers, numbers + count, count)
    for index in range(count):
        if index == 0 or not close(value_of(least), value_of(numbers[index].rank)):
            least = numbers[index].rank
        hashes[numbers[index].place] = scramble(least)


cdef bint same_multiset(
    const Reader* left, const Reader* right, Py_ssize_t width, uint64_t* rows, Number* numbers
) noexcept nogil:
    cdef Py_ssize_t index, count = left.count
    cdef uint64_t* cells = rows + 2 * count
    for index in range(width):
        if (hash_cells(&left[index], cells) | hash_cells(&right[index], cells + count)) & FLOAT_CELL:
            merge_close_numbers(&left[index], &right[index], cells, numbers)
        fold_cells(rows, cells, 2 * count)
        if sum_rows(rows, count) != sum_rows(rows + count, count):
            return False
    return True


cdef bint same_in_order(Table gold, Table other) except -1:
    cdef Buffer left = readers_of(gold), right = readers_of(other)
    cdef Py_ssize_t width = len(gold.columns)
    if width * gold.count < MIN_CELLS_WITHOUT_GIL:
        return same_sequence(<Reader*>left.data, <Reader*>right.data, width)
    with nogil:
        return same_sequence(<Reader*>left.data, <Reader*>right.data, width)


cdef bint same_in_any_order(Table gold, Table other) except -1:
    if fingerprint(gold) == fingerprint(other):
        return True
    cdef Buffer left = readers_of(gold), right = readers_of(other)
    cdef Buffer rows = zeroed(4 * gold.count * sizeof(uint64_t))
    cdef Buffer numbers = allocate(4 * gold.count * sizeof(Number))
    cdef Py_ssize_t width = len(gold.columns)
    if width * gold.count < MIN_CELLS_WITHOUT_GIL:
        return same_multiset(
            <Reader*>left.data, <Reader*>right.data, width, <uint64_t*>rows.data, <Number*>numbers.data
        )
    with nogil:
        return same_multiset(
            <Reader*>left.data, <Reader*>right.data, width, <uint64_t*>rows.data, <Number*>numbers.data
        )


def same_result(Table gold not None, Table other not None):
    """Whether the rows are the same: in order if `gold` is sorted, and otherwise as multisets.

    Names do not count, `1` is `1.0`, null is NaN, and floats agree within 1e-9, relative.
    """
    if gold.count != other.count or gold.count == 0:
        return gold.count == other.count
    if len(gold.columns) != len(other.columns):
        return False
    return same_in_order(gold, other) or (not gold.is_sorted and same_in_any_order(gold, other))


cdef list columns_fetched_together(list needed, Table table):
    """The needed results that are `table`'s columns, or none unless every column is one of them."""
    cdef list places = []
    for column in table.columns:
        alone = table_of(("",), (column,), False, False)
        same = [place for place, gold in enumerate(needed) if same_result(gold, alone)]
        if not same:
            return []
        places += same
    return places


def match_results(needed, found, bint together=False):
    """For each needed result, the index of the first found one that holds it, or None.

    With `together`, needed columns may also be found side by side in one table.
    """
    cdef list golds = list(needed), tables = list(found), places = [None] * len(golds)
    cdef Table table
    for index, table in enumerate(tables):
        held = [place for place, gold in enumerate(golds) if places[place] is None and same_result(gold, table)]
        if together and table is not None and 1 < len(table.columns) <= len(golds):
            held += columns_fetched_together(golds, table)
        for place in held:
            if places[place] is None:
                places[place] = index
    return places
