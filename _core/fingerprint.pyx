"""A hash of a result's whole value: its rows as a multiset, whatever their names, order or types."""

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from vakra_engine._core.buffer cimport Buffer, allocate, zeroed
from vakra_engine._core.cell cimport FLOAT_CELL, INT_CELL, MISSING_CELLS, NULL_CELL, STRING_CELLS, Cell
from vakra_engine._core.table cimport Column, Reader, Table, read_cell, read_code
from vakra_engine._core.vector cimport CODES, entry

cdef double INT64_END = 9223372036854775808.0


cdef inline uint64_t hash_word(int kind, uint64_t word) noexcept nogil:
    return scramble(scramble(word) + kind)


cdef inline uint64_t hash_string(const Cell* cell) noexcept nogil:
    cdef uint64_t state = hash_word(cell.kind, cell.size), word
    cdef Py_ssize_t done = 0
    while done < cell.size:
        word = 0
        memcpy(&word, cell.data + done, min(8, cell.size - done))
        state = scramble(state ^ word)
        done += 8
    return state


cdef inline uint64_t hash_cell(Cell cell) noexcept nogil:
    """`1` hashes as `1.0` does, and null as NaN."""
    cdef uint64_t bits
    if cell.kind == INT_CELL:
        return hash_word(INT_CELL, <uint64_t>cell.integer)
    if cell.kind & STRING_CELLS:
        return hash_string(&cell)
    if cell.kind & MISSING_CELLS:
        return hash_word(NULL_CELL, 0)
    if -INT64_END <= cell.real < INT64_END and cell.real == <double><int64_t>cell.real:
        return hash_word(INT_CELL, <uint64_t><int64_t>cell.real)
    memcpy(&bits, &cell.real, 8)
    return hash_word(FLOAT_CELL, bits)


cdef int hash_cells(const Reader* column, uint64_t* hashes) noexcept nogil:
    """Hash each cell, and return the kinds of cell that may be there."""
    cdef Py_ssize_t row, code
    cdef int kinds = 0
    cdef Cell cell
    cdef uint64_t* entries = NULL
    if column.layout == CODES and column.dictionary.count < column.count:
        entries = <uint64_t*>malloc(column.dictionary.count * sizeof(uint64_t))
    if entries == NULL:
        for row in range(column.count):
            cell = read_cell(column, row)
            kinds |= cell.kind
            hashes[row] = hash_cell(cell)
        return kinds
    for code in range(column.dictionary.count):
        entries[code] = hash_cell(entry(&column.dictionary, code))
    for row in range(column.count):
        code = read_code(column, row)
        kinds |= column.dictionary.kinds[code]
        hashes[row] = entries[code]
    free(entries)
    return kinds


cdef void fold_cells(uint64_t* rows, const uint64_t* cells, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(count):
        rows[row] = scramble(rows[row] ^ cells[row])


cdef uint64_t sum_rows(const uint64_t* rows, Py_ssize_t count) noexcept nogil:
    cdef uint64_t total = 0
    cdef Py_ssize_t row
    for row in range(count):
        total += rows[row]
    return total


cdef Buffer readers_of(Table table):
    cdef Buffer readers = allocate(len(table.columns) * sizeof(Reader))
    cdef Py_ssize_t index
    for index in range(len(table.columns)):
        (<Reader*>readers.data)[index] = (<Column>table.columns[index]).reader()
    return readers


cdef uint64_t hash_table(
    const Reader* columns, Py_ssize_t width, Py_ssize_t count, uint64_t* rows
) noexcept nogil:
    cdef uint64_t* cells = rows + count
    cdef Py_ssize_t index
    for index in range(width):
        hash_cells(&columns[index], cells)
        fold_cells(rows, cells, count)
    return sum_rows(rows, count)


cpdef uint64_t fingerprint(Table table) except? 0:
    """Equal for tables with exactly the same rows. Every table without rows has the fingerprint 0."""
    if table is None:
        raise TypeError("expected a table")
    cdef Py_ssize_t width = len(table.columns), count = table.count
    cdef Buffer readers = readers_of(table), scratch = zeroed(2 * count * sizeof(uint64_t))
    if width * count < MIN_CELLS_WITHOUT_GIL:
        return hash_table(<Reader*>readers.data, width, count, <uint64_t*>scratch.data)
    with nogil:
        return hash_table(<Reader*>readers.data, width, count, <uint64_t*>scratch.data)


def cells_fingerprint(Table table not None, bint distinct=False):
    """A hash of the cells as a multiset, whatever their layout. With `distinct`, a repeated row counts once.

    The hashes of a result's parts add up to that of the whole, modulo 2**64.
    """
    cdef Py_ssize_t index, row, width = len(table.columns), count = table.count
    cdef Buffer readers = readers_of(table), scratch = zeroed((5 if distinct else 2) * count * sizeof(uint64_t))
    cdef uint64_t* cells = <uint64_t*>scratch.data
    cdef uint64_t* sums = cells + count
    cdef uint64_t* rows = sums + count
    with nogil:
        for index in range(width):
            hash_cells(<Reader*>readers.data + index, cells)
            for row in range(count):
                sums[row] += cells[row]
            if distinct:
                fold_cells(rows, cells, count)
        for row in range(count if distinct else 0):
            if not add_to_set(rows + count, 2 * count, rows[row] | 1):
                sums[row] = 0
    return sum_rows(sums, count)


cdef bint add_to_set(uint64_t* slots, uint64_t size, uint64_t word) noexcept nogil:
    """Whether the word is new. Zero marks a free slot, of which there must be one."""
    cdef uint64_t slot = (word >> 1) % size
    while slots[slot] and slots[slot] != word:
        slot = (slot + 1) % size
    cdef bint is_new = slots[slot] == 0
    slots[slot] = word
    return is_new
