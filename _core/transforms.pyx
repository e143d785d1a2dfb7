"""Transforms a column cell by cell. Text is transformed once for each dictionary entry."""

from libc.math cimport fabs
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t

from vakra_engine._core.buffer cimport Buffer, allocate
from vakra_engine._core.builder cimport Transform, rebuilt
from vakra_engine._core.cell cimport (
    BLOB_CELL, INT_CELL, NAN_CELL, NULL_CELL, STRING_CELLS, TEXT_CELL,
    Cell, cell_value, int_cell, kind_name, next_code_point, null_cell, string_cell,
)
from vakra_engine._core.table cimport Column, Reader, column_of
from vakra_engine._core.vector cimport CODES, FLOATS, INTS, Vector, entry, number_vector

import sys
from datetime import datetime

from vakra_engine._core.table import ToolFailure

cdef int[12] MONTH_DAYS = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]


cdef struct Options:
    Py_ssize_t start
    Py_ssize_t end
    int part  # of a date: 0 year, 1 month, 2 day, -1 none


def substring(Column column not None, start, end):
    """A Python slice of each text, by code point."""
    if column.count == 0:
        return column
    _require(column, STRING_CELLS, "'{}' object is not subscriptable")
    if not all([index is None or isinstance(index, int) for index in (start, end)]):
        raise ToolFailure("slice indices must be integers or None")
    first = 0 if start is None else max(min(start, sys.maxsize), -sys.maxsize)
    last = sys.maxsize if end is None else max(min(end, sys.maxsize), -sys.maxsize)
    return _apply(column, _slice, Options(first, last, 0))


def absolute(Column column not None):
    _require(column, ~(STRING_CELLS | NULL_CELL), "bad operand type for abs(): '{}'")
    if column.vector.layout == CODES:
        return _apply(column, _absolute, Options(0, 0, 0))
    column = column.compact()
    cdef Vector vector = column.vector
    if vector.layout == INTS and vector.bounds().low >= 0:
        return column
    if vector.layout == INTS and vector.bounds().low == INT64_MIN:
        return _apply(column, _absolute, Options(0, 0, 0))  # which fails only if one of the rows holds it
    cdef Buffer result = allocate(vector.count * 8)
    cdef const int64_t* words = <const int64_t*>vector.values.data
    cdef int64_t* out = <int64_t*>result.data
    cdef Py_ssize_t at, count = vector.count
    cdef bint whole = vector.layout == INTS
    with nogil:
        for at in range(count):
            out[at] = max(words[at], -words[at]) if whole else words[at] & INT64_MAX
    return column_of(number_vector(vector.layout, result), column.rows)


def date_part(Column column not None, pattern):
    """ISO dates become their %Y, %m or %d, or null for any other pattern. Other cells stay."""
    if not column.vector.kinds & TEXT_CELL or not _may_hold_dates(column):
        return column
    part = 0 if pattern == "%Y" else 1 if pattern == "%m" else 2 if pattern == "%d" else -1
    return _apply(column, _date_part, Options(0, 0, part))


def nan_as_null(Column column not None):
    if column.vector.layout == FLOATS:
        return column_of(column.vector.as_nullable(), column.rows)
    return _apply(column, _nan_as_null, Options(0, 0, 0)) if column.vector.kinds & NAN_CELL else column


cdef int _require(Column column, int allowed, str message) except -1:
    cdef int foreign = column.kinds_among(~allowed)
    if foreign:
        raise ToolFailure(message.format(kind_name(foreign)))
    return 0


cdef Column _apply(Column column, Transform transform, Options options):
    return rebuilt((column,), transform, &options)


cdef int _nan_as_null(Cell* cell, const void* options) except -1 nogil:
    if cell.kind == NAN_CELL:
        cell[0] = null_cell()
    return 0


cdef int _absolute(Cell* cell, const void* options) except -1 nogil:
    if cell.kind != INT_CELL:
        cell.real = fabs(cell.real)
    elif cell.integer == INT64_MIN:
        with gil:
            raise ToolFailure(f"the absolute value of {cell.integer} does not fit in 64 bits")
    else:
        cell.integer = max(cell.integer, -cell.integer)
    return 0


cdef int _slice(Cell* cell, const void* options) except -1 nogil:
    cdef Py_ssize_t start = _byte_offset(cell, (<const Options*>options).start)
    cdef Py_ssize_t end = _byte_offset(cell, (<const Options*>options).end)
    cell[0] = string_cell(cell.kind, cell.data + start, max(end - start, 0))
    return 0


cdef Py_ssize_t _byte_offset(const Cell* cell, Py_ssize_t index) noexcept nogil:
    if cell.kind == BLOB_CELL or index >= cell.size:
        return min(index, cell.size) if index >= 0 else max(cell.size + index, 0)
    cdef Py_ssize_t at = 0 if index >= 0 else cell.size
    while index > 0 and at < cell.size:
        next_code_point(cell, &at)
        index -= 1
    while index < 0 and at > 0:
        at -= 1
        index += cell.data[at] & 0xC0 != 0x80
    return at


cdef inline bint _may_be_date(Cell cell) noexcept nogil:
    """Every ISO form opens with a four-digit year, and goes on with a month or a week."""
    if cell.kind != TEXT_CELL or cell.size < 7 or _digits(&cell, 0, 4) < 0:
        return False
    return cell.data[4] == c'-' or cell.data[4] == c'W' or _digits(&cell, 4, 3) >= 0


cdef bint _may_hold_dates(Column column) except -1:
    cdef Reader reader = column.reader()
    cdef Py_ssize_t code = 0
    with nogil:
        while code < reader.dictionary.count and not _may_be_date(entry(&reader.dictionary, code)):
            code += 1
    return code < reader.dictionary.count


cdef int _date_part(Cell* cell, const void* options) except -1 nogil:
    cdef int date[3]
    cdef int part = (<const Options*>options).part
    if not _may_be_date(cell[0]):
        return 0
    if _read_plain_date(cell, date) or _read_any_date(cell, date):
        cell[0] = int_cell(date[part]) if part >= 0 else null_cell()
    return 0


cdef bint _read_any_date(const Cell* cell, int* date) except -1 with gil:
    # Apart from its caller, which would take the GIL for every cell if it held a Python object.
    try:
        parsed = datetime.fromisoformat(cell_value(cell[0]))
    except ValueError:
        return False
    date[0], date[1], date[2] = parsed.year, parsed.month, parsed.day
    return True


cdef bint _read_plain_date(const Cell* cell, int* date) noexcept nogil:
    """Reads `2020-01-02` and `2020-01-02 03:04:05.6`, and leaves the rest, leap days too, to Python."""
    cdef const char* text = cell.data
    if cell.size < 10 or text[4] != c'-' or text[7] != c'-':
        return False
    date[0], date[1], date[2] = _digits(cell, 0, 4), _digits(cell, 5, 2), _digits(cell, 8, 2)
    if not (date[0] >= 1 and 1 <= date[1] <= 12 and 1 <= date[2] <= MONTH_DAYS[date[1] - 1]):
        return False
    if cell.size == 10:
        return True
    if cell.size < 19 or (text[10] != c' ' and text[10] != c'T') or text[13] != c':' or text[16] != c':':
        return False
    if not (0 <= _digits(cell, 11, 2) < 24 and 0 <= _digits(cell, 14, 2) < 60 and 0 <= _digits(cell, 17, 2) < 60):
        return False
    return cell.size == 19 or (21 <= cell.size <= 26 and text[19] == c'.' and _digits(cell, 20, cell.size - 20) >= 0)


cdef int _digits(const Cell* cell, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef int value = 0
    cdef Py_ssize_t at
    for at in range(start, start + count):
        if not c'0' <= cell.data[at] <= c'9':
            return -1
        value = value * 10 + cell.data[at] - c'0'
    return value
