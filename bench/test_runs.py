"""Whole runs: the engine's CPU and memory, with a scripted model in another process."""

import itertools
import json
import sys
import time
from pathlib import Path

import msgspec
import pytest

from bench.full_size_suite import full_size_suite
from bench.measure import SMOKE, figure, measure_process, size
from tests.support.command import VAKRA
from tests.support.fleet import WRONG_EVERY, fleet_script, write_fleet
from tests.support.model_server import ModelServer, Script, call, say
from vakra_engine.agents.episode_factory import open_episode_factory
from vakra_engine.agents.oracle import oracle
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.data.suite import Suite
from vakra_engine.reports.summary import build_report
from vakra_engine.runs import RunSettings, run
from vakra_engine.runs.settings import episode_settings

DOMAINS = size(10, 2)
TOOLS = 110


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / f"run{number}" for number in itertools.count())


def fleet(tmp_path, tasks, tools=TOOLS):
    """The suite, with its caches filled, and its number of tasks in a domain."""
    suite = write_fleet(tmp_path / f"suite{tasks}", tasks // DOMAINS, DOMAINS, tools)
    Suite(suite).keys()
    return suite, tasks // DOMAINS


def run_command(suite, folder, server, *flags):
    return measure_process([*VAKRA, "run", "--suite", suite, "--output", folder, *server.flags(), *flags])


def test_trajectories_stored_and_scored(benchmark, tmp_path, folders):
    suite, each = fleet(tmp_path, size(400, 8))
    with ModelServer(fleet_script(each), process=True) as server:
        settings = RunSettings(suite=suite, model=server.settings(concurrency=64))
        result = benchmark.pedantic(lambda: run(settings, next(folders)), rounds=size(7, 1), warmup_rounds=1)
    assert result.passed == result.finished - DOMAINS * each // WRONG_EVERY


@pytest.mark.parametrize("provider", ["openai", "ollama"])
def test_cpu_and_memory_as_tasks_grow(provider, tmp_path, folders):
    """Each task has three calls and an answer. No call, gold or reply is met twice."""
    counts, costs = (size(2_000, 8), size(20_000, 16)), []
    if SMOKE and provider == "ollama":
        pytest.skip("one provider is enough to show that this works")
    for count in counts:
        suite, each = fleet(tmp_path, count)
        with ModelServer(fleet_script(each), process=True) as server:
            command = [*VAKRA, "run", "--suite", suite, "--output", next(folders), *server.flags(provider)]
            costs.append(measure_process([*command, "--concurrency", 64]))
    few, many = costs
    each_ms = 1000 * many.cpu_s / counts[1]
    figure(
        f"Engine CPU for a trajectory ({provider}, {TOOLS} tools, whole process)",
        f"{each_ms:.2f} ms",
        "a hundredth of upstream's",
    )
    figure(f"Ten times the tasks ({provider}): CPU", f"{many.cpu_s / few.cpu_s:.1f} times", "12 times")
    figure(f"Ten times the tasks ({provider}): memory", f"{few.peak_mb:.0f} to {many.peak_mb:.0f} MB", "flat")


@pytest.mark.parametrize(("in_flight", "latency_s"), [(2_000, 2.0), (10_000, 2.0), (10_000, 10.0)])
def test_many_trajectories_in_flight(in_flight, latency_s, tmp_path, folders):
    """One core cannot send 5,000 requests a second, so only a slower model has 10,000 waiting at once."""
    if SMOKE and in_flight > 2_000:
        pytest.skip("the smallest case is enough to show that this works")
    suite, each = fleet(tmp_path, size(in_flight, 8))
    with ModelServer(fleet_script(each, latency_s=0.01 if SMOKE else latency_s), process=True) as server:
        settings = msgspec.json.encode(RunSettings(suite=suite, model=server.settings(concurrency=in_flight)))
        probe = Path(__file__).with_name("lag_probe.py")
        cost = measure_process([sys.executable, "-P", probe, settings.decode(), next(folders)])
        peak = server.stats()["peak_in_flight"]
    seen = json.loads(cost.stdout)
    assert seen["errors"] == 0
    figure(
        f"{in_flight:,} trajectories allowed in flight, {latency_s:g} s latency",
        f"{peak:,} requests at once, "
        f"{1000 * cost.cpu_s / in_flight:.2f} ms CPU each, {cost.peak_mb:.0f} MB, "
        f"loop lag {1000 * seen['p99_s']:.0f} ms at the 99th percentile (worst {1000 * seen['worst_s']:.0f})",
        "5 ms, 1,000 MB, 50 ms",
    )


def test_the_oracle_on_the_shared_chains(shared, folders, tmp_path):
    command = [*VAKRA, "run", "--suite", shared / "suite", "--capability_id", 1, "--agent", "oracle"]
    command += ["--domain", "disney", "--sample", 1] if SMOKE else []
    for caches in ("empty", "warm")[: size(2, 1)]:
        cost = measure_process(
            [*command, "--output", next(folders)], {"VAKRA_CACHE": str(tmp_path / "cache")}
        )
        measured = f"{cost.wall_s:.1f} s ({cost.cpu_s:.1f} s CPU), {cost.peak_mb:.0f} MB"
        figure(f"The oracle on 535 chains, {caches} cache", measured, "1,000 MB")


def test_a_full_size_sweep(folders):
    suite = full_size_suite(scale=0.01 if SMOKE else 1)
    script = run_to_end(lambda: gold_script(RunSettings(suite=suite, agent="oracle", top_k_tools=128)))
    folder = next(folders)
    if not SMOKE:  # a run also caches what it learns of the suite's files
        with ModelServer(script, process=True) as server:
            run_command(suite, next(folders), server, "--no-cache")
    with ModelServer(script, process=True) as server:
        began = time.time()
        cost = run_command(suite, folder, server, "--no-cache")
        first_request_s = server.stats()["first_request_at"] - began
    overall = build_report(folder).overall
    assert overall.accuracy > 0.9
    figure(
        f"A sweep of {overall.tasks:,} tasks, instant model, warm caches ({overall.passed:,} pass)",
        f"{cost.wall_s:.1f} s ({cost.cpu_s:.1f} s CPU), {cost.peak_mb:.0f} MB",
        "30 s, 1,500 MB",
    )
    figure("Its first model request", f"{first_request_s:.2f} s after the process starts", "1 s")


async def gold_script(settings):
    """A model that does what the oracle does, unless two domains share a question."""
    suite, script = Suite(settings.suite), Script()
    with open_episode_factory(episode_settings(settings), suite) as episodes:
        for key in suite.keys():
            episode = await episodes.set_up(suite.task(key), 0)
            answer = await oracle(episodes.toolbox, episode)
            turns = [*(call(step.name, step.arguments) for step in episode.steps), say(answer)]
            script.by_question[episode.prompt[-1].content] = turns
    return script
