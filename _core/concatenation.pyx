"""Appends one table to another, with the column types that pandas 2 gives."""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from vakra_engine._core.buffer cimport Buffer, allocate
from vakra_engine._core.builder cimport rebuilt
from vakra_engine._core.cell cimport NUMBER_CELLS, STRING_CELLS
from vakra_engine._core.selection cimport Selection, selection_of
from vakra_engine._core.table cimport Column, Reader, Table, column_of, dtype_of, table_of
from vakra_engine._core.vector cimport FLOATS, INTS, number_vector

from vakra_engine._core.table import ToolFailure


def concatenate(Table first not None, Table second not None):
    if first.names is not second.names and set(first.names) != set(second.names):
        raise ToolFailure("the tables have different columns")
    first, second = first.inferred(), second.inferred()
    cdef tuple tops = first.columns, bottoms = second.columns
    if first.names != second.names:
        bottoms = tuple([second.column(name) for name in first.names])
    cdef list columns = []
    cdef dict selections = {}
    cdef Py_ssize_t at, start = 0, end
    # pandas decides for each run of neighbouring columns that have the same two types.
    for end in range(1, len(tops) + 1):
        upper, lower = dtype_of(tops[start]), dtype_of(bottoms[start])
        if end < len(tops) and dtype_of(tops[end]) == upper and dtype_of(bottoms[end]) == lower:
            continue
        as_floats = upper != lower and (
            _gives_floats(tops[start:end], bottoms[start:end]) or _gives_floats(bottoms[start:end], tops[start:end])
        )
        for at in range(start, end):
            top, bottom = (_as_floats(tops[at]), _as_floats(bottoms[at])) if as_floats else (tops[at], bottoms[at])
            columns.append(_append(top, bottom, selections))
        start = end
    return table_of(first.names, tuple(columns), False, True)


cdef bint _gives_floats(tuple these, tuple others) except -1:
    if dtype_of(these[0]) != "float64":
        return False
    return dtype_of(others[0]) != "object" or (_holds_values(these) and not _holds_values(others))


cdef bint _holds_values(tuple columns) except -1:
    return any([(<Column>column).kinds_among(NUMBER_CELLS | STRING_CELLS) for column in columns])


cdef Column _as_floats(Column column):
    return column_of(column.vector.as_floats(), column.rows)


cdef Column _append(Column top, Column bottom, dict selections):
    if top.count == 0 or bottom.count == 0:
        return top if top.count else bottom
    if top.vector is bottom.vector:
        if (rows := selections.get((top.rows, bottom.rows))) is None:
            rows = selections[top.rows, bottom.rows] = _append_ids(top, bottom)
        return column_of(top.vector, rows)
    if top.vector.layout == bottom.vector.layout and top.vector.layout in (INTS, FLOATS):
        return _append_numbers(top, bottom)
    return rebuilt((top, bottom), NULL, NULL)


cdef Selection _append_ids(Column top, Column bottom):
    cdef Reader upper = top.reader(), lower = bottom.reader()
    cdef Buffer ids = allocate((upper.count + lower.count) * 4)
    with nogil:
        _copy_ids(upper.ids, upper.count, <uint32_t*>ids.data)
        _copy_ids(lower.ids, lower.count, <uint32_t*>ids.data + upper.count)
    return selection_of(ids, upper.count + lower.count, max(_bound(top), _bound(bottom)))


cdef void _copy_ids(const uint32_t* ids, Py_ssize_t count, uint32_t* out) noexcept nogil:
    cdef Py_ssize_t row
    if ids != NULL:
        memcpy(out, ids, count * 4)
    else:
        for row in range(count):
            out[row] = <uint32_t>row


cdef Py_ssize_t _bound(Column column) noexcept:
    return column.count if column.rows is None else column.rows.bound


cdef Column _append_numbers(Column top, Column bottom):
    cdef Buffer upper = top.dense(), lower = bottom.dense(), joined = allocate(upper.size + lower.size)
    with nogil:
        memcpy(joined.data, upper.data, upper.size)
        memcpy(joined.data + upper.size, lower.data, lower.size)
    return column_of(number_vector(top.vector.layout, joined), None)
