"""Response text, spelled as Python's `json.dumps` spells it. A blob is written as a note of its size."""

from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeASCII
from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy, strlen

from vakra_engine._core.buffer cimport Buffer, allocate, append
from vakra_engine._core.cell cimport (
    BLOB_CELL, INT_CELL, NAN_CELL, NULL_CELL, TEXT_CELL,
    Cell, kind_name, next_code_point, string_cell,
)
from vakra_engine._core.table cimport Column, Reader, Table, dtype_of, read_cell

cdef extern from "Python.h":
    int Py_DTSF_ADD_DOT_0


class BlobInResponse(Exception):
    """JSON has no spelling for a blob."""


cpdef str preview(Table table, str handle):
    """A table's handle, its length, and the name, type and first three values of each column.

    The table keeps all but the handle: tasks share a starting table, and its cells may be in the database.
    """
    if table is None:
        raise TypeError("expected a table")
    cdef Buffer out = _text_buffer()
    if table.description is None:
        _describe(out, table)
        table.description, out.size = PyUnicode_DecodeASCII(out.data, out.size, NULL), 0
    _put(out, '{"handle": ')
    _put_str(out, handle)
    return PyUnicode_DecodeASCII(out.data, out.size, NULL) + table.description


cdef int _describe(Buffer out, Table table) except -1:
    cdef Column column
    cdef Py_ssize_t index, row
    _put(out, ', "num_records": ')
    _put_decimal(out, False, table.count, 0)
    _put(out, ', "key_details": [')
    for index, column in enumerate(table.columns):
        if index:
            _put(out, ", ")
        _put(out, '{"name": ')
        _put_str(out, table.names[index])
        dtype = dtype_of(column) if table.is_typed else kind_name(column.cell(0).kind) if table.count else "unknown"
        _put(out, ', "dtype": "')
        _put(out, PyUnicode_AsUTF8AndSize(dtype, NULL))
        _put(out, '", "first_3_values": [')
        for row in range(min(table.count, PREVIEW_ROWS)):
            if row:
                _put(out, ", ")
            _put_cell(out, column.cell(row))
        _put(out, "]}")
    return _put(out, "]}")


def array_text(Column column not None, Py_ssize_t limit=PY_SSIZE_T_MAX):
    """A column as a JSON array, or the first `limit` characters of that."""
    cdef Buffer out = _text_buffer()
    cdef Reader reader = column.reader()
    cdef Py_ssize_t row
    with nogil:
        _put(out, "[")
        for row in range(reader.count):
            if out.size >= limit:
                break
            if row:
                _put(out, ", ")
            _put_cell(out, read_cell(&reader, row))
        _put(out, "]")
    return PyUnicode_DecodeASCII(out.data, max(0, min(out.size, limit)), NULL)


def array_length(Column column not None):
    """The length of the whole `array_text`, with no more than one cell's text in memory."""
    cdef Buffer out = _text_buffer()
    cdef Reader reader = column.reader()
    cdef Py_ssize_t row, length = 2 * max(1, reader.count)
    with nogil:
        for row in range(reader.count):
            _put_cell(out, read_cell(&reader, row))
            length += out.size
            out.size = 0
    return length


def rows_within(Column column not None, Py_ssize_t size):
    """How many of the first rows hold no more than `size` bytes of text and blobs together."""
    cdef Reader reader = column.reader()
    cdef Py_ssize_t row
    for row in range(reader.count):
        size -= read_cell(&reader, row).size
        if size < 0:
            return row
    return reader.count


cpdef refuse_blobs(Column column, Py_ssize_t rows):
    """Raise `BlobInResponse`, as upstream fails, if the first `rows` of a column hold a blob."""
    cdef Py_ssize_t row
    if column is not None and column.vector.kinds & BLOB_CELL:
        for row in range(min(rows, column.count)):
            if column.cell(row).kind == BLOB_CELL:
                raise BlobInResponse("Object of type bytes is not JSON serializable")


cdef Buffer _text_buffer():
    cdef Buffer out = allocate(4096)  # room for most previews
    out.size = 0
    return out


cdef inline int _put(Buffer out, const char* text) except -1 nogil:
    return append(out, text, strlen(text))


cdef int _put_str(Buffer out, str text) except -1:
    cdef Py_ssize_t size
    cdef const char* data = PyUnicode_AsUTF8AndSize(text, &size)
    return _put_text(out, string_cell(TEXT_CELL, data, size))


cdef int _put_cell(Buffer out, Cell cell) except -1 nogil:
    if cell.kind == INT_CELL:
        return _put_decimal(out, cell.integer < 0, 0 - <uint64_t>cell.integer if cell.integer < 0 else cell.integer, 0)
    if cell.kind == TEXT_CELL:
        return _put_text(out, cell)
    if cell.kind == NULL_CELL:
        return _put(out, "null")
    if cell.kind == NAN_CELL:
        return _put(out, "NaN")
    if cell.kind != BLOB_CELL:
        return _put_float(out, cell.real)
    _put(out, '"<blob of ')
    _put_decimal(out, False, cell.size, 0)
    return _put(out, ' bytes>"')


cdef int _put_decimal(Buffer out, bint negative, uint64_t digits, int decimals) except -1 nogil:
    """`digits`, with a point before the last `decimals` of them."""
    cdef char text[32]
    cdef int at = 32, written = 0
    while digits or written <= decimals:
        if decimals and written == decimals:
            at -= 1
            text[at] = c'.'
        at -= 1
        text[at] = c'0' + <char>(digits % 10)
        digits //= 10
        written += 1
    if negative:
        at -= 1
        text[at] = c'-'
    return append(out, text + at, 32 - at)


cdef int _put_float(Buffer out, double real) except -1 nogil:
    cdef double size = fabs(real), scale = 1.0, scaled
    cdef int decimals
    cdef char* text
    if size == INFINITY:
        return _put(out, "Infinity" if real > 0 else "-Infinity")
    # Fifteen digits that read back as this float are its only spelling so short.
    if size == 0 or size >= 1e-4:
        for decimals in range(1, 10):
            scale *= 10.0
            if size * scale >= 1e15:
                break
            scaled = <double><uint64_t>(size * scale + 0.5)
            if scaled / scale == size:
                return _put_decimal(out, copysign(1.0, real) < 0, <uint64_t>scaled, decimals)
    with gil:
        text = PyOS_double_to_string(real, c'r', 0, Py_DTSF_ADD_DOT_0, NULL)
        try:
            return _put(out, text)
        finally:
            PyMem_Free(text)


cdef int _put_text(Buffer out, Cell text) except -1 nogil:
    cdef Py_ssize_t at = 0, start
    _put(out, '"')
    while at < text.size:
        start = at
        while at + 8 <= text.size and _are_plain(text.data + at):
            at += 8
        while at < text.size and _is_plain(text.data[at]):
            at += 1
        append(out, text.data + start, at - start)
        if at < text.size:
            _put_escape(out, next_code_point(&text, &at))
    return _put(out, '"')


cdef inline bint _are_plain(const char* letters) noexcept nogil:
    """`_is_plain` for eight letters at once. A byte's top bit is set by a borrow, a carry, or from the start."""
    cdef uint64_t word, ones = 0x0101010101010101ULL
    memcpy(&word, letters, 8)
    cdef uint64_t quotes = word ^ ones * c'"', backslashes = word ^ ones * c'\\'
    return not (word | (word - ones * c' ') | (word + ones) | (quotes - ones) | (backslashes - ones)) & ones * 0x80


cdef inline bint _is_plain(char letter) noexcept nogil:
    return c' ' <= letter <= c'~' and letter != c'"' and letter != c'\\'


cdef int _put_escape(Buffer out, int32_t letter) except -1 nogil:
    cdef const char* special = b'"\\\n\r\t\b\f'
    cdef const char* spelled = b'"\\nrtbf'
    cdef const char* hexadecimal = b"0123456789abcdef"
    cdef int at
    if letter > 0xFFFF:
        _put_escape(out, 0xD800 | (letter - 0x10000) >> 10 & 0x3FF)
        letter = 0xDC00 | letter & 0x3FF
    _put(out, "\\")
    for at in range(7):
        if letter == special[at]:
            return append(out, spelled + at, 1)
    _put(out, "u")
    for at in range(4):
        append(out, hexadecimal + (letter >> (12 - 4 * at) & 15), 1)
    return 0
