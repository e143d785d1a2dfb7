"""Finds gold's results among a prediction's, by whole value and in time linear in their size."""

from libc.math cimport fabs, isfinite
from libc.stdint cimport uint32_t, uint64_t

from vakra_engine._core.buffer cimport Buffer, allocate, zeroed
from vakra_engine._core.cell cimport FLOAT_CELL, INT_CELL, MISSING_CELLS, NUMBER_CELLS, Cell, compare_cells
from vakra_engine._core.fingerprint cimport (
    MIN_CELLS_WITHOUT_GIL, fingerprint, fold_cells, hash_cells, readers_of, scramble, sum_rows,
)
from vakra_engine._core.sorting cimport Rows, float_key, radix_sort, rows_from
from vakra_engine._core.table cimport Reader, Table, read_cell, table_of

cdef double TOLERANCE = 1e-9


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


cdef Py_ssize_t gather_numbers(const Reader* column, Py_ssize_t offset, Rows numbers) noexcept nogil:
    """Give each number its sort key, and its place among the cells of both columns."""
    cdef Py_ssize_t row, count = 0
    cdef Cell cell
    for row in range(column.count):
        cell = read_cell(column, row)
        if cell.kind & NUMBER_CELLS:
            numbers.keys[count], numbers.ids[count] = float_key(real_of(&cell)), <uint32_t>(offset + row)
            count += 1
    return count


cdef void merge_close_numbers(const Reader* left, const Reader* right, uint64_t* hashes, Rows numbers) noexcept nogil:
    """Give one hash to numbers that are close. Rounding instead would part those beside a boundary.

    A group is measured from its least member, so numbers that are not close never share a hash.
    """
    cdef Py_ssize_t index, place, count = gather_numbers(left, 0, numbers)
    cdef double least = 0
    cdef Cell cell
    count += gather_numbers(right, left.count, rows_from(numbers, count))
    radix_sort(numbers, rows_from(numbers, count), count, numbers.ids)
    for index in range(count):
        place = numbers.ids[index]
        cell = read_cell(left, place) if place < left.count else read_cell(right, place - left.count)
        if index == 0 or not close(least, real_of(&cell)):
            least = real_of(&cell)
        hashes[place] = scramble(float_key(least))


cdef bint same_multiset(
    const Reader* left, const Reader* right, Py_ssize_t width, uint64_t* rows, Rows numbers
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
    cdef Buffer left = readers_of(gold), right = readers_of(other), rows = zeroed(4 * gold.count * 8)
    cdef Buffer keys = allocate(4 * gold.count * 8), ids = allocate(4 * gold.count * 4)
    cdef Rows numbers = Rows(<uint64_t*>keys.data, <uint32_t*>ids.data)
    cdef Py_ssize_t width = len(gold.columns)
    if width * gold.count < MIN_CELLS_WITHOUT_GIL:
        return same_multiset(<Reader*>left.data, <Reader*>right.data, width, <uint64_t*>rows.data, numbers)
    with nogil:
        return same_multiset(<Reader*>left.data, <Reader*>right.data, width, <uint64_t*>rows.data, numbers)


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
