"""The order in which a run does its tasks, and whether what it has done is a fair sample."""

import random
from itertools import groupby

import pytest

from tests.support.fleet import write_fleet
from vakra_engine import RunOptions, RunSettings, run
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.runs import schedule
from vakra_engine.runs.confidence import ConfidenceSequence
from vakra_engine.runs.rounds import tasks_for_interval
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import ModelTurn, Usage

DOMAINS, TASKS = 4, 40


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return write_fleet(tmp_path_factory.mktemp("rounds") / "suite", TASKS, domains=DOMAINS)


def play(suite, folder, stop_after=None, rules="corrected", **options):
    """Returns the tasks in the order played, and the size of the fair sample that the run records."""
    keys, limits = [], [stop_after]  # a plain value that the agent read would count as its code

    async def agent(episode):
        if len(keys) in limits:
            raise VakraError("Stopped.")
        keys.append(episode.task.key)
        episode.record(ModelTurn(usage=Usage(cost=0.01, requests=1)))
        return "ANSWER: 0"

    try:
        run(RunSettings(suite=suite, agent=agent, rules=rules), folder, RunOptions(concurrency=1, **options))
    except VakraError:
        assert len(keys) == stop_after
    with RunReader(folder) as reader:
        return keys, reader.info.fair_sample


def visits(keys):
    return len(list(groupby(key.domain for key in keys)))


def test_a_plain_run_visits_each_domain_once(suite, tmp_path):
    keys, fair = play(suite, tmp_path)
    assert (visits(keys), fair) == (DOMAINS, DOMAINS * TASKS)


def test_official_runs_keep_short_rounds(suite, tmp_path):
    keys, _ = play(suite, tmp_path, rules="official")
    order = schedule.stratified_order(keys, 0)
    assert keys == [key for block in schedule.blocks(order, DOMAINS * 8, 0) for key in block]


def test_an_interrupted_run_records_how_much_of_it_is_a_fair_sample(suite, tmp_path):
    assert play(suite, tmp_path, sample=20)[1] == 20
    assert 20 <= play(suite, tmp_path, stop_after=60)[1] < 20 + DOMAINS
    assert 20 <= play(suite, tmp_path, sample=10)[1] < 20 + DOMAINS
    assert play(suite, tmp_path)[1] == DOMAINS * TASKS


def test_a_run_that_stops_at_an_interval_is_one_whole_round(suite, tmp_path):
    keys, fair = play(suite, tmp_path, until_ci=0.3)
    assert fair == len(keys) < DOMAINS * TASKS / 2 and visits(keys) == DOMAINS


def test_a_run_that_stops_at_a_cost_is_a_fair_sample_in_few_rounds(suite, tmp_path):
    keys, fair = play(suite, tmp_path, max_cost=1.195)
    assert len(keys) == 120 and fair > 120 - 8 and visits(keys) <= 4 * DOMAINS


@pytest.mark.parametrize(("accuracy", "width"), [(0.05, 0.1), (0.35, 0.1), (0.35, 0.05), (0.5, 0.2)])
def test_the_tasks_that_an_interval_needs_are_foreseen(accuracy, width):
    population = [float(number < accuracy * 4_000) for number in range(4_000)]
    random.Random(0).shuffle(population)
    sequence, needed = ConfidenceSequence(len(population), width), 0
    while sequence.high - sequence.low > width:
        sequence.add(population[needed])
        needed += 1
    assert 0.9 < tasks_for_interval(width, accuracy, len(population)) / needed < 1.7
