import asyncio
import json
from collections import Counter
from itertools import pairwise

import anyio
import pytest
from msgspec import structs

from tests.support.fleet import fleet_script, question, results, stored, write_fleet
from tests.support.model_server import ModelServer, Script, raw, say
from tests.support.suites import gold_record, input_record, write_chaining_suite, write_records
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.reports.summary import build_report
from vakra_engine.runs import RunOptions, RunSettings, arun, run
from vakra_engine.runs.estimate import estimate
from vakra_engine.runs.settings import DEFAULTS, Defaults
from vakra_engine.store.reader import RunReader

PRICES = {"input_price": 10.0, "output_price": 100.0}


def test_a_model_is_played_scored_and_stored(fleet, tmp_path):
    with ModelServer(fleet_script(20)) as server:
        result = run(RunSettings(suite=fleet, model=server.settings(), trials=2), tmp_path)
    assert (result.finished, result.passed, result.errors, result.complete) == (120, 90, 0, True)
    trajectory, _ = stored(tmp_path)[0]
    assert [step.turn for step in trajectory.steps] == [0, 1, 2]
    assert trajectory.usage.requests == len(trajectory.turns) == 4
    assert trajectory.offered == ("get_port_by_boat", "get_island_by_port", "get_berths_by_island")


def test_a_finished_run_needs_no_server_and_asks_nothing_again(fleet, tmp_path):
    with ModelServer(fleet_script(20)) as server:
        settings = RunSettings(suite=fleet, model=server.settings())
        run(settings, tmp_path)
    again = run(settings, tmp_path)
    assert (again.played, again.finished, again.complete) == (0, 60, True)


def test_a_sample_is_stratified_and_can_be_extended(fleet, tmp_path):
    settings = RunSettings(suite=fleet, agent="oracle")
    assert run(settings, tmp_path, RunOptions(sample=12)).complete
    assert set(Counter(t.key.domain for t, _ in stored(tmp_path)).values()) == {4}
    assert build_report(tmp_path).complete
    assert run(settings, tmp_path, RunOptions(sample=30)).played == 18
    assert run(settings, tmp_path, RunOptions(sample=6)).planned == 30


def test_the_default_folder_follows_the_settings_but_not_the_options(fleet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = RunSettings(suite=fleet, agent="oracle", domains=["sea_1"])
    folder = run(settings).folder
    assert folder.parent.name == "runs" and folder.name.startswith("oracle_") and "sea_1" in folder.name
    assert run(settings, options=RunOptions(concurrency=1)).folder == folder
    assert run(structs.replace(settings, top_k_tools=50)).folder != folder


def test_a_new_run_that_asks_for_an_old_default_is_not_taken_for_an_old_run(fleet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULTS, max(DEFAULTS) + 1, Defaults(top_k_tools=2))
    with ModelServer(fleet_script(20)) as server:
        settings = RunSettings(suite=fleet, model=server.settings())
        asked = run(structs.replace(settings, top_k_tools=128), options=RunOptions(sample=1))
        plain = run(settings, options=RunOptions(sample=1))
    assert [len(stored(each.folder)[0][0].offered) for each in (asked, plain)] == [3, 2]


def test_one_pass_and_nine_server_errors_are_ten_percent_until_resumed(tmp_path):
    suite, script = write_fleet(tmp_path / "suite", 10), fleet_script(10)
    good = dict(script.by_question)
    script.by_question.update({question(n): [raw("down", 503)] for n in range(10) if n != 1})
    with ModelServer(script) as server:
        settings = RunSettings(suite=suite, model=server.settings(retries=0))
        first = run(settings, tmp_path / "run")
        report = build_report(tmp_path / "run")
        script.by_question.update(good)
        second = run(settings, tmp_path / "run")
    assert (first.errors, first.complete, report.overall.accuracy, report.complete) == (9, False, 0.1, False)
    assert (second.played, second.errors, second.passed) == (9, 0, 7)


def test_other_errors_are_played_again_only_when_asked(tmp_path):
    suite, script = write_fleet(tmp_path / "suite", 6), fleet_script(6)
    good = script.by_question[question(1)]
    script.by_question[question(1)] = [raw({"error": "the input length exceeds the context length"}, 400)]
    with ModelServer(script) as server:
        settings = RunSettings(suite=suite, model=server.settings("ollama"))
        assert run(settings, tmp_path / "run").errors == 1
        script.by_question[question(1)] = good
        assert run(settings, tmp_path / "run").played == 0
        retried = run(settings, tmp_path / "run", RunOptions(retry_errors=True))
    assert (retried.played, retried.errors) == (1, 0)


def test_max_cost_is_passed_by_at_most_one_task_and_counts_earlier_attempts(fleet, tmp_path):
    with ModelServer(fleet_script(20)) as server:
        settings = RunSettings(suite=fleet, model=server.settings(concurrency=50, **PRICES))
        result = run(settings, tmp_path, RunOptions(max_cost=0.3))
        again = run(settings, tmp_path, RunOptions(max_cost=0.3))
    costs = [trajectory.usage.cost for trajectory, _ in stored(tmp_path)]
    assert 0.3 <= sum(costs) <= 0.3 + max(costs)
    assert (result.stopped, result.complete, again.played) == ("cost", False, 0)


def test_max_cost_is_refused_without_a_price(fleet, tmp_path):
    with ModelServer() as server, pytest.raises(VakraError, match="--input-price"):
        run(RunSettings(suite=fleet, model=server.settings()), tmp_path, RunOptions(max_cost=1))


def test_until_ci_stops_early_with_an_interval_that_holds_the_truth(tmp_path):
    suite = write_fleet(tmp_path / "suite", 400)
    with ModelServer(fleet_script(400)) as server:
        settings = RunSettings(suite=suite, model=server.settings(concurrency=4))
        result = run(settings, tmp_path / "run", RunOptions(until_ci=0.3))
        assert run(settings, tmp_path / "run", RunOptions(until_ci=0.3)).played == 0
    assert result.stopped == "interval" and result.complete and 20 < result.finished < 150
    with RunReader(tmp_path / "run") as reader:
        low, high = (float(word.strip("%,")) for word in reader.info.stopped.split() if "." in word)
    assert low < 75 < high <= low + 30.1


def test_concurrency_is_bounded_and_reached(fleet, tmp_path):
    with ModelServer(fleet_script(20, latency_s=0.02)) as server:
        run(RunSettings(suite=fleet, model=server.settings()), tmp_path, RunOptions(concurrency=12))
        assert server.stats()["peak_in_flight"] == 12


def test_tasks_that_share_tools_are_asked_together_with_the_same_bytes(fleet, tmp_path):
    with ModelServer(fleet_script(20)) as server:
        run(RunSettings(suite=fleet, model=server.settings(concurrency=1)), tmp_path)
    openings = [each.body.partition(b'"messages"')[0] for each in server.received]
    switches = sum(before != after for before, after in pairwise(openings))
    assert len(set(openings)) == 3 and switches <= 8


def test_a_model_pulled_again_is_not_mixed_into_a_run(fleet, tmp_path):
    with ModelServer(fleet_script(20)) as server:
        settings = RunSettings(suite=fleet, model=server.settings("ollama"))
        run(settings, tmp_path, RunOptions(sample=3))
        server.script.digest = "beef"
        for _ in range(2):
            with pytest.raises(VakraError, match="has changed"):
                run(settings, tmp_path)
    assert len(stored(tmp_path)) == 3


def test_a_refused_key_stops_at_once_and_leaves_no_run(fleet, tmp_path):
    with ModelServer(Script([raw({"error": {"message": "bad key"}}, 401)])) as server:
        with pytest.raises(VakraError, match="401"):
            run(RunSettings(suite=fleet, model=server.settings()), tmp_path / "run")
        assert len(server.received) < 10
    assert not (tmp_path / "run").exists()


def test_what_cancelled_tasks_spent_stays_in_the_total(fleet, tmp_path):
    script = fleet_script(20)
    for turns in script.by_question.values():
        turns[2] = structs.replace(turns[2], fault="hang")

    async def interrupted():
        async with anyio.create_task_group() as group:
            group.start_soon(arun, RunSettings(suite=fleet, model=server.settings(concurrency=2)), tmp_path)
            while len(server.received) < 6:
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()

    with ModelServer(script) as server:
        anyio.run(interrupted)
    assert stored(tmp_path) == [] and build_report(tmp_path).usage.output_tokens == 40


def test_bpo_is_not_run_and_the_rest_is(tmp_path):
    suite = write_fleet(tmp_path / "suite", 2)
    write_records(suite, 3, "input", [input_record("hr", domain="bpo")], "bpo")
    write_records(
        suite, 3, "output", [gold_record("hr", [{"name": "x", "arguments": {}}], 1, domain="bpo")], "bpo"
    )
    result = run(RunSettings(suite=suite, agent="oracle"), tmp_path / "run")
    assert (result.passed, result.errors) == (2, 1)
    assert stored(tmp_path / "run")[0][0].ending == "not_run"


def test_a_starting_table_that_cannot_be_built_costs_only_its_task(tmp_path):
    suite = write_chaining_suite(tmp_path / "suite")
    gold = suite / "train/capability_1_bi_apis/output/harbour.json"
    gold.write_text(
        gold.read_text().replace('"original_table_name": "boat"', '"original_table_name": "ship"', 1)
    )
    result = run(RunSettings(suite=suite, agent="oracle"), tmp_path / "run")
    assert (result.passed, result.errors) == (1, 1)
    assert any("ship" in trajectory.error for trajectory, _ in stored(tmp_path / "run"))


def test_faults_are_recorded_and_follow_their_seed(fleet, tmp_path):
    def play(name, seed):
        run(RunSettings(suite=fleet, agent="oracle", faults="transient", fault_seed=seed), tmp_path / name)
        return results(tmp_path / name)

    assert play("a", 1) == play("b", 1) != play("c", 2)
    assert any(step.fault for trajectory, _ in stored(tmp_path / "a") for step in trajectory.steps)


def test_run_works_inside_a_running_loop_as_in_a_notebook(fleet, tmp_path):
    async def cell():
        return run(RunSettings(suite=fleet, agent="oracle"), tmp_path, RunOptions(sample=3))

    assert asyncio.run(cell()).passed == 3


def test_a_dry_run_is_near_the_real_one_and_contacts_nobody(tmp_path):
    suite = write_fleet(tmp_path / "suite", 5, tools=40)
    with ModelServer(fleet_script(5)) as server:
        settings = RunSettings(suite=suite, trials=2, model=server.settings(context_size=1000, **PRICES))
        guess = estimate(settings)
        assert server.received == []
        run(settings, tmp_path / "run")
    used = build_report(tmp_path / "run").usage
    assert (guess.tasks, guess.requests, guess.tasks_over_context) == (5, len(server.received), 5)
    assert guess.input_tokens == pytest.approx(used.input_tokens, rel=0.3)
    assert guess.cost == pytest.approx((10 * guess.input_tokens + 100 * guess.output_tokens) / 1e6)


def test_a_split_without_gold_runs_but_not_with_the_oracle(tmp_path):
    suite = write_fleet(tmp_path / "suite", 2)
    next(suite.glob("train/*/output/*.json")).unlink()
    with ModelServer(Script([say("7")])) as server:
        assert run(RunSettings(suite=suite, model=server.settings()), tmp_path / "run").complete
    with pytest.raises(VakraError, match="The oracle repeats gold"):
        run(RunSettings(suite=suite, agent="oracle"), tmp_path / "oracle")


def test_no_key_or_attached_address_is_stored(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-secret-key-0123456789")
    with ModelServer(fleet_script(20)) as server:
        attach = ["bpo=http://127.0.0.1:1/mcp?token=the-secret-token"]
        run(RunSettings(suite=fleet, model=server.settings(), attach=attach), tmp_path, RunOptions(sample=2))
    assert "the-secret" in json.dumps(server.received[0].headers)
    assert not any(b"the-secret" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"trials": 0}, "--trials cannot be 0"),
        ({"timeout_s": float("nan")}, "--timeout cannot be nan"),
        ({"capabilities": [5]}, "no capability 5"),
        ({"rules": "oficial"}, "Did you mean 'official'"),
        ({"faults": "transent"}, "Did you mean 'transient'"),
        ({"agent": "react"}, "has no model"),
        ({"model": "qwen3:8b"}, "Give ModelSettings"),
        ({"trials": "3"}, "RunSettings.trials has a bad value. Expected `int`, got `str`"),
        ({"capabilities": [1, "2"]}, "RunSettings.capabilities has a bad value"),
        ({"suite": 7}, "RunSettings.suite has a bad value"),
    ],
)
def test_bad_settings_are_refused_when_they_are_made(values, message):
    with pytest.raises(VakraError, match=message):
        RunSettings(**{"agent": "oracle"} | values)
