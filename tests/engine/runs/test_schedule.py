import random
from collections import Counter
from itertools import groupby

import pytest

from vakra_engine.data.records import TaskKey
from vakra_engine.runs import schedule
from vakra_engine.runs.confidence import ConfidenceSequence

SIZES = {(1, "a"): 400, (2, "a"): 90, (3, "a"): 33, (2, "b"): 200, (4, "c"): 5}
KEYS = [TaskKey(*stratum, f"t{n}") for stratum, size in SIZES.items() for n in range(size)]


def strata(keys):
    return Counter((key.capability_id, key.domain) for key in keys)


@pytest.mark.parametrize("length", [20, 100, 364, 700])
def test_every_prefix_holds_each_stratum_in_proportion(length):
    drawn = strata(schedule.stratified_order(KEYS, 3)[:length])
    for stratum, size in SIZES.items():
        assert drawn[stratum] == pytest.approx(length * size / len(KEYS), abs=2.5)


def test_the_order_follows_the_seed_and_not_the_files():
    order = schedule.stratified_order(KEYS, 1)
    assert order == schedule.stratified_order(KEYS[::-1], 1)
    assert set(order[:50]) != set(schedule.stratified_order(KEYS, 2)[:50])


def test_a_round_keeps_its_tasks_and_puts_each_domain_together():
    order = schedule.stratified_order(KEYS, 0)
    size = schedule.round_size(order)
    played = [key for block in schedule.blocks(order, size, 0) for key in block]
    assert len(order) > 10 * size
    for start in range(0, len(order), size):
        members = played[start : start + size]
        assert sorted(members) == sorted(order[start : start + size])
        stretches = [tools for tools, _ in groupby(members, lambda key: (key.capability_id == 1, key.domain))]
        assert len(stretches) == len(set(stretches))


@pytest.mark.parametrize("passing", [12, 100, 200])
def test_the_interval_rarely_misses_at_any_of_its_looks(passing):
    generator, misses = random.Random(passing), 0
    population = [1.0] * passing + [0.0] * (200 - passing)
    for _ in range(100):
        generator.shuffle(population)
        sequence = ConfidenceSequence(200, 0.2)
        for value in population[:150]:
            sequence.add(value)
        misses += not sequence.low <= passing / 200 + 1e-9 <= sequence.high + 2e-9  # it only ever narrows
        assert sequence.high - sequence.low < 0.2
    assert misses <= 7
