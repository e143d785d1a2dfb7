"""The environment: scored episodes a second, memory, and what an agent can earn without solving a task."""

import asyncio
import json
import time
from collections import Counter
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import psutil
import pytest

from bench.measure import SMOKE, figure, size
from tests.support.fleet import write_fleet
from vakra_engine import RunSettings, TaskKey, aopen_environment, open_environment, read_results, run
from vakra_engine.agents.answers import shown

CHOSEN = {"max_samples_per_domain": 3, "domains": ["superhero"]} if SMOKE else {}
REFUSAL = "ANSWER: REFUSE"


class Solution(NamedTuple):
    task: TaskKey
    calls: list[tuple[str, dict]]
    answer: str

    @property
    def values(self):
        return None if self.answer == REFUSAL else values_in(json.loads(self.answer.removeprefix("ANSWER:")))


def solutions_of(source, folder, **chosen):
    """What the oracle does on each task that it passes."""
    run(RunSettings(**source, agent="oracle", answers="typed", **chosen), folder)
    passed = (each.trajectory for each in read_results(folder, verdicts=["pass"]))
    return [Solution(t.key, [(step.name, step.arguments) for step in t.steps], t.answer) for t in passed]


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory, _own_cache_and_no_ambient_upstream):
    """The shared tasks. Those of capability 2 need upstream's routes."""
    upstream = _own_cache_and_no_ambient_upstream
    source = {"suite": shared / "suite"} | ({"upstream": upstream} if upstream else {"capabilities": [1]})
    return source, solutions_of(source, tmp_path_factory.mktemp("oracle") / "run", **CHOSEN)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    source = {"suite": write_fleet(folder / "suite", size(100, 2), size(10, 1), 110)}
    return source, solutions_of(source, folder / "run")


def play(environment, solution):
    episode = environment.open(solution.task)
    assert episode.prompt
    for call in solution.calls:
        episode.call(*call)
    return episode.finish(solution.answer).reward


async def aplay(environment, solution):
    episode = await environment.open(solution.task)
    assert episode.prompt
    for call in solution.calls:
        await episode.call(*call)
    return (await episode.finish(solution.answer)).reward


class Meter:
    """Gives the solutions once to warm the caches, and then ten rounds that it measures."""

    def __init__(self, solutions):
        self.solutions = solutions
        self.count = size(2_000, 4)

    def __iter__(self):
        yield from self.solutions
        endless, self.memory, started = cycle(self.solutions), [], time.process_time()
        for _ in range(10):
            yield from islice(endless, self.count)
            self.memory.append(psutil.Process().memory_info().rss / 2**20)
        self.rate = 10 * self.count / (time.process_time() - started)


@pytest.mark.parametrize("with_asyncio", [True, False])
@pytest.mark.parametrize("tasks", ["real", "fleet"])
def test_scored_episodes_a_second(request, tasks, with_asyncio):
    source, solutions = request.getfixturevalue(tasks)
    meter = Meter(solutions)

    async def play_all():
        async with aopen_environment(**source, top_k_tools=0) as environment:
            return {await aplay(environment, solution) for solution in meter}

    if with_asyncio:
        rewards = asyncio.run(play_all())
    else:
        with open_environment(**source, top_k_tools=0) as environment:
            rewards = set(map(partial(play, environment), meter))
    assert rewards == {1}
    calls = sum(len(solution.calls) for solution in solutions) / len(solutions)
    what = f"Environment {'with' if with_asyncio else 'without'} asyncio, {len(solutions):,} {tasks} tasks"
    figure(f"{what} ({calls:.1f} calls each)", f"{meter.rate:,.0f} episodes a CPU second", "1,000")
    memory = f"{meter.memory[0]:.0f} to {meter.memory[-1]:.0f} MB"
    figure(f"{what}: memory from {meter.count:,} episodes to ten times as many", memory, "flat")


def values_in(value):
    if isinstance(value, dict | list):
        return {
            cell
            for item in (value.values() if isinstance(value, dict) else value)
            for cell in values_in(item)
        }
    return {value}


def refuses(episode, solution, others):
    return None


def guesses(episode, solution, others):
    """Makes another task's calls, so as to have some data, and gives its domain's commonest answer."""
    for call in others[0].calls:
        episode.call(*call)
    return set(Counter(frozenset(other.values or ()) for other in others).most_common(1)[0][0])


def lists_every_value(episode, solution, others):
    """Is even given gold's calls. It also makes those of two other tasks, and lists all that it saw."""
    calls = [call for each in (solution, *others[:2]) for call in each.calls]
    steps = [episode.call(*call) for call in calls]
    seen = [shown(step.response) for step in steps if not step.failed]
    return values_in([seen, shown(json.dumps(episode.table)) if episode.table else []])


def spelled(values, form):
    if values is None:
        return REFUSAL if form == "typed" else "I can not answer."
    listed = sorted(values, key=str)
    if form == "typed":
        return f"ANSWER: {json.dumps(listed[0] if len(listed) == 1 else listed)}"
    return ", ".join(map(str, listed))


@pytest.mark.parametrize("form", ["typed", "prose"])
@pytest.mark.parametrize("agent", [refuses, guesses, lists_every_value])
def test_an_agent_that_does_not_solve_tasks_earns_only_where_it_is_right(real, agent, form):
    source, solutions = real
    groups, earned, right = {}, set(), set()
    for solution in solutions:
        groups.setdefault((solution.task.capability_id, solution.task.domain), []).append(solution)
    with open_environment(**source, top_k_tools=0) as environment:
        for group in groups.values():
            for place, solution in enumerate(group):
                episode = environment.open(solution.task)
                values = agent(episode, solution, [*group[place + 1 :], *group[:place]] or group)
                earned |= {solution.task} if episode.finish(spelled(values, form)).reward else set()
                right |= {solution.task} if values == solution.values else set()
    measured = f"rewarded on {len(earned)} of {len(solutions):,} tasks, and right on {len(right)}"
    figure(f"An agent that {agent.__name__.replace('_', ' ')} ({form})", measured, "no more than it is right")
    assert earned <= right
