"""Selects rows by a comparison, which becomes a range of numbers or of dictionary codes, tested without branches."""

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from vakra_engine._core.buffer cimport Buffer, allocate, zeroed
from vakra_engine._core.cell cimport (
    NUMBER_CELLS, STRING_CELLS, TEXT_CELL, cell_value, family_of, kind_name,
)
from vakra_engine._core.selection cimport Selection, first_rows, selection_of
from vakra_engine._core.table cimport Column, Reader, read_code, stored_index
from vakra_engine._core.vector cimport CODES, INTS, Dictionary, entry

from vakra_engine._core.table import ToolFailure

ctypedef fused word:
    uint32_t
    uint64_t

# A comparison is the set of outcomes that it keeps.
cdef enum:
    LESS = 1
    EQUAL = 2
    GREATER = 4
    UNEQUAL = 5
    AT_MOST = 3
    AT_LEAST = 6

cdef dict OUTCOMES = {
    "equal_to": EQUAL,
    "not_equal_to": UNEQUAL,
    "greater_than": GREATER,
    "less_than": LESS,
    "greater_than_equal_to": AT_LEAST,
    "less_than_equal_to": AT_MOST,
}


def select_compared(Column column not None, condition, value):
    """The rows whose cell compares true with `value`: text, a number, or None for missing cells."""
    cdef int test = OUTCOMES[condition]
    if value is not None and type(value) not in (int, float, str):
        raise TypeError(f"cannot compare cells with a {type(value).__name__}")
    if value != value or (value is None and test not in (EQUAL, UNEQUAL)):
        return _all_or_none(column, test == UNEQUAL)
    if column.vector.layout == CODES:
        return _compare_codes(column, test, value)
    if type(value) is str:
        _check_order(column, test, value)
        return _all_or_none(column, test == UNEQUAL)
    if column.vector.layout == INTS:
        return _compare_ints(column, test, value)
    return _compare_floats(column, test, value)


cdef Selection _all_or_none(Column column, bint keep):
    return first_rows(column.count if keep else 0)


cdef int _check_order(Column column, int test, value) except -1:
    """Refuse to order text against numbers, which can only be unequal."""
    cdef int foreign = (NUMBER_CELLS | STRING_CELLS) & ~(TEXT_CELL if type(value) is str else NUMBER_CELLS)
    foreign = 0 if test in (EQUAL, UNEQUAL) else column.kinds_among(foreign)
    if foreign:
        symbol = ("<" if test & LESS else ">") + ("=" if test & EQUAL else "")
        kinds = f"'{kind_name(foreign)}' and '{type(value).__name__}'"
        raise ToolFailure(f"'{symbol}' not supported between instances of {kinds}")
    return 0


cdef Selection _compare_ints(Column column, int test, value):
    if value is None:
        return _all_or_none(column, test == UNEQUAL)
    value = max(min(value, 2**64), -(2**64))
    floor, ceiling = int(value // 1), -int(-value // 1)
    low = floor + 1 if test == GREATER else INT64_MIN if test in (LESS, AT_MOST) else max(ceiling, INT64_MIN)
    high = ceiling - 1 if test == LESS else INT64_MAX if test in (GREATER, AT_LEAST) else min(floor, INT64_MAX)
    if low > high:
        return _all_or_none(column, test == UNEQUAL)
    low, high = max(low, INT64_MIN), min(high, INT64_MAX)
    return _select_range(column, <uint64_t><int64_t>low, high - low, test == UNEQUAL)


cdef Selection _compare_floats(Column column, int test, value):
    cdef double low = -INFINITY, high = INFINITY, bound
    cdef bint outside = test == (EQUAL if value is None else UNEQUAL)
    if value is not None:
        bound = value
        if (test == GREATER and bound == INFINITY) or (test == LESS and bound == -INFINITY):
            return first_rows(0)
        if test not in (LESS, AT_MOST):
            low = nextafter(bound, INFINITY) if test == GREATER else bound
        if test not in (GREATER, AT_LEAST):
            high = nextafter(bound, -INFINITY) if test == LESS else bound

    cdef Reader reader = column.reader()
    cdef Buffer positions = allocate(reader.count * 4)
    cdef uint32_t* out = <uint32_t*>positions.data
    cdef Py_ssize_t row, kept = 0
    cdef double real
    with nogil:
        for row in range(reader.count):
            real = (<const double*>reader.values)[stored_index(&reader, row)]
            out[kept] = <uint32_t>row
            kept += (<int>(real >= low) & <int>(real <= high)) ^ outside
    return selection_of(positions, kept, reader.count)


cdef Selection _compare_codes(Column column, int test, value):
    column.vector.load()
    cdef const Dictionary* dictionary = &column.vector.dictionary
    cdef int family = TEXT_CELL if type(value) is str else NUMBER_CELLS
    cdef Py_ssize_t start = 0, end = _family_start(dictionary, NUMBER_CELLS), equal, greater
    if value is not None:
        _check_order(column, test, value)
        start, end = _family_start(dictionary, family), _family_start(dictionary, family + 1)
        equal = _bisect(dictionary, start, end, value, False)
        greater = _bisect(dictionary, equal, min(equal + 3, end), value, True)  # at most 0, 0.0 and -0.0 are equal
        start = greater if test == GREATER else start if test in (LESS, AT_MOST) else equal
        end = equal if test == LESS else end if test in (GREATER, AT_LEAST) else greater
    if start >= end:
        return _all_or_none(column, test == UNEQUAL)
    return _select_range(column, start, end - 1 - start, test == UNEQUAL)


cdef Py_ssize_t _family_start(const Dictionary* dictionary, int family) noexcept:
    cdef Py_ssize_t low = 0, high = dictionary.count, middle
    while low < high:
        middle = (low + high) // 2
        if family_of(dictionary.kinds[middle]) < family:
            low = middle + 1
        else:
            high = middle
    return low


cdef Py_ssize_t _bisect(const Dictionary* dictionary, Py_ssize_t low, Py_ssize_t high, value, bint after) except -1:
    cdef Py_ssize_t middle
    while low < high:
        middle = (low + high) // 2
        known = cell_value(entry(dictionary, middle))
        if known <= value if after else known < value:
            low = middle + 1
        else:
            high = middle
    return low


cdef Selection _select_range(Column column, uint64_t low, uint64_t span, bint outside):
    cdef Reader reader = column.reader()
    cdef Buffer positions = allocate(reader.count * 4)
    cdef uint32_t* out = <uint32_t*>positions.data
    cdef Py_ssize_t kept
    with nogil:
        if reader.layout == CODES:
            kept = _scan[uint32_t](<uint32_t*>reader.values, reader, <uint32_t>low, <uint32_t>span, outside, out)
        else:
            kept = _scan[uint64_t](<uint64_t*>reader.values, reader, low, span, outside, out)
    return selection_of(positions, kept, reader.count)


cdef inline Py_ssize_t _scan(
    word* values, Reader reader, word low, word span, bint outside, uint32_t* out
) noexcept nogil:
    # Unsigned subtraction wraps, so one comparison tests both ends. The outside of a range is a range too.
    cdef Py_ssize_t row, kept = 0
    if outside:
        if <word>(span + 1) == 0:
            return 0
        low, span = low + span + 1, ~span - 1
    for row in range(reader.count):
        out[kept] = <uint32_t>row
        kept += <word>(values[stored_index(&reader, row)] - low) <= span
    return kept


cdef Buffer entries_in_use(Column column):
    """A flag for each dictionary entry, set if one of the column's rows holds it."""
    cdef Reader reader = column.reader()
    cdef Buffer used = zeroed(reader.dictionary.count)
    cdef char* flags = used.data
    cdef Py_ssize_t row
    with nogil:
        if reader.ids == NULL:  # a dictionary is made from its vector's values
            memset(flags, 1, reader.dictionary.count)
        for row in range(reader.count if reader.ids != NULL else 0):
            flags[read_code(&reader, row)] = 1
    return used


cdef Selection select_entries(Column column, Buffer wanted):
    """The rows that hold a flagged dictionary entry."""
    cdef Reader reader = column.reader()
    cdef Buffer positions = allocate(reader.count * 4)
    cdef uint32_t* out = <uint32_t*>positions.data
    cdef const char* flags = wanted.data
    cdef Py_ssize_t row, kept = 0
    with nogil:
        for row in range(reader.count):
            out[kept] = <uint32_t>row
            kept += flags[read_code(&reader, row)]
    return selection_of(positions, kept, reader.count)
