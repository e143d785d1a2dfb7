# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False, binding=False
"""Text filters, each evaluated once for a dictionary entry and not once for a row."""

from libc.stdint cimport int32_t, int64_t

from vakra_engine._core.buffer cimport Buffer, allocate
from vakra_engine._core.cell cimport NAN_CELL, TEXT_CELL, Cell, cell_value, kind_name, next_code_point
from vakra_engine._core.filters cimport entries_in_use, select_entries
from vakra_engine._core.selection cimport first_rows
from vakra_engine._core.table cimport Column
from vakra_engine._core.vector cimport CODES, Dictionary, entry

from vakra_engine._core.table import ToolFailure

# Steps of a `like` pattern, beside code points, which stand for themselves.
cdef enum:
    ANY_ONE = -1
    ANY_RUN = -2
    DOT_RUN = -3
    ACCEPT = -4

cdef Py_ssize_t BATCH = 2048
cdef int64_t SPARE_WORK = 200_000_000
cdef int64_t WORK_PER_BYTE = 64


def select_matching(Column column not None, test):
    """The rows whose text passes `test`, which maps a list of texts to a list of verdicts."""
    if column.vector.layout != CODES:
        return first_rows(0)
    cdef const Dictionary* dictionary = &column.vector.dictionary
    cdef Buffer flags = entries_in_use(column)
    cdef Py_ssize_t start = 0, code
    while start < dictionary.count:
        codes, texts = [], []
        while start < dictionary.count and len(codes) < BATCH:
            if flags.data[start] and dictionary.kinds[start] == TEXT_CELL:
                codes.append(start)
                texts.append(cell_value(entry(dictionary, start)))
            flags.data[start] = 0
            start += 1
        for code, verdict in zip(codes, test(texts), strict=True):
            flags.data[code] = 1 if verdict else 0
    return select_entries(column, flags)


def select_containing(Column column not None, str needle not None):
    """The rows whose text holds the ASCII `needle`, ignoring case as Python's `re` does."""
    cdef bytes lowered = needle.encode("ascii").lower()
    if column.vector.layout != CODES:
        return first_rows(0)
    cdef const Dictionary* dictionary = &column.vector.dictionary
    cdef Buffer flags = entries_in_use(column), borders = allocate(len(lowered) * 8)
    cdef const char* wanted = lowered
    cdef int64_t* fallback = <int64_t*>borders.data
    cdef Py_ssize_t code, size = len(lowered)
    cdef Cell cell
    with nogil:
        _find_borders(wanted, size, fallback)
        for code in range(dictionary.count):
            if flags.data[code]:
                cell = entry(dictionary, code)
                flags.data[code] = cell.kind == TEXT_CELL and _contains(cell, wanted, size, fallback)
    return select_entries(column, flags)


cdef void _find_borders(const char* needle, Py_ssize_t size, int64_t* borders) noexcept nogil:
    """Knuth-Morris-Pratt's table, which keeps the search linear whatever the needle."""
    cdef Py_ssize_t at, length = 0
    for at in range(size):
        while length and needle[at] != needle[length]:
            length = borders[length - 1]
        length += at > 0 and needle[at] == needle[length]
        borders[at] = length


cdef bint _contains(Cell text, const char* needle, Py_ssize_t size, const int64_t* borders) noexcept nogil:
    cdef Py_ssize_t at = 0, matched = 0
    cdef int32_t letter
    while matched < size and at < text.size:
        letter = _folded(next_code_point(&text, &at))
        while matched and needle[matched] != letter:
            matched = borders[matched - 1]
        matched += needle[matched] == letter
    return matched == size


cdef inline int32_t _folded(int32_t letter) noexcept nogil:
    """Lower case. Four letters outside ASCII match ASCII ones: two Turkish i's, long s and kelvin."""
    if letter < 128:
        return letter + 32 * (<unsigned int>(letter - c'A') < 26)
    if letter == 0x130 or letter == 0x131:
        return c'i'
    return c's' if letter == 0x17F else c'k' if letter == 0x212A else letter


def select_like(Column column not None, str pattern not None):
    """The rows whose whole text fits `pattern`. Cells other than text and NaN are an error."""
    cdef int foreign = column.kinds_among(~(TEXT_CELL | NAN_CELL))
    if foreign:
        raise ToolFailure(f"expected string or bytes-like object, got '{kind_name(foreign)}'")
    if column.vector.layout != CODES:
        return first_rows(0)

    cdef const Dictionary* dictionary = &column.vector.dictionary
    cdef Buffer flags = entries_in_use(column), steps = _like_steps(pattern), states = allocate(steps.size * 2)
    cdef int64_t work = SPARE_WORK
    cdef Py_ssize_t code
    cdef Cell cell
    with nogil:
        for code in range(dictionary.count):
            if flags.data[code]:
                cell = entry(dictionary, code)
                work += WORK_PER_BYTE * cell.size
                flags.data[code] = cell.kind == TEXT_CELL and _fits(
                    cell, <int32_t*>steps.data, steps.size // 4, <int32_t*>states.data, &work
                )
                if work < 0:
                    break
    if work < 0:
        raise ToolFailure("the pattern takes too long on this column; use fewer wildcards")
    return select_entries(column, flags)


cdef Buffer _like_steps(str pattern):
    cdef str text = pattern.replace("%", ".*").replace("_", ".")
    cdef Buffer steps = allocate(0)
    cdef Py_ssize_t at = 0
    cdef int32_t step, previous = ACCEPT
    while at < len(text):
        if text.startswith("\\.*", at):
            step, at = DOT_RUN, at + 3
        elif text.startswith(".*", at):
            step, at = ANY_RUN, at + 2
        else:
            step, at = ANY_ONE if text[at] == "." else <int32_t>ord(text[at]), at + 1
        if not (step == previous and _repeats(step)):
            steps.append(&step, 4)
        previous = step
    step = ACCEPT
    steps.append(&step, 4)
    return steps


cdef inline bint _repeats(int32_t step) noexcept nogil:
    return step == ANY_RUN or step == DOT_RUN


cdef inline Py_ssize_t _enter(const int32_t* steps, int32_t state, int32_t* live, Py_ssize_t count) noexcept nogil:
    """Add a state, and those that an empty run leads to, to an ascending list."""
    while count == 0 or state > live[count - 1]:
        live[count] = state
        count += 1
        if not _repeats(steps[state]):
            break
        state += 1
    return count


cdef bint _fits(Cell text, const int32_t* steps, Py_ssize_t size, int32_t* live, int64_t* work) noexcept nogil:
    """Follows every way of matching at once, so that no pattern can make it backtrack."""
    cdef int32_t* following = live + size
    cdef Py_ssize_t at = 0, index, reached, count = _enter(steps, 0, live, 0)
    cdef int32_t letter, step
    while count and at < text.size and work[0] >= 0:
        letter = next_code_point(&text, &at)
        if letter == c'\n' and at == text.size and steps[live[count - 1]] == ACCEPT:
            return True
        reached = 0
        for index in range(count):
            step = steps[live[index]]
            if step == letter or (step == ANY_ONE and letter != c'\n'):
                reached = _enter(steps, live[index] + 1, following, reached)
            elif (step == ANY_RUN and letter != c'\n') or (step == DOT_RUN and letter == c'.'):
                reached = _enter(steps, live[index], following, reached)
        work[0] -= count
        live, following, count = following, live, reached
    return count and steps[live[count - 1]] == ACCEPT
