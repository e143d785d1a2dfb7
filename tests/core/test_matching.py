"""The compiled fingerprints and matching, against plain twins."""

import math
import random
from collections import Counter

import pytest

from vakra_engine._core.builder import table_from_columns
from vakra_engine._core.fingerprint import fingerprint
from vakra_engine._core.matching import match_results, same_result
from vakra_engine._core.selection import Selection

# Distinct numbers are far apart, so that closeness is an equivalence and the twin can be exact.
CELLS = [
    None,
    math.nan,
    0,
    -0.0,
    1,
    1.0,
    2,
    -7,
    0.1,
    2.5,
    1e300,
    math.inf,
    -math.inf,
    2**62,
    "1",
    "",
    "é",
    b"1",
]
CELLS += ["a", "a\0", "eight ch", "more than eight bytes"]


def table(rows, width=None, is_sorted=False):
    columns = {str(at): [row[at] for row in rows] for at in range(width or len(rows[0]))}
    return table_from_columns(columns, is_sorted)


def exact(cell):
    return None if cell != cell else cell


def same_cell(a, b):
    a, b = exact(a), exact(b)
    if isinstance(a, int | float) and isinstance(b, int | float) and float in (type(a), type(b)):
        return math.isclose(a, b, rel_tol=1e-9)
    return a == b


def plain_same(gold, other, is_sorted):
    def same_row(a, b):
        return len(a) == len(b) and all(map(same_cell, a, b))

    if len(gold) != len(other) or is_sorted:
        return len(gold) == len(other) and all(map(same_row, gold, other))
    left = list(other)
    for row in gold:
        place = next((at for at, each in enumerate(left) if same_row(row, each)), None)
        if place is None:
            return False
        del left[place]
    return True


def varied(rows, chance):
    """The rows, perhaps shuffled, nudged within the tolerance, or really changed."""
    rows = [list(row) for row in rows]
    if chance.random() < 0.6:
        chance.shuffle(rows)
    for row in rows:
        for at, cell in enumerate(row):
            if isinstance(cell, int | float) and chance.random() < 0.2:
                row[at] = cell * (1 + chance.choice([2e-10, -2e-10, 0.0]))
    if rows and chance.random() < 0.5:
        first, second, at = chance.choice(rows), chance.choice(rows), chance.randrange(len(rows[0]))
        if chance.random() < 0.5:
            first[at], second[at] = second[at], first[at]
        else:
            first[at] = chance.choice(CELLS)
    return rows


def random_rows(chance, width):
    pools = [chance.sample(CELLS, chance.randint(1, 5)) for _ in range(width)]
    return [[chance.choice(pool) for pool in pools] for _ in range(chance.randrange(9))]


@pytest.mark.parametrize("seed", range(4))
def test_sameness_agrees_with_the_twin(seed):
    chance, outcomes = random.Random(seed), Counter()
    for _ in range(1_000):
        width, is_sorted = chance.randint(1, 3), chance.random() < 0.3
        gold = random_rows(chance, width)
        other = varied(gold, chance)
        wanted = plain_same(gold, other, is_sorted)
        assert same_result(table(gold, width, is_sorted), table(other, width)) == wanted, (gold, other)
        outcomes[wanted] += 1
    assert min(outcomes[True], outcomes[False]) > 100


@pytest.mark.parametrize("seed", range(2))
def test_fingerprints_are_equal_just_when_the_rows_are(seed):
    chance = random.Random(seed)
    for _ in range(1_000):
        width = chance.randint(1, 3)
        gold = random_rows(chance, width)
        other = varied(gold, chance)
        left, right = (Counter(tuple(map(exact, row)) for row in rows) for rows in (gold, other))
        assert (fingerprint(table(gold, width)) == fingerprint(table(other, width))) == (left == right)


def test_matching_agrees_with_the_twin():
    chance = random.Random(7)
    for _ in range(300):
        needed = [random_rows(chance, 1) for _ in range(chance.randint(0, 3))]
        found = [varied(rows, chance) for rows in needed * 2]
        chance.shuffle(found)
        wanted = [
            next((at for at, rows in enumerate(found) if plain_same(gold, rows, False)), None)
            for gold in needed
        ]
        assert (
            match_results([table(rows, 1) for rows in needed], [table(rows, 1) for rows in found]) == wanted
        )


def test_large_results_are_compared_to_their_last_row():
    chance = random.Random(1)
    rows = [[f"name {at % 97}", chance.random() * 1e6, at] for at in range(20_000)]
    other = [[name, number * (1 + 3e-13), float(at)] for name, number, at in reversed(rows)]
    assert same_result(table(rows), table(other))
    assert same_result(table(rows, is_sorted=True), table(other[::-1]))
    assert not same_result(table(rows, is_sorted=True), table(other))
    other[0][1] *= 1 + 1e-7
    assert not same_result(table(rows), table(other))


def test_the_tolerance_is_for_floats_alone():
    assert not same_result(table([[10**12]]), table([[10**12 + 1]]))
    assert same_result(table([[10**12]]), table([[1e12 + 1]]))
    assert not same_result(table([[1.0]]), table([[1.0 + 2e-9]]))
    assert not same_result(table([[0.0]]), table([[1e-300]]))


def test_a_selection_has_the_fingerprint_of_its_rows():
    from array import array

    whole = table([[name] for name in "abcabcd"])
    assert fingerprint(whole.take(Selection(array("I", [6, 0, 3])))) == fingerprint(
        table([["a"], ["a"], ["d"]])
    )


def test_columns_may_be_fetched_together_but_not_among_others():
    needed = [table([["a"], ["b"]]), table([[1], [2]])]
    assert match_results(needed, [table([[2, "b"], [1, "a"]])], together=True) == [0, 0]
    assert match_results(needed, [table([[2, "b"], [1, "a"]])]) == [None, None]
    assert match_results(needed, [table([[9, "b"], [1, "a"]])], together=True) == [None, None]


@pytest.mark.parametrize("bad", [None, 1, [1]])
def test_anything_but_a_table_is_refused(bad):
    for use in (
        fingerprint,
        lambda x: same_result(x, table([[1]])),
        lambda x: match_results([table([[1]])], [x]),
    ):
        with pytest.raises(TypeError):
            use(bad)
