"""The `like` filter, evaluated once for each dictionary entry."""

from libc.stdint cimport int32_t, int64_t

from vakra_engine._core.buffer cimport Buffer, allocate, append
from vakra_engine._core.cell cimport NAN_CELL, TEXT_CELL, Cell, kind_name, next_code_point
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

cdef int64_t SPARE_WORK = 200_000_000
cdef int64_t WORK_PER_BYTE = 64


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
            append(steps, &step, 4)
        previous = step
    step = ACCEPT
    append(steps, &step, 4)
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
        # Most of the way, only a `%` is live, and waits for the letter after it.
        if count == 2 and steps[live[0]] == ANY_RUN and (step := steps[live[1]]) != ANY_ONE:
            while at < text.size - 1 and c'\n' < <signed char>text.data[at] != step:
                at += 1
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
