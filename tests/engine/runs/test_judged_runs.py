"""A run's side of the judge: it is tried first, and on the model's own server it works afterwards."""

from itertools import groupby

import pytest
from msgspec import structs

from tests.support.fleet import fleet_script, question, stored
from tests.support.model_server import ModelServer, Script, raw, say
from vakra_engine import RunOptions, RunSettings, ScoringSettings, VakraError, build_report, run, run_sweep

YES = '{"reason": "It agrees.", "verdict": "yes"}'
TURNS = fleet_script(20).by_question


def agent_and_judge(request):
    """The agent makes gold's calls, and then answers in words that only a judge can read."""
    if request["model"] == "judge":
        return say(YES)
    made = sum(message["role"] == "assistant" for message in request["messages"])
    number = next(n for n in range(20) if question(n) in str(request["messages"]))
    return TURNS[question(number)][made] if made < 3 else say("そこには十万ほどの係留場所があります。")


def judged(server, fleet, model="a"):
    scoring = ScoringSettings(judge_model="judge", judge_base_url=server.url)
    return RunSettings(suite=fleet, model=server.settings("ollama", model=model), scoring=scoring)


def turns(server):
    return [name for name, _ in groupby(request["model"] for request in server.requests)]


def verdicts(folder):
    return {(verdict.outcome, verdict.awaits_judge) for _, verdict in stored(folder)}


def test_a_judge_that_cannot_answer_stops_a_run_or_a_sweep_before_it_spends(fleet, tmp_path):
    with ModelServer(fleet_script(20)) as agent, ModelServer(Script([raw("no", 401)])) as judge:
        scoring = ScoringSettings(judge_provider="openai", judge_model="j", judge_base_url=judge.url + "/v1")
        runs = [RunSettings(suite=fleet, model=agent.settings(model=name), scoring=scoring) for name in "ab"]
        with pytest.raises(VakraError, match="401"):
            run(runs[0], tmp_path / "run")
        with pytest.raises(VakraError, match="401"):
            run_sweep(runs, tmp_path)
    assert (len(agent.received), len(judge.received), list(tmp_path.iterdir())) == (0, 2, [])


def test_a_local_judge_works_after_the_model_is_unloaded(fleet, tmp_path):
    with ModelServer(respond=agent_and_judge) as server:
        result = run(judged(server, fleet), tmp_path, RunOptions(sample=8))
        asked = len(server.received)
        assert run(judged(server, fleet), tmp_path, RunOptions(sample=8)).passed == result.passed == 8
        events = server.stats()["events"]
    assert turns(server) == ["judge", "a", "judge"] and len(server.received) == asked
    assert events.index(["unload", "a"]) < len(events) - 1 and verdicts(tmp_path) == {("pass", False)}


def test_a_run_that_stopped_before_its_judge_is_finished_by_repeating_it(fleet, tmp_path):
    is_up = False

    def respond(request):
        if request["model"] == "judge" and "a" in turns(server) and not is_up:
            return raw({"error": {"message": "Unsupported parameter: 'seed'", "param": "seed"}}, 400)
        return agent_and_judge(request)

    with ModelServer(respond=respond) as server:
        settings = judged(server, fleet)
        settings = structs.replace(settings, scoring=structs.replace(settings.scoring, judge_seed=1))
        with pytest.raises(VakraError, match="seed"):
            run(settings, tmp_path, RunOptions(sample=4))
        assert verdicts(tmp_path) == {("undecided", True)}
        is_up = True
        result = run(settings, tmp_path, RunOptions(sample=4))
    assert (result.played, result.passed) == (0, 4)


def test_an_interval_is_of_the_judge_s_verdicts(fleet, tmp_path):
    with ModelServer(respond=agent_and_judge) as server:
        result = run(judged(server, fleet), tmp_path, RunOptions(until_ci=0.4))
    assert result.stopped == "interval" and result.passed == result.finished
    assert "to 100.0%" in build_report(tmp_path).warnings[0]


def test_a_sweep_s_judge_works_once_after_all_of_its_models(fleet, tmp_path):
    with ModelServer(respond=agent_and_judge) as server:
        result = run_sweep([judged(server, fleet, name) for name in "ab"], tmp_path, RunOptions(sample=4))
    assert turns(server) == ["judge", "a", "b", "judge"]
    assert [(each.result.played, each.result.passed) for each in result.runs] == [(4, 4)] * 2


def test_a_setting_that_the_server_refuses_stops_the_run_and_leaves_no_errors(fleet, tmp_path):
    refusal = {"message": "Unsupported value: 'temperature' does not support 0.5", "param": "temperature"}
    refusing = ModelServer(Script([raw({"error": refusal}, 400)]))
    with refusing as server, pytest.raises(VakraError, match="--temperature"):
        run(RunSettings(suite=fleet, model=server.settings(temperature=0.5)), tmp_path / "run")
    assert not (tmp_path / "run").exists()
