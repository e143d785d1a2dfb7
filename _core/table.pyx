"""Columns and tables: selections over stored vectors, which they share and never change."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t

from vakra_engine._core.buffer cimport Buffer, allocate
from vakra_engine._core.cell cimport (
    BLOB_CELL, FLOAT_CELL, INT_CELL, NAN_CELL, NULL_CELL, NUMBER_CELLS, STRING_CELLS, TEXT_CELL,
    Cell, cell_value,
)
from vakra_engine._core.selection cimport Selection, first_rows
from vakra_engine._core.vector cimport CODES, FLOATS, INTS, Vector, number_vector

cdef Py_ssize_t CELLS_BETWEEN_PAUSES = 16384
cdef Vector NO_FLOATS = number_vector(FLOATS, allocate(0))


class ToolFailure(Exception):
    """The operation does not apply to this data. The message is written for the agent."""


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Column:
    def __cinit__(self, Vector vector=NO_FLOATS, Selection rows=None):
        _select(self, vector, rows)

    def __len__(self):
        return self.count

    def __getitem__(self, Py_ssize_t row):
        if not 0 <= row < self.count:
            raise IndexError(f"row {row} of {self.count}")
        return cell_value(self.cell(row))

    @property
    def dtype(self):
        return dtype_of(self)

    @property
    def is_loaded(self):
        """Whether the values are at hand. If not, reading them may query the database."""
        return self.vector.source is None

    @property
    def holds_only_blobs(self):
        """Missing cells aside."""
        return bool(self.kinds_among(BLOB_CELL)) and not self.kinds_among(TEXT_CELL | NUMBER_CELLS)

    def to_list(self):
        cdef Reader reader = self.reader()
        cdef bint repeats = reader.layout == CODES and reader.dictionary.count < self.count
        cdef list decoded = [None] * (reader.dictionary.count if repeats else 0)
        cdef list values = []
        cdef Py_ssize_t row
        for row in range(self.count):
            value = decoded[read_code(&reader, row)] if repeats else None
            if value is None:
                value = cell_value(read_cell(&reader, row))
                # NaNs stay separate objects, or Python's containers would take them as equal.
                if repeats and type(value) is not float:
                    decoded[read_code(&reader, row)] = value
            values.append(value)
            if row % CELLS_BETWEEN_PAUSES == CELLS_BETWEEN_PAUSES - 1:
                with nogil:
                    pass
        return values

    cpdef Column head(self, Py_ssize_t count):
        """The first `count` rows, or all of them if it is negative."""
        return self.take(first_rows(count)) if 0 <= count < self.count else self

    cpdef Column take(self, Selection rows):
        _check_rows(rows, self.count)
        return column_of(self.vector, rows.within(self.rows))

    cpdef Column inferred(self):
        """Typed by the values in these rows, as pandas types a list."""
        if self.count == 0:
            return column_of(NO_FLOATS, None)
        if self.vector.layout in (INTS, FLOATS) or not self.vector.kinds & (NUMBER_CELLS | NAN_CELL):
            return self
        # Without strings in the vector, one float is enough to settle the type.
        cdef int kinds = self.kinds(STRING_CELLS if self.vector.kinds & STRING_CELLS else FLOAT_CELL)
        if kinds & STRING_CELLS or kinds == NULL_CELL:
            return self
        return column_of(self.vector.as_ints() if kinds == INT_CELL else self.vector.as_floats(), self.rows)

    cdef Reader reader(self) except *:
        cdef const uint32_t* ids = NULL
        self.vector.load()
        if self.rows is not None:
            ids = self.rows.ids()
        return Reader(self.count, self.vector.layout, self.vector.values.data, ids, self.vector.dictionary)

    cdef Cell cell(self, Py_ssize_t row) except *:
        """One cell, without composing the selection. Its bytes last until the next call or release of the GIL."""
        return self.vector.cell(row if self.rows is None else self.rows.at(row))

    cdef Buffer dense(self):
        """The numbers or codes of these rows, side by side."""
        cdef Reader reader = self.reader()
        if self.rows is None:
            return self.vector.values
        cdef Buffer gathered = allocate(self.count * (4 if reader.layout == CODES else 8))
        cdef char* out = gathered.data
        cdef Py_ssize_t row
        with nogil:
            if reader.layout == CODES:
                for row in range(reader.count):
                    (<uint32_t*>out)[row] = (<const uint32_t*>reader.values)[reader.ids[row]]
            else:
                for row in range(reader.count):
                    (<uint64_t*>out)[row] = (<const uint64_t*>reader.values)[reader.ids[row]]
        return gathered

    cdef Column compact(self):
        """The same cells, loaded. Numbers are in a vector that is no longer than the column."""
        self.vector.load()
        if self.vector.layout == CODES or self.vector.count <= self.count:
            return self
        return column_of(number_vector(self.vector.layout, self.dense()), None)

    cdef int kinds(self, int enough=0) except -1:
        """The kinds of cell in these rows. The search stops at the first that is in `enough`."""
        if self.count == 0:
            return 0
        cdef int possible = self.vector.kinds, found = self.cell(0).kind
        if found == possible or found & enough:
            return found
        cdef Reader reader = self.reader()
        cdef Py_ssize_t row
        possible = self.vector.kinds  # loading narrows it
        with nogil:
            for row in range(reader.count):
                if reader.layout == CODES:
                    found |= reader.dictionary.kinds[read_code(&reader, row)]
                else:
                    found |= read_cell(&reader, row).kind
                if found == possible or found & enough:
                    break
        return found

    cdef int kinds_among(self, int wanted) except -1:
        """Some of the `wanted` kinds that are in these rows, or zero if none is."""
        return self.kinds(wanted) & wanted if self.vector.kinds & wanted else 0


@cython.final
@cython.no_gc
cdef class Table:
    """Named columns of one length.

    `is_sorted`: a sort made this table or one that it came from.
    `is_typed`: previews give each column's `dtype`, and not the type of its first value.
    """

    def __cinit__(self, tuple names not None, tuple columns not None, bint is_sorted=False, bint is_typed=False):
        if len(names) != len(columns):
            raise ValueError(f"{len(names)} names for {len(columns)} columns")
        self.count = len(columns[0]) if columns else 0
        for column in columns:
            if type(column) is not Column or (<Column>column).count != self.count:
                raise ValueError("expected columns of one length")
        self.names = names
        self.columns = columns
        self.is_sorted = is_sorted
        self.is_typed = is_typed

    def __len__(self):
        return self.count

    @property
    def is_loaded(self):
        """Whether every column's values are at hand."""
        cdef Column column
        for column in self.columns:
            if column.vector.source is not None:
                return False
        return True

    cpdef Column column(self, name):
        cdef Py_ssize_t at
        for at in range(len(self.names)):
            if self.names[at] == name:
                return self.columns[at]
        raise ToolFailure(repr(name))

    def to_dict(self):
        return {name: column.to_list() for name, column in zip(self.names, self.columns)}

    cpdef Table take(self, Selection rows, bint sorts=False):
        _check_rows(rows, self.count)
        cdef Column column
        cdef Selection source = None, nested = rows
        cdef list columns = []
        for column in self.columns:
            # Neighbours from one joined table keep sharing one selection.
            if column.rows is not source:
                source = column.rows
                nested = rows.within(source)
            columns.append(column_of(column.vector, nested))
        return table_of(self.names, tuple(columns), self.is_sorted or sorts, self.is_typed)

    cpdef Table inferred(self):
        cdef Column column
        if self._inferred is None:
            columns = tuple([column.inferred() for column in self.columns])
            if self.is_typed and columns == self.columns:
                return self
            self._inferred = table_of(self.names, columns, self.is_sorted, True)
        return self._inferred


cdef int _check_rows(Selection rows, Py_ssize_t count) except -1:
    if rows is None or rows.bound > count:
        raise ValueError(f"expected a selection among {count} rows")
    return 0


cdef Column column_of(Vector vector, Selection rows):
    return _select(Column.__new__(Column), vector, rows)  # which spares a tuple of arguments


cdef inline Column _select(Column column, Vector vector, Selection rows):
    if vector is None or (rows is not None and rows.bound > vector.count):
        raise ValueError("expected a vector, and rows that are inside it")
    column.vector, column.rows, column.count = vector, rows, vector.count if rows is None else rows.count
    return column


cdef Table table_of(tuple names, tuple columns, bint is_sorted, bint is_typed):
    return Table.__new__(Table, names, columns, is_sorted, is_typed)
