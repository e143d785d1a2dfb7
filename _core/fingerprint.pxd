from libc.stdint cimport uint64_t

from vakra_engine._core.buffer cimport Buffer
from vakra_engine._core.table cimport Reader, Table

# Below this many cells, giving up the GIL costs more than the work.
cdef enum:
    MIN_CELLS_WITHOUT_GIL = 4096


cdef Buffer readers_of(Table table)
cdef int hash_cells(const Reader* column, uint64_t* hashes) noexcept nogil
cdef void fold_cells(uint64_t* rows, const uint64_t* cells, Py_ssize_t count) noexcept nogil
cdef uint64_t sum_rows(const uint64_t* rows, Py_ssize_t count) noexcept nogil
cpdef uint64_t fingerprint(Table table) except? 0


cdef inline uint64_t scramble(uint64_t word) noexcept nogil:
    """SplitMix64's finaliser. Hashes are summed, so every input bit must reach every output bit."""
    word += 0x9E3779B97F4A7C15ULL
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9ULL
    word = (word ^ (word >> 27)) * 0x94D049BB133111EBULL
    return word ^ (word >> 31)
