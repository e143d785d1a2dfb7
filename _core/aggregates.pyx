"""Reduces a column to one number. Floats are added in numpy's order, so that results agree to the last digit."""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int64_t, uint32_t, uint64_t

from vakra_engine._core.buffer cimport Buffer
from vakra_engine._core.cell cimport (
    NAN_CELL, NULL_CELL, STRING_CELLS, Cell, comparable, compare_cells, kind_name,
)
from vakra_engine._core.hints cimport prefetch
from vakra_engine._core.table cimport Column, Reader, read_code
from vakra_engine._core.vector cimport CODES, INTS, entry

from vakra_engine._core.table import ToolFailure

cdef enum:
    LANES = 8
    LEAF = 128  # numpy adds this many values without splitting them
    CAST_BUFFER = 8192  # and converts integers to floats this many at a time
    READ_AHEAD_BYTES = 4096

ctypedef fused number:
    int64_t
    double


def aggregate(Column column not None, str operation):
    """Compute one of min, max, sum, mean, std, count, argmin and argmax."""
    if operation == "count":
        return column.count
    if column.count == 0 and operation in ("min", "max", "argmin", "argmax"):
        raise ToolFailure(f"{operation} needs at least one value")
    if operation in ("argmin", "argmax"):
        return _position_of_extreme(column, operation == "argmax")
    if operation not in ("min", "max", "sum", "mean", "std"):
        raise ValueError(f"unknown operation {operation!r}")

    cdef int foreign = column.kinds_among(NULL_CELL | STRING_CELLS)
    if foreign:
        raise ToolFailure(f"{operation} needs numbers, but the column holds a '{kind_name(foreign)}'")
    column = column.inferred()
    cdef Buffer dense = column.dense()
    if column.vector.layout == INTS:
        return _of_numbers[int64_t](<int64_t*>dense.data, column.count, operation)
    return _of_numbers[double](<double*>dense.data, column.count, operation)


cdef double _of_numbers(number* values, Py_ssize_t count, str operation) except? -1:
    cdef bint largest = operation == "max", extreme = largest or operation == "min"
    cdef bint total = operation == "sum", spread = operation == "std"
    cdef Py_ssize_t present = count, unused = 0
    cdef double mean
    with nogil:
        if extreme:
            return <double>_extreme(values, count, largest)
        if number is double:
            mean = _pairwise(values, count, False, 0.0, &present)
        else:
            mean = _integer_total(values, count, total)
        if total:
            return mean
        if present == 0:
            return NAN
        mean /= present
        return sqrt(_pairwise(values, count, True, mean, &unused) / present) if spread else mean


cdef double _integer_total(int64_t* values, Py_ssize_t count, bint wraps) noexcept nogil:
    """Add integers as numpy does: with wrap-around for a sum, but as floats for a mean."""
    cdef uint64_t total = 0, bits = 0, bias = 1ULL << 52
    cdef Py_ssize_t start = 0, at, unused = 0
    while bias > (1ULL << 52) // <uint64_t>max(count, 1):
        bias >>= 1
    while start < count:
        _read_ahead(values + start, LEAF)
        for at in range(start, min(start + LEAF, count)):
            total += <uint64_t>values[at]
            bits |= <uint64_t>values[at] + bias
        start += LEAF
    # Values this small add up exactly as floats, so their order does not matter.
    if wraps or bits < 2 * bias:
        return <double><int64_t>total
    cdef double rounded = 0.0
    start = 0
    while start < count:
        rounded += _pairwise(values + start, min(CAST_BUFFER, count - start), False, 0.0, &unused)
        start += CAST_BUFFER
    return rounded


cdef inline void _read_ahead(const void* values, Py_ssize_t count) noexcept nogil:
    """Prefetch the next page: these loops wait on memory, and the processor stops at the end of each."""
    cdef Py_ssize_t line
    for line in range(count // LANES):
        prefetch(values, READ_AHEAD_BYTES + line * 64)


cdef double _pairwise(number* values, Py_ssize_t count, bint squares, double mean, Py_ssize_t* present) noexcept nogil:
    """The sum of the values, or of their squared distances from `mean`. Each NaN lowers `present`."""
    cdef Py_ssize_t half = count // 2 // LANES * LANES, at
    if count > LEAF:
        return (
            _pairwise(values, half, squares, mean, present)
            + _pairwise(values + half, count - half, squares, mean, present)
        )
    cdef double total = _add_leaf(values, count, True, mean) if squares else _add_leaf(values, count, False, 0.0)
    if total == total:
        return total
    cdef double terms[LEAF]
    cdef double value
    cdef Py_ssize_t missing = 0
    for at in range(count):
        value = <double>values[at]
        missing += value != value
        terms[at] = _term(value, squares, mean) if value == value else 0.0
    present[0] -= missing
    return _add_leaf[double](terms, count, False, 0.0)


cdef inline double _term(double value, bint squares, double mean) noexcept nogil:
    return (value - mean) * (value - mean) if squares else value


cdef inline double _add_leaf(number* values, Py_ssize_t count, bint squares, double mean) noexcept nogil:
    cdef double sums[LANES]
    cdef Py_ssize_t at = 0, lane
    for lane in range(LANES):
        sums[lane] = 0.0
    _read_ahead(values, count)
    while at + LANES <= count:
        for lane in range(LANES):
            sums[lane] += _term(<double>values[at + lane], squares, mean)
        at += LANES
    cdef double total = ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))
    for at in range(at, count):
        total += _term(<double>values[at], squares, mean)
    return total


cdef number _extreme(number* values, Py_ssize_t count, bint largest) noexcept nogil:
    """The smallest or largest value. NaN is skipped, unless there is nothing else."""
    cdef Py_ssize_t at = 0
    if number is double:
        while at < count - 1 and values[at] != values[at]:
            at += 1
    return _best(values + at, count - at, True) if largest else _best(values + at, count - at, False)


cdef inline number _best(number* values, Py_ssize_t count, bint largest) noexcept nogil:
    # Independent lanes keep one comparison from waiting for the last.
    cdef number best[LANES]
    cdef Py_ssize_t at = 0, lane
    for lane in range(LANES):
        best[lane] = values[0]
    while at + LANES <= count:
        _read_ahead(values + at, LANES)
        for lane in range(LANES):
            best[lane] = _better(values[at + lane], best[lane], largest)
        at += LANES
    for at in range(at, count):
        best[0] = _better(values[at], best[0], largest)
    for lane in range(LANES):
        best[0] = _better(best[lane], best[0], largest)
    return best[0]


cdef inline number _better(number rival, number leader, bint largest) noexcept nogil:
    return rival if (rival > leader if largest else rival < leader) else leader


cdef Py_ssize_t _position_of_extreme(Column column, bint largest) except -1:
    """The extreme's row, as Python's `min` and `max` find it: a leading NaN wins, and later ones lose."""
    if column.count == 1:
        return 0
    cdef int kinds = column.vector.kinds
    if not _can_be_ranked(kinds):
        kinds = column.kinds(NULL_CELL)
    if not _can_be_ranked(kinds):
        raise ToolFailure(f"'{'>' if largest else '<'}' not supported between nulls, or text and other values")
    if column.cell(0).kind == NAN_CELL:
        return 0
    if column.vector.layout == CODES:
        return _position_among_entries(column, largest)
    cdef Buffer dense = column.dense()
    cdef bint whole = column.vector.layout == INTS
    with nogil:
        if whole:
            return _position_among[int64_t](<int64_t*>dense.data, column.count, largest)
        return _position_among[double](<double*>dense.data, column.count, largest)


cdef inline bint _can_be_ranked(int kinds) noexcept:
    return comparable(kinds) and not kinds & NULL_CELL and not (kinds & NAN_CELL and kinds & STRING_CELLS)


cdef Py_ssize_t _position_among(number* values, Py_ssize_t count, bint largest) noexcept nogil:
    """Finds the best block by its extreme, so that only one block is read twice."""
    cdef number best = values[0], found
    cdef Py_ssize_t start = 0, at = 0
    while start < count:
        found = _extreme(values + start, min(CAST_BUFFER, count - start), largest)
        if found > best if largest else found < best:
            best, at = found, start
        start += CAST_BUFFER
    while values[at] != best:
        at += 1
    return at


cdef Py_ssize_t _position_among_entries(Column column, bint largest) except -1:
    cdef Reader reader = column.reader()
    cdef Py_ssize_t row, position = 0
    cdef uint32_t code, best = read_code(&reader, 0)
    cdef Cell cell, leader = entry(&reader.dictionary, best)
    with nogil:
        for row in range(1, reader.count):
            code = read_code(&reader, row)
            if code > best if largest else code < best:
                # A better code may still be NaN, or an equal number of the other type.
                cell = entry(&reader.dictionary, code)
                if cell.kind != NAN_CELL and compare_cells(&cell, &leader) != 0:
                    best, leader, position = code, cell, row
    return position
