# One value of any type, as kernels see it. All inline: there is no module to import.

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp


# Bits, so that a set of kinds is one integer.
cdef enum:
    NULL_CELL = 1
    NAN_CELL = 2
    INT_CELL = 4
    FLOAT_CELL = 8
    TEXT_CELL = 16
    BLOB_CELL = 32
    MISSING_CELLS = 3
    NUMBER_CELLS = 12
    STRING_CELLS = 48


cdef struct Cell:
    int kind
    int64_t integer  # INT_CELL
    double real  # FLOAT_CELL and NAN_CELL
    const char* data  # TEXT_CELL (UTF-8) and BLOB_CELL
    Py_ssize_t size


cdef inline Cell null_cell() noexcept nogil:
    return Cell(NULL_CELL, 0, NAN, NULL, 0)


cdef inline Cell int_cell(int64_t value) noexcept nogil:
    return Cell(INT_CELL, value, 0.0, NULL, 0)


cdef inline Cell float_cell(double value) noexcept nogil:
    return Cell(FLOAT_CELL if value == value else NAN_CELL, 0, value, NULL, 0)


cdef inline Cell string_cell(int kind, const char* data, Py_ssize_t size) noexcept nogil:
    return Cell(kind, 0, 0.0, data, size)


cdef inline int family_of(int kind) noexcept nogil:
    """Cells can be compared only within a family. Dictionaries list families in this order."""
    return NUMBER_CELLS if kind & NUMBER_CELLS else kind


cdef inline bint comparable(int kinds) noexcept nogil:
    """Whether the numbers and strings among `kinds` are all of one family."""
    kinds &= NUMBER_CELLS | STRING_CELLS
    return not kinds & STRING_CELLS or kinds == TEXT_CELL or kinds == BLOB_CELL


cdef inline int compare_int_float(int64_t integer, double real) noexcept nogil:
    """Exact, as in Python: converting the integer would round it."""
    if real >= 9223372036854775808.0:
        return -1
    if real < -9223372036854775808.0:
        return 1
    cdef int64_t whole = <int64_t>real
    if integer != whole:
        return -1 if integer < whole else 1
    return (<double>whole > real) - (<double>whole < real)


cdef inline int compare_cells(const Cell* a, const Cell* b) noexcept nogil:
    """A total order: null, NaN, numbers by value, text by code point, blobs."""
    cdef int order = family_of(a.kind) - family_of(b.kind)
    if order or a.kind & MISSING_CELLS:
        return order
    if a.kind & STRING_CELLS:
        if a.size and b.size:
            order = memcmp(a.data, b.data, min(a.size, b.size))
        return order if order else (a.size > b.size) - (a.size < b.size)
    if a.kind == INT_CELL:
        if b.kind == INT_CELL:
            return (a.integer > b.integer) - (a.integer < b.integer)
        return compare_int_float(a.integer, b.real)
    if b.kind == INT_CELL:
        return -compare_int_float(b.integer, a.real)
    return (a.real > b.real) - (a.real < b.real)


cdef inline uint64_t mix(uint64_t word) noexcept nogil:
    """Spread a word's bits, for hash tables."""
    word = (word ^ (word >> 32)) * 0x9E3779B97F4A7C15ULL
    return word ^ (word >> 29)


cdef inline object cell_value(Cell cell):
    if cell.kind == INT_CELL:
        return cell.integer
    if cell.kind == TEXT_CELL:
        return PyUnicode_DecodeUTF8(cell.data, cell.size, "replace")
    if cell.kind == BLOB_CELL:
        return PyBytes_FromStringAndSize(cell.data, cell.size)
    if cell.kind == NULL_CELL:
        return None
    return cell.real


cdef inline str kind_name(int kinds):
    """The Python type of one of these kinds, for previews and messages."""
    if kinds & STRING_CELLS:
        return "str" if kinds & TEXT_CELL else "bytes"
    if kinds & NULL_CELL:
        return "NoneType"
    return "int" if kinds & INT_CELL else "float"


cdef inline int32_t next_code_point(const Cell* text, Py_ssize_t* at) noexcept nogil:
    """Decode UTF-8 at `at[0]`, which must be inside the text, and move past it."""
    cdef int32_t letter = <unsigned char>text.data[at[0]]
    at[0] += 1
    if letter < 0xC0:
        return letter
    cdef int more = 1 + (letter >= 0xE0) + (letter >= 0xF0)
    letter &= 0x3F >> more
    while more and at[0] < text.size:
        letter = letter << 6 | (text.data[at[0]] & 0x3F)
        at[0] += 1
        more -= 1
    return letter
