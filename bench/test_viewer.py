"""How fast the viewer's pages answer with 50,000 trajectories in a run."""

import json
import os
import time
from statistics import median_low

import psutil
import pytest
from msgspec.structs import replace

from bench.measure import figure, size
from tests.support.stored_runs import result, store_run, varied_results
from tests.support.suites import write_chaining_suite
from tests.support.viewer import viewing
from vakra_engine.store.records import Step
from vakra_engine.viewer.query import task_state, url

TRAJECTORIES = size(50_000, 300)
TASK = task_state(next(varied_results(1, domains=62))[0].key)
PAGES = {
    "leaderboard": "/",
    "run": "/run?run=one",
    "tasks": "/tasks?run=one",
    "last page of tasks": "/tasks?run=one&order=slowest&page=99999",
    "filtered tasks": "/tasks?run=one&verdict=fail&cause=argument_value&domain=domain_7",
    "search": "/tasks?run=one&q=customer+4999",
    "search in another script": "/tasks?run=one&q=%C3%A9t%C3%A9",
    "run with faults": "/run?run=other",
    "trajectory": url("/trajectory", TASK, run="one"),
    "5 MB result": "/trajectory?run=huge&capability=2&domain=books&uuid=0",
    "compare": "/compare?baseline=one&run=other",
    "explorer": "/explorer?tool=filter_data",
    "flipped task": url("/compare/task", TASK, baseline="one", run="other"),
}


def with_a_fault(trajectory, verdict):
    first = trajectory.steps[0]
    blocked = Step(first.name, first.arguments, "Try again.", failed=True, fault="transient")
    return (
        replace(trajectory, steps=(blocked, *trajectory.steps)) if len(trajectory.steps) > 3 else trajectory
    ), verdict


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Every trajectory is a task of its own, which is the most work for grouping and pairing."""
    folder = tmp_path_factory.mktemp("runs")
    store_run(folder / "one", varied_results(TRAJECTORIES, domains=62))
    others = varied_results(TRAJECTORIES, domains=62, skill=0.5, seed=1)
    store_run(folder / "other", (with_a_fault(*found) for found in others), faults="transient")
    rows = json.dumps({"rows": [[number, "x" * 40] for number in range(100_000)]})
    store_run(folder / "huge", [result(0, steps=(Step("many_rows", {}, rows),))])
    return folder


@pytest.fixture(scope="module")
def viewer(runs, tmp_path_factory):
    with viewing(runs, "--suite", write_chaining_suite(tmp_path_factory.mktemp("suite"))) as started:
        yield started


def timed(viewer, path):
    """Milliseconds of waiting, and of the server's CPU."""
    process = psutil.Process(viewer.pid)
    cpu, started = sum(process.cpu_times()[:2]), time.perf_counter()
    assert viewer.get(path).status == 200
    return (time.perf_counter() - started) * 1000, (sum(process.cpu_times()[:2]) - cpu) * 1000


def report_visits(benchmark, viewer, runs, path, name, target):
    def first_visit():
        for store in runs.glob("*/run.sqlite"):
            os.utime(store)  # drops all that the viewer remembers of the run
        firsts.append(timed(viewer, path))

    firsts = []
    benchmark.pedantic(first_visit, rounds=size(5, 1))
    costs = {"first visit": median_low(firsts), "slowest": max(firsts), "repeat": timed(viewer, path)}
    figure(
        f"Viewer, {name}, {TRAJECTORIES:,} trajectories a run",
        "; ".join(f"{when} {wall:.0f} ms ({cpu:.0f} CPU)" for when, (wall, cpu) in costs.items()),
        target,
    )


@pytest.mark.parametrize("name", PAGES)
def test_page(benchmark, viewer, runs, name):
    report_visits(benchmark, viewer, runs, PAGES[name], name, "300 ms")


def test_the_part_on_faults(benchmark, viewer, runs):
    report_visits(
        benchmark, viewer, runs, "/run?run=other&faults=1", "the part on faults, which follows its page", ""
    )
