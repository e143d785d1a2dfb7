"""Searches in text, each made once for a dictionary entry and not once for a row."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from vakra_engine._core.buffer cimport Buffer, allocate, append
from vakra_engine._core.cell cimport TEXT_CELL, Cell, cell_value
from vakra_engine._core.filters cimport entries_in_use, select_entries
from vakra_engine._core.selection cimport first_rows
from vakra_engine._core.table cimport Column
from vakra_engine._core.vector cimport CODES, Dictionary, entry

cdef enum Verdict:
    NO = 0
    YES = 1
    UNDECIDED = 2

cdef Py_ssize_t BATCH = 2048
MAX_PLACES = 64


@cython.final
cdef class AsciiPattern:
    """Alternatives of fixed length, which ASCII text is searched for all at once, a bit for each place.

    Each is whether it must open the text, the bytes allowed at each of its places, and whether it
    must close the text, which one newline may follow.
    """

    cdef uint64_t allowed[256]
    cdef uint64_t first, first_anywhere, last, last_anywhere
    cdef Py_ssize_t longest
    cdef bint matches_all

    def __cinit__(self, alternatives):
        cdef int place = 0
        cdef uint8_t letter
        cdef bytes letters
        for opens, places, closes in alternatives:
            places = tuple(places)
            if not places and not (opens and closes):
                self.matches_all = True
                continue
            if not 0 < len(places) <= MAX_PLACES - place:
                raise ValueError(f"expected 1 to {MAX_PLACES} places in all, and one between two anchors")
            self.longest = max(self.longest, len(places))
            self.first |= 1ULL << place
            self.first_anywhere |= 0 if opens else 1ULL << place
            for letters in places:
                for letter in letters:
                    self.allowed[letter] |= 1ULL << place
                place += 1
            self.last |= 1ULL << (place - 1)
            self.last_anywhere |= 0 if closes else 1ULL << (place - 1)

    cdef inline Verdict search(self, Cell text) noexcept nogil:
        if self.matches_all:
            return YES
        cdef const uint8_t* letters = <const uint8_t*>text.data
        # Alternatives that all open the text, or all close it, need only that end.
        cdef Py_ssize_t at, start = 0 if self.last_anywhere else max(0, text.size - self.longest - 1)
        cdef Py_ssize_t end = text.size if self.first_anywhere else min(text.size, self.longest + 2)
        cdef uint64_t state = 0, before = 0, entering = self.first_anywhere if start else self.first
        cdef uint8_t bits = 0
        for at in range(start, end):
            before, state = state, entering & self.allowed[letters[at]]
            if state & self.last_anywhere:
                return YES
            entering = 2 * (state & ~self.last) + self.first_anywhere
            bits |= letters[at]
        if end == text.size > 0 and letters[end - 1] == c'\n':
            state |= before
        return YES if state & self.last else UNDECIDED if bits > 127 else NO


def select_matching(Column column not None, test, AsciiPattern shortcut=None):
    """The rows whose text passes `test`, which maps a list of texts to a list of verdicts.

    `shortcut` stands in for it on ASCII text.
    """
    if column.vector.layout != CODES:
        return first_rows(0)
    cdef const Dictionary* dictionary = &column.vector.dictionary
    cdef Buffer flags = entries_in_use(column), undecided = allocate(0)
    cdef char* verdicts = flags.data
    cdef uint32_t code
    with nogil:
        for code in range(dictionary.count):
            if not verdicts[code] or dictionary.kinds[code] != TEXT_CELL:
                verdicts[code] = NO
            else:
                verdicts[code] = UNDECIDED if shortcut is None else shortcut.search(entry(dictionary, code))
                if verdicts[code] == UNDECIDED:
                    append(undecided, &code, 4)
    for start in range(0, undecided.size // 4, BATCH):
        codes = [code for code in (<uint32_t*>undecided.data)[start : min(start + BATCH, undecided.size // 4)]]
        texts = [cell_value(entry(dictionary, code)) for code in codes]
        for code, passed in zip(codes, test(texts), strict=True):
            verdicts[code] = YES if passed else NO
    return select_entries(column, flags)
