import json
from itertools import groupby

import numpy as np
import pytest

from tests.support.command import vakra
from tests.support.fleet import fleet_script, question, stored, write_fleet
from tests.support.model_server import ModelServer, Script, raw, say
from vakra_engine import RunOptions, RunSettings, VakraError, build_report, run_sweep
from vakra_engine.runs.sweep.elimination import Elimination, round_ends

TASKS = 200


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return write_fleet(tmp_path_factory.mktemp("fleet"), TASKS)


def wrong_on(every):
    """Plays the fleet, but gives up on one more task in `every`."""
    script = fleet_script(TASKS)
    script.by_question.update({question(n): [say("No idea.")] for n in range(1, TASKS, every)})
    return script


def statuses(result):
    return [placing.status for placing in result.decision.placings]


def decided(scores, margin):
    test, start = Elimination(len(scores), margin), 0
    for end in round_ends(scores.shape[1]):
        test.add_round(scores[test.remaining, start:end])
        if test.winner is not None:
            break
        start = end
    return test, end


def test_equal_runs_are_rarely_dropped_however_often_they_are_looked_at():
    random, dropped = np.random.default_rng(0), 0
    for _ in range(200):
        test = Elimination(3, 0)
        for scores in (random.random((30, 3, 10)) < 0.4).astype(float):
            test.add_round(scores[test.remaining])
        dropped += len(test.remaining) < 3
    assert dropped <= 10


def test_runs_that_always_agree_end_within_the_margin_and_never_without_one():
    scores = np.tile(np.arange(3_000) % 2.0, (3, 1))
    (with_margin, end), (without, _) = decided(scores, 0.02), decided(scores, 0)
    assert (with_margin.winner, with_margin.remaining, end) == (0, [0, 1, 2], 486)
    assert (without.winner, without.remaining) == (None, [0, 1, 2])


def test_a_task_without_a_fair_try_is_no_evidence_either_way():
    scores = np.ones((2, 3_000))
    scores[1, 10:] = np.nan
    test, _ = decided(scores, 0.02)
    assert (test.winner, test.remaining, test.lead(0, 1)) == (None, [0, 1], 0)


def test_the_worst_is_dropped_first_and_a_repeated_sweep_plays_nothing(suite, tmp_path):
    with ModelServer(wrong_on(4)) as fair, ModelServer(fleet_script(TASKS)) as good:
        runs = [
            RunSettings(suite=suite, model=fair.settings(model="fair")),
            RunSettings(suite=suite, agent="lexical"),
            RunSettings(suite=suite, model=good.settings(model="good")),
        ]
        result = run_sweep(runs, tmp_path, until_decided=True, margin=0)
        again = run_sweep(runs, tmp_path, until_decided=True, margin=0)
    assert result.decision.winner == "openai/good" and statuses(result) == ["dropped", "dropped", "winner"]
    played = [run.result.played for run in result.runs]
    assert played[1] == 32 < played[0] == played[2] < TASKS and result.complete
    assert again.decision == result.decision and not any(run.result.played for run in again.runs)
    keys = [{trajectory.key for trajectory, _ in stored(folder)} for folder in result.folders]
    assert keys[1] < keys[0] == keys[2]
    assert "not the best" in build_report(result.folders[0]).warnings[0]


def test_a_sweep_that_ran_out_of_money_goes_on_to_the_same_decision(suite, tmp_path):
    with ModelServer(wrong_on(4)) as fair, ModelServer(fleet_script(TASKS)) as good:
        runs = [
            RunSettings(suite=suite, model=server.settings(model=name, input_price=price, output_price=price))
            for server, name, price in ((fair, "cheap", 1), (good, "dear", 10))
        ]
        stopped = run_sweep(runs, tmp_path, RunOptions(max_cost=0.3), until_decided=True)
        spent = sum(build_report(folder).usage.cost for folder in stopped.folders)
        resumed = run_sweep(runs, tmp_path, until_decided=True)
        fresh = run_sweep(runs, tmp_path / "fresh", until_decided=True)
    assert 0.3 <= spent < 0.32 and stopped.decision.winner is None and not stopped.complete
    assert resumed.decision == fresh.decision and resumed.decision.winner == "openai/dear"


def test_a_round_begins_with_the_local_model_that_is_loaded(suite, tmp_path):
    with ModelServer(Script([say("No idea.")], models=("a", "b"))) as server:
        runs = [RunSettings(suite=suite, model=server.settings("ollama", model=name)) for name in "ab"]
        result = run_sweep(runs, tmp_path, RunOptions(sample=96), until_decided=True)
        events = server.stats()["events"]
    turns = [(name, len(list(turn))) for name, turn in groupby(each["model"] for each in server.requests)]
    assert turns == [("a", 32), ("b", 64), ("a", 64), ("b", 32)]
    assert [name for event, name in events if event == "unload"] == list("abab")
    assert result.decision.winner is None and statuses(result) == ["leader", "within_margin"]


@pytest.mark.parametrize("status", [401, 500])
def test_a_run_whose_server_fails_is_not_beaten(suite, status, tmp_path):
    with ModelServer(Script([raw("no", status)])) as server:
        failing = RunSettings(suite=suite, model=server.settings(retries=0))
        result = run_sweep([failing, RunSettings(suite=suite, agent="oracle")], tmp_path, until_decided=True)
    assert statuses(result)[0] == "failed" and result.decision.winner is None and not result.complete


def test_the_command_names_the_winner(suite, tmp_path):
    flags = ["--suite", suite, "--output", tmp_path, "--agent", "lexical", "--agent", "oracle"]
    shown = vakra("sweep", *flags, "--until-decided").stdout
    assert "Winner: oracle. After 32 tasks it is the best" in shown and "64 of 400" in shown
    (tmp_path / "sweep.toml").write_text("until-decided = true\nmargin = 5")
    decision = json.loads(vakra("sweep", tmp_path / "sweep.toml", *flags, "--json").stdout)["decision"]
    assert (decision["winner"], decision["margin"]) == ("oracle", 0.05)


@pytest.mark.parametrize(
    ("second", "arguments", "message"),
    [
        ({}, {"margin": 2}, "without --until-decided"),
        ({}, {"until_decided": True, "margin": float("nan")}, "cannot be nan"),
        ({}, {"until_decided": True, "options": RunOptions(until_ci=0.1)}, "two stopping rules"),
        ({"seed": 1}, {"until_decided": True}, "same tasks"),
        (None, {"until_decided": True}, "two or more"),
    ],
)
def test_what_cannot_be_decided_is_refused_at_once(suite, second, arguments, message, tmp_path):
    runs = [RunSettings(suite=suite, agent="oracle")]
    runs += [] if second is None else [RunSettings(suite=suite, agent="lexical", **second)]
    with pytest.raises(VakraError, match=message):
        run_sweep(runs, tmp_path, **arguments)
    assert not list(tmp_path.iterdir())
