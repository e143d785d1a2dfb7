"""The workloads of `make bench-check`. Each round is short, so that some round runs undisturbed.

This file is also run on the base commit's build, so it keeps to interfaces that rarely change.
"""

import itertools
import json
import os
import random
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from bench.measure import size
from tests.support.fleet import WRONG_EVERY, domain_name, fleet_script, write_fleet
from tests.support.model_server import ModelServer
from tests.support.prefix_cache import CachingServer
from tests.support.suites import DOMAIN, count_chain, gold_record, input_record, write_database, write_records
from vakra_engine import RunSettings, build_report, run, score_run
from vakra_engine._core.aggregates import aggregate
from vakra_engine._core.builder import column_from_values
from vakra_engine._core.distinct import distinct_rows
from vakra_engine._core.filters import select_compared
from vakra_engine._core.sorting import sorted_rows
from vakra_engine.data.rules import RULES
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.replay import replay_file
from vakra_engine.tool_runtime.toolbox import Toolbox

TASKS = size(48, 4)
PASSING = TASKS - TASKS // WRONG_EVERY
TOOLS = 110
PROMPT_CHARACTERS_A_SECOND = 4_000  # about 1,000 tokens


@pytest.fixture(autouse=True)
def _only_the_build_under_test_is_imported():
    """An editable install would otherwise supply, unseen, any module that the build lacks."""
    yield
    if build := os.environ.get("VAKRA_BENCH_BUILD"):
        modules = (module for name, module in sys.modules.items() if name.split(".")[0] == "vakra_engine")
        files = [Path(module.__file__ or module.__path__[0]) for module in modules]
        assert not [file for file in files if not file.is_relative_to(build)], f"not imported from {build}"


@pytest.fixture(autouse=True)
def _both_sides_use_aiohttp(monkeypatch):
    """The first release had a quicker client of its own for loopback, whose loss is an accepted cost."""
    with suppress(ImportError):
        monkeypatch.setattr("vakra_engine.models.http.is_loopback", lambda _: False)


def timed(benchmark, work, rounds):
    return benchmark.pedantic(work, rounds=size(rounds, 1), warmup_rounds=size(1, 0))


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    """Runs the suite against a scripted model in another process, into a new folder."""
    root, numbers = tmp_path_factory.mktemp("fleet"), itertools.count()
    suite = write_fleet(root / "suite", TASKS, tools=TOOLS)
    with ModelServer(fleet_script(TASKS), process=True) as server:

        def play(trials=1):
            folder = root / f"run{next(numbers)}"
            settings = RunSettings(suite=suite, model=server.settings(concurrency=16), trials=trials)
            assert run(settings, folder).passed == PASSING * trials
            return folder

        yield play


def chain(number):
    steps = [
        (
            "filter_data",
            "retrieved",
            {"key_name": "port", "value": f"Port {number % 40}", "condition": "equal_to"},
        ),
        ("sort_data", "filtered", {"key_name": "length", "ascending": False}),
        ("retrieve_data", "sorted", {"key_name": "name", "limit": 5}),
    ]
    calls = [{"name": "get_data", "arguments": {"tool_universe_id": "boats"}}]
    calls += [{"name": name, "arguments": {"data_label": f"{on}_data_1", **rest}} for name, on, rest in steps]
    return {"capability_id": 1, "domain": DOMAIN, "calls": calls}


def test_chain_replay(benchmark, tmp_path):
    with closing(sqlite3.connect(write_database(tmp_path))) as database, database:
        boats = ((f"Boat {n}", "sloop", n * 7919 % 1000 / 8, f"Port {n % 40}") for n in range(5_000))
        database.executemany("INSERT INTO boat VALUES (NULL, ?, ?, ?, ?)", boats)
    write_records(tmp_path, 1, "input", [input_record("boats")])
    write_records(tmp_path, 1, "output", [gold_record("boats", count_chain(), 5_003)])
    path = tmp_path / "chains.jsonl"
    path.write_text("".join(json.dumps(chain(number)) + "\n" for number in range(80)))
    with Toolbox(Suite(tmp_path), RULES["official"]) as toolbox:

        def texts():
            return [[reply.text for reply in replies] for replies in replay_file(toolbox, path)]

        played = timed(benchmark, texts, rounds=60)
    assert [json.loads(replies[-1])["num_records"] for replies in played] == [5] * 80


def test_kernels(benchmark):
    rows, chance = 50_000, random.Random(0)
    integers = [chance.randrange(rows // 5) for _ in range(rows)]
    floats, texts = [each / 7 for each in integers], [f"Boat {each % 1_000}" for each in integers]
    columns = [(column_from_values(values), values[0]) for values in (integers, floats, texts)]

    def work():
        for column, bound in columns:
            column.take(select_compared(column, "greater_than", bound))
            sorted_rows(column, True)
            distinct_rows(column)
        return [aggregate(column, name) for name in ("sum", "std", "max") for column, _ in columns[:2]]

    assert timed(benchmark, work, rounds=200)[0] == sum(integers)


def test_endpoint_calls(benchmark, tmp_path):
    """No call is made twice, so none is answered from the memo."""
    calls, rounds, numbers = size(250, 5), 60, itertools.count()
    suite = Suite(write_fleet(tmp_path, 1))
    with closing(sqlite3.connect(suite.database(domain_name(0)))) as database, database:
        rows = ((f"Boat {n}", f"Port {n}") for n in range(1, calls * (rounds + 1)))
        database.executemany("INSERT INTO mooring (boat, port) VALUES (?, ?)", rows)
    with Toolbox(suite, RULES["corrected"]) as toolbox:
        session = toolbox.session(2, domain_name(0))

        def work():
            return [session.call("get_port_by_boat", {"boat": f"Boat {next(numbers)}"}) for _ in range(calls)]

        assert all("Port " in reply.text for reply in timed(benchmark, work, rounds))


def test_whole_run(benchmark, play):
    timed(benchmark, play, rounds=15)


def test_model_work(benchmark, tmp_path):
    """Two domains need shortlists. What counts is the prompt that a one-slot cache has not seen."""
    tasks = size(40, 2)
    suite = write_fleet(tmp_path / "suite", tasks, domains=2, tools=200)
    with CachingServer(fleet_script(tasks)) as server:
        settings = RunSettings(suite=suite, model=server.settings(concurrency=1))
        assert benchmark.pedantic(run, (settings, tmp_path / "run")).complete
    benchmark.extra_info["model_s"] = sum(server.unseen) / (2 * tasks) / PROMPT_CHARACTERS_A_SECOND


def test_rescoring(benchmark, play):
    folder = play()
    timed(benchmark, lambda: score_run(folder), rounds=25)
    assert build_report(folder).overall.passed == PASSING


def test_report(benchmark, play):
    folder = play(trials=size(4, 1))
    assert timed(benchmark, lambda: build_report(folder), rounds=100).overall.accuracy == PASSING / TASKS
