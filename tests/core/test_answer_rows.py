"""The compiled pairing of a typed answer's rows, against a plain twin."""

import math

import pytest

from tests.support.columns import seeds
from vakra_engine._core.answer_rows import GoldRows, states_number

NUMBERS = [
    0,
    1,
    2,
    12,
    4_024_000,
    0.004,
    0.034,
    1.231,
    1.232,
    1.25,
    1.96,
    11.6,
    12.0,
    -1.234,
    164.82,
    math.inf,
]
STEPS = [1, 0.1, 0.01, 0.001, 10_000]


def plain_states(value, step, gold):
    if value == gold or (isinstance(gold, float) and math.isclose(value, gold, rel_tol=1e-9)):
        return True
    error = abs(value - gold)
    if not math.isfinite(error) or error > step * 0.5000001 or value == 0:
        return False
    digits = round(abs(value) / step)
    if step > 1:
        return digits >= 100
    return isinstance(gold, float) and (digits >= 10 or step <= 0.01 or error <= 0.02 * abs(gold))


def plain_states_row(given, gold):
    return len(given) == len(gold) and all(
        a == b if isinstance(a, str) or isinstance(b, str) else plain_states(*a, b)
        for a, b in zip(given, gold, strict=True)
    )


def plain_pair(gold, given):
    exact = [tuple(key if isinstance(key, str) else key[0] for key in row) for row in given]
    places = [gold.index(row) if row in gold else -1 for row in exact]
    steps = [[key[1] for key in row if not isinstance(key, str)] for row in given]
    taken = set(places)
    rest = [at for at, place in enumerate(places) if steps[at] and (place < 0 or place in places[:at])]
    for at in sorted(rest, key=lambda at: max(steps[at])):
        slots = [slot for slot, key in enumerate(given[at]) if not isinstance(key, str)]
        alike = [row for row in gold if words(row) == words(given[at])]
        slot = max(slots, key=lambda slot: len({row[slot] for row in alike}))
        stated = sorted((row[slot], gold.index(row)) for row in alike if plain_states_row(given[at], row))
        free = [place for _, place in stated if place not in taken]
        if free or (stated and places[at] < 0):
            places[at] = free[0] if free else stated[0][1]
            taken.add(places[at])
    return places


def words(row):
    return [key if isinstance(key, str) else None for key in row]


def written(number, chance):
    step = chance.choice(STEPS)
    return (round(number, -round(math.log10(step))) + chance.choice([0, 0, 0, step]), step)


def test_a_number_is_compared_as_its_twin_does():
    outcomes = set()
    for chance in seeds(3_000):
        gold = chance.choice([*NUMBERS, chance.uniform(-3, 3), chance.uniform(0, 1e7)])
        outcomes.add(outcome := states_number(*(given := written(gold, chance)), gold))
        assert outcome == plain_states(*given, gold), (given, gold)
    assert outcomes == {True, False}


def test_rows_are_paired_as_their_twin_does():
    paired = set()
    for chance in seeds(2_000):
        pools = [chance.sample([*NUMBERS, "a", "b", "12"], 4) for _ in range(chance.randint(1, 3))]
        gold = list(dict.fromkeys(tuple(map(chance.choice, pools)) for _ in range(chance.randint(1, 8))))
        given = [
            tuple(key if isinstance(key, str) else written(key, chance) for key in row)
            for row in chance.choices(gold, k=chance.randrange(10))
        ]
        places = GoldRows(gold).pair(given)
        assert places == plain_pair(gold, given), (gold, given)
        paired.update(place >= 0 for place in places)
    assert paired == {True, False}


@pytest.mark.parametrize(
    ("gold", "given", "places"),
    [
        ([(1.231,), (1.232,)], [((1.23, 0.01),), ((1.23, 0.01),), ((1.23, 0.01),)], [0, 1, 0]),
        ([(1.23,), (1.24,)], [((1.2, 0.1),), ((1.23, 0.01),)], [1, 0]),
        ([(2**63,), (10**400,)], [((2**63 + 1, 1),), ((10**400 + 1, 1),), ((10**400, 1),)], [-1, -1, 1]),
    ],
)
def test_values_that_round_alike_or_overflow_a_float_stay_apart(gold, given, places):
    assert GoldRows(gold).pair(given) == places
