# cython: boundscheck=True, wraparound=True
"""Compares the rows of a typed answer with gold's, by value and allowing for rounding.

A row is a tuple of words and numbers. A number of the answer's is `(value, step)`, where `step` is what its
last written digit is worth.
"""

from bisect import bisect_left
from operator import itemgetter

from libc.math cimport fabs, isfinite

cdef double TOLERANCE = 1e-9
cdef double SMALL_ERROR = 0.02
cdef double LARGEST = 1e300


cdef inline double real_of(number) except? -1:
    """The number as a double. An integer too large for one is given the largest that is compared."""
    if type(number) is int and number.bit_length() > 990:
        return LARGEST if number > 0 else -LARGEST
    return number


cpdef bint states_number(value, double step, gold) except -1:
    """Whether a written number is gold's, or a correct rounding of it that keeps enough.

    Enough is two digits, two decimal places or an error within 2%. Rounding to tens or more must keep three
    digits, and a whole number is rounded in no other way.
    """
    if value == gold:
        return True
    cdef double stated = real_of(value), wanted = real_of(gold), error = fabs(stated - wanted)
    if not isfinite(error) or (type(gold) is int and step <= 1):
        return False
    if type(gold) is not int and error <= TOLERANCE * fabs(wanted):
        return True
    if error > step * 0.5000001 or stated == 0:
        return False
    if step > 1:
        return fabs(stated) >= 99.5 * step
    return fabs(stated) >= 9.5 * step or step < 0.05 or error <= SMALL_ERROR * fabs(wanted)


cdef tuple words_of(tuple row):
    return tuple([key if type(key) is str else None for key in row])


cdef bint states_row(tuple given, tuple gold) except -1:
    """Both rows have the same words, so only their numbers are compared."""
    cdef Py_ssize_t at
    for at in range(len(given)):
        key = given[at]
        if type(key) is not str and not states_number(key[0], key[1], gold[at]):
            return False
    return True


cdef class Group:
    """The gold rows that have the same words, sorted by the number that best tells them apart."""

    cdef Py_ssize_t slot
    cdef list places
    cdef list values

    def __init__(self, list rows, list places, tuple words):
        spreads = [(-len({rows[place][at] for place in places}), at) for at, word in enumerate(words) if word is None]
        self.slot = min(spreads)[1]
        ordered = sorted([(real_of(rows[place][self.slot]), place) for place in places])
        self.values = [value for value, _ in ordered]
        self.places = [place for _, place in ordered]


cdef class GoldRows:
    """Gold's distinct rows, indexed for pairing."""

    cdef list rows
    cdef dict exact
    cdef dict groups

    def __init__(self, rows):
        self.rows = list(rows)
        self.exact = {row: place for place, row in enumerate(self.rows)}

    def pair(self, given):
        """For each given row, the place of the gold row that it states, or -1.

        Exact rows are paired first, then rounded ones from the most precise. A rounded row takes a gold row
        that is still free if it can, so that two values which round alike can both be stated.
        """
        cdef list places = [], rounded = []
        cdef bytearray taken = bytearray(len(self.rows))
        cdef dict cursors = {}
        cdef Py_ssize_t at, place
        cdef tuple row
        for at, row in enumerate(given):
            place = self.exact.get(tuple([key if type(key) is str else key[0] for key in row]), -1)
            steps = [key[1] for key in row if type(key) is not str]
            if place >= 0 and not (steps and taken[place]):
                taken[place] = 1
            elif steps:
                rounded.append((max(steps), at, row))
            places.append(place)
        rounded.sort(key=itemgetter(0))
        for _, at, row in rounded:
            places[at] = self.find(row, places[at], taken, cursors)
        return places

    cdef Py_ssize_t find(self, tuple row, Py_ssize_t repeated, bytearray taken, dict cursors) except -2:
        """The first free gold row that `row` states, or else one that it repeats.

        `cursors` has how far each row has been looked for, so that equal rows go through the group once.
        """
        cdef Group group = self.group_of(words_of(row))
        cdef Py_ssize_t at, place
        if group is None:
            return -1
        cdef double value = real_of(row[group.slot][0]), step = row[group.slot][1]
        cdef double reach = step + 2 * TOLERANCE * fabs(value) if isfinite(value) else 0
        at, repeated = cursors.get(row) or (bisect_left(group.values, value - reach), repeated)
        while at < len(group.values) and <double>group.values[at] <= value + reach:
            place = group.places[at]
            at += 1
            if (repeated < 0 or not taken[place]) and states_row(row, self.rows[place]):
                if repeated < 0:
                    repeated = place
                if not taken[place]:
                    taken[place] = 1
                    cursors[row] = at, repeated
                    return place
        cursors[row] = at, repeated
        return repeated

    cdef Group group_of(self, tuple words):
        if self.groups is None:
            places = {}
            for place, row in enumerate(self.rows):
                places.setdefault(words_of(row), []).append(place)
            self.groups = {key: Group(self.rows, each, key) for key, each in places.items() if None in key}
        return self.groups.get(words)
