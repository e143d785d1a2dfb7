"""Appends one table to another, with the column types that pandas 2 gives."""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from vakra_engine._core.buffer cimport Buffer, allocate
from vakra_engine._core.builder cimport rebuilt
from vakra_engine._core.cell cimport NUMBER_CELLS, STRING_CELLS
from vakra_engine._core.selection cimport Selection, selection_of
from vakra_engine._core.table cimport Column, Reader, Table, column_of, dtype_of, table_of
from vakra_engine._core.vector cimport FLOATS, INTS, number_vector

from itertools import groupby

from vakra_engine._core.table import ToolFailure


def concatenate(Table first not None, Table second not None):
    if first.names is not second.names and set(first.names) != set(second.names):
        raise ToolFailure("the tables have different columns")
    first, second = first.inferred(), second.inferred()
    cdef dict tops = _by_name(first), bottoms = _by_name(second)
    pairs = [(tops[name], bottoms[name]) for name in first.names]
    cdef list columns = []
    cdef dict selections = {}
    # pandas decides for each run of neighbouring columns that have the same two types.
    for dtypes, group in groupby(pairs, key=_dtypes):
        run = list(group)
        as_floats = _gives_floats(dtypes, run)
        for top, bottom in run:
            if as_floats:
                top, bottom = _as_floats(top), _as_floats(bottom)
            columns.append(_append(top, bottom, selections))
    return table_of(first.names, tuple(columns), False, True)


cdef dict _by_name(Table table):
    return dict(zip(reversed(table.names), reversed(table.columns)))  # the first of a name counts


def _dtypes(pair):
    return dtype_of(pair[0]), dtype_of(pair[1])


cdef bint _gives_floats(tuple dtypes, list run) except -1:
    if "float64" not in dtypes:
        return False
    if "object" not in dtypes:
        return True
    objects = dtypes.index("object")
    return _holds_values(run, 1 - objects) and not _holds_values(run, objects)


cdef bint _holds_values(list run, int side) except -1:
    return any([(<Column>pair[side]).kinds_among(NUMBER_CELLS | STRING_CELLS) for pair in run])


cdef Column _as_floats(Column column):
    return column_of(column.vector.as_floats(), column.rows)


cdef Column _append(Column top, Column bottom, dict selections):
    if top.count == 0 or bottom.count == 0:
        return top if top.count else bottom
    if top.vector is bottom.vector:
        key = top.rows, bottom.rows, top.count, bottom.count
        if key not in selections:
            selections[key] = _append_ids(top, bottom)
        return column_of(top.vector, selections[key])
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
