"""Selection vectors: which rows, in which order."""

cimport cython
from libc.stdint cimport uint32_t

from vakra_engine._core.buffer cimport Buffer, allocate, borrow

cdef int MAX_DEPTH = 8


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Selection:
    """Row ids. A selection of a selection is composed only when a kernel reads all of it."""

    def __cinit__(self, ids=None):
        if ids is None:
            self.positions = self._ids = _NO_ROWS
            return
        self.positions = self._ids = borrow(ids, 4)
        self.count = self.positions.size // 4
        cdef const uint32_t* given = <const uint32_t*>self.positions.data
        cdef uint32_t largest = 0
        cdef Py_ssize_t row, count = self.count
        with nogil:
            for row in range(count):
                largest = max(largest, given[row])
        self.bound = <Py_ssize_t>largest + 1 if count else 0

    def __len__(self):
        return self.count

    @property
    def buffer(self):
        """The ids as native uint32, which the constructor takes back."""
        self.ids()
        return self._ids

    def take(self, Selection rows not None):
        """The ids at these positions."""
        if rows.bound > self.count:
            raise ValueError(f"expected a selection among {self.count} rows")
        return rows.within(self)

    cdef uint32_t at(self, Py_ssize_t row) noexcept:
        if self._ids is not None:
            return (<const uint32_t*>self._ids.data)[row]
        return self.parent.at((<const uint32_t*>self.positions.data)[row])

    cdef const uint32_t* ids(self) except NULL:
        """Valid for as long as this selection lives."""
        cdef Buffer composed
        if self._ids is None:
            composed = _compose(self)
            # Another thread may have finished first, and be reading its result.
            if self._ids is None:
                self._ids = composed
        return <const uint32_t*>self._ids.data

    cdef Selection within(self, Selection parent):
        """Read these ids as rows of `parent`, where None means every row."""
        if parent is None:
            return self
        cdef Selection nested = Selection.__new__(Selection)
        self.ids()
        nested.positions = self._ids
        nested.count = self.count
        nested.bound = parent.bound
        nested.parent = parent
        nested.depth = parent.depth + 1
        nested._ids = None
        if nested.depth > MAX_DEPTH:
            return selection_of(_compose(nested), nested.count, nested.bound)
        return nested


cdef Buffer _NO_ROWS = allocate(0)


cdef Buffer _compose(Selection selection):
    cdef Py_ssize_t row, count = selection.count
    cdef Buffer composed = allocate(count * 4)
    cdef uint32_t* ids = <uint32_t*>composed.data
    cdef const uint32_t* positions = <const uint32_t*>selection.positions.data
    cdef const uint32_t* outer
    cdef bint last = False
    while not last:
        selection = selection.parent
        last = selection._ids is not None
        outer = <const uint32_t*>(selection._ids.data if last else selection.positions.data)
        with nogil:
            for row in range(count):
                ids[row] = outer[positions[row]]
        positions = ids
    return composed


cdef Selection selection_of(Buffer positions, Py_ssize_t count, Py_ssize_t bound):
    """Adopt the first `count` ids that a kernel wrote."""
    cdef Selection selection = Selection.__new__(Selection)
    positions.shrink(count * 4)
    selection.positions = selection._ids = positions
    selection.count = count
    selection.bound = bound
    return selection


cdef Selection first_rows(Py_ssize_t count):
    cdef Buffer positions = allocate(count * 4)
    cdef uint32_t* ids = <uint32_t*>positions.data
    cdef Py_ssize_t row
    with nogil:
        for row in range(count):
            ids[row] = <uint32_t>row
    return selection_of(positions, count, count)
