import csv
import io
import json
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from typing import get_args

import numpy as np
import pytest
from msgspec.structs import astuple

from tests.support.command import vakra
from tests.support.fleet import fleet_script, write_fleet
from tests.support.model_server import ModelServer
from tests.support.stored_runs import result, store_run, varied_results
from vakra_engine import runs
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.reports.compare import compare_runs
from vakra_engine.reports.document import report_document, report_markdown, write_breakdowns_csv
from vakra_engine.reports.summary import build_report, standing_of
from vakra_engine.reports.wording import CAUSES, percent
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Cause, Step, Traits, Usage
from vakra_engine.store.writer import RunWriter

VARIED = list(varied_results(150, trials=2))


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    return store_run(tmp_path_factory.mktemp("runs") / "varied", VARIED)


@pytest.mark.parametrize(
    "name", ["hops", "chain_length", "family", "source_mix", "policy_form", "should_refuse"]
)
def test_each_breakdown_agrees_with_counting_the_verdicts(varied, name):
    tasks, passed = Counter(), Counter()
    for _, verdict in VARIED:
        if (value := getattr(verdict.traits, name)) is not None:
            value = str(int(value) if name == "should_refuse" else value)
            tasks[value] += 1
            passed[value] += verdict.outcome == "pass"
    found = {
        group.value: (group.score.passed, group.score.tasks) for group in build_report(varied).groups(name)
    }
    assert found == {value: (passed[value], count) for value, count in tasks.items()}


def test_each_domain_agrees_with_counting_the_verdicts(varied):
    passed = Counter(
        (t.key.capability_id, t.key.domain) for t, verdict in VARIED if verdict.outcome == "pass"
    )
    report = build_report(varied)
    assert (
        Counter({(cell.capability_id, cell.domain): cell.score.passed for cell in report.domains}) == passed
    )
    assert sum(group.score.tasks for group in report.groups("domain")) == len(VARIED)


def test_the_policy_check_is_called_unofficial_and_commands_stay_code_in_markdown(varied):
    markdown = report_markdown(build_report(varied))
    assert "unofficial" in markdown and " `vakra score RUN --judge-provider P" in markdown


@pytest.mark.parametrize("cause", ["too_large", "tool_timeout"])
def test_a_limit_of_the_engine_is_not_blamed_on_the_agent(tmp_path, cause):
    run = store_run(tmp_path / "run", [result(0, "error", verdict={"cause": cause})])
    markdown = report_markdown(build_report(run))
    assert "| Cause | Whose | Meaning | Tasks |" in markdown and f"| {cause} | set-up |" in markdown


def test_every_cause_has_its_wording():
    assert set(CAUSES) == set(get_args(Cause))


def test_a_standing_agrees_with_the_whole_report(varied):
    with RunReader(varied) as reader:
        standing, report = standing_of(reader), build_report(varied)
    assert standing.leaderboard == report.leaderboard
    assert astuple(standing.overall) == pytest.approx(astuple(report.overall))


def test_causes_tokens_and_latency_agree_with_the_trajectories(varied):
    report = build_report(varied)
    durations = [trajectory.duration_s for trajectory, _ in VARIED]
    assert {found.cause: found.tasks for found in report.causes} == Counter(
        v.cause for _, v in VARIED if v.cause
    )
    assert report.usage.input_tokens == sum(trajectory.usage.input_tokens for trajectory, _ in VARIED)
    assert report.usage.cost == pytest.approx(sum(trajectory.usage.cost for trajectory, _ in VARIED))
    assert (report.usage.latency.median, report.usage.latency.p95) == pytest.approx(
        np.percentile(durations, [50, 95])
    )


def test_errors_stay_in_the_denominator_and_undecided_tasks_give_an_upper_bound(tmp_path):
    undecided = result(2, "undecided", verdict={"cause": "final_response"})
    run = store_run(tmp_path / "run", [result(0), result(1, "fail"), undecided, result(3, "error")])
    report = build_report(run)
    assert (report.overall.accuracy, report.overall.upper_bound, report.complete) == (0.25, 0.5, False)
    assert {found.cause: found.tasks for found in report.causes} == {"final_response": 1, "server_error": 1}
    shown = vakra("report", run, expect=1).stdout
    assert "Accuracy 25.0%" in shown and "up to 50.0%" in shown
    assert "Incomplete: 1 task ended in an error" in shown and "corrected rules" in shown


@pytest.mark.parametrize(
    ("stopped", "words"), [("cost", "Stopped early (cost), after 1 of 9"), (None, "Unfinished: 1 of 9")]
)
def test_a_run_that_ended_early_says_so(tmp_path, stopped, words):
    report = build_report(store_run(tmp_path / "run", [result(0)], planned=9, stopped=stopped))
    assert not report.complete
    assert words in report.warnings[0]


@pytest.mark.parametrize("agent", ["oracle", "lexical"])
def test_a_built_in_agent_is_never_presented_as_a_model_whatever_its_label(tmp_path, agent):
    report = build_report(store_run(tmp_path / "run", [result(0)], agent=agent, model=None, label="gpt-9"))
    assert report.is_baseline
    assert agent in report.title and "not a model" in report.title


def test_a_rescored_run_names_the_rules_that_scored_it(tmp_path):
    report = build_report(store_run(tmp_path / "run", [result(0)], scored_under="official"))
    assert report.rules == "official"
    assert "Played under the corrected rules" in report.warnings[0]


def test_the_leaderboard_score_counts_multi_source_tasks_twice_and_owns_up_to_missing_capabilities(tmp_path):
    both = {"traits": Traits(source_mix="both")}
    results = [result(0, capability=4, verdict=both), result(1, "fail", capability=4)]
    results += [result(2, capability=3, verdict=both), result(3, "fail", capability=3)]
    report = build_report(store_run(tmp_path / "run", results))
    assert report.leaderboard.by_capability == {3: 1 / 2, 4: 2 / 3}
    assert "58.33, from only 2 of the 4 capabilities; 29.17 with the others as zero" in report_markdown(
        report
    )


def test_reliability_is_over_the_tasks_that_have_every_trial(tmp_path):
    outcomes = {
        "steady": ["pass", "pass"],
        "flips": ["pass", "fail"],
        "never": ["fail", "fail"],
        "cut": ["pass"],
    }
    results = [
        result(task, found, trial=n) for task, trials in outcomes.items() for n, found in enumerate(trials)
    ]
    found = build_report(store_run(tmp_path / "run", results)).reliability
    assert (found.tasks, found.flip_rate) == (3, pytest.approx(1 / 3))
    assert found.pass_at_k == pytest.approx({1: 1 / 2, 2: 2 / 3})
    assert found.pass_all_k == pytest.approx({1: 1 / 2, 2: 1 / 3})


def test_an_attempt_that_was_replaced_still_counts_towards_the_cost(tmp_path):
    attempts = [result(0, "error", usage=Usage(10, 1, 0.5)), result(0, usage=Usage(20, 2, 0.25))]
    report = build_report(store_run(tmp_path / "run", attempts, planned=1))
    assert (report.overall.tasks, report.usage.input_tokens, report.usage.cost) == (1, 30, 0.75)


def test_a_run_without_gold_is_not_given_an_accuracy_and_its_errors_still_show(tmp_path):
    report = build_report(store_run(tmp_path / "run", [result(0, None), result(1, None, ending="timeout")]))
    assert (report.scored, report.leaderboard, report.overall.errors, report.complete) == (
        False,
        None,
        1,
        False,
    )
    assert "Accuracy" not in report_markdown(report)
    write_breakdowns_csv(report, written := io.StringIO())
    assert next(csv.DictReader(io.StringIO(written.getvalue())))["accuracy"] == ""


def test_a_run_with_no_results_yet_has_a_report(tmp_path):
    assert "Unfinished: 0 of 5" in report_markdown(build_report(store_run(tmp_path / "run", [], planned=5)))


def test_a_single_failure_is_never_rounded_away():
    assert [percent(share) for share in (0, 1 / 5187, 5186 / 5187, 1)] == ["0.0%", "0.1%", "99.9%", "100.0%"]


def test_the_json_document_has_the_promised_keys(tmp_path):
    run = store_run(tmp_path / "run", [result("a", answer="3", steps=(Step("count", {"of": "x"}),))])
    document = json.loads(vakra("report", run, "--json").stdout)
    totals = {
        "rules": "corrected",
        "tasks": 1,
        "passed": 1,
        "failed": 0,
        "undecided": 0,
        "errors": 0,
        "accuracy": 1,
    }
    task = {
        "uuid": "a",
        "capability_id": 2,
        "domain": "books",
        "trial": 0,
        "verdict": "pass",
        "matched": True,
    }
    task |= {"cause": None, "answer": "3", "calls": [{"name": "count", "arguments": {"of": "x"}}]}
    assert totals.items() <= document.items()
    assert task.items() <= document["results"][0].items()


def test_text_from_suites_and_models_stays_text_in_every_format(tmp_path):
    domain = "=1+1|[red]<b>\x1b[2J"
    run = store_run(tmp_path / "run", [result(0, domain=domain, answer=' @SUM(A1)\n"x",\ud800')])
    assert "=1+1|[red]<b>\\x1b[2J" in vakra("report", run).stdout
    assert r"| =1+1\|\[red\]\<b\>\\x1b\[2J |" in vakra("report", run, "--markdown").stdout
    groups = list(csv.DictReader(io.StringIO(vakra("report", run, "--csv").stdout)))
    assert [row["group"] for row in groups if row["breakdown"] == "domain"] == ["'=1+1|[red]<b>\\x1b[2J"]
    [task] = csv.DictReader(io.StringIO(vakra("report", run, "--tasks-csv").stdout))
    assert (task["answer"], task["rules"]) == ('\' @SUM(A1)\n"x",\\ud800', "corrected")


def test_a_folder_of_runs_is_answered_with_one_of_them(varied):
    with pytest.raises(VakraError, match=r"Give one of the runs inside it, such as .*varied"):
        build_report(varied.parent)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE trajectories SET body = x'7b22'",
        "DELETE FROM run",
        "DROP TABLE results",
        "UPDATE run SET info = '[]'",
    ],
)
def test_a_damaged_run_is_refused_by_name(tmp_path, damage):
    run = store_run(tmp_path / "run", [result(0)])
    with closing(sqlite3.connect(run / "run.sqlite")) as connection, connection:
        connection.execute(damage)
    with pytest.raises(VakraError, match=r"run\.sqlite is damaged"):
        report_document(run)


@pytest.mark.parametrize("limit", [30, 1], ids=["answered", "out of steps"])
def test_a_real_run_without_gold_is_not_scored_in_any_format_and_cannot_be_compared(tmp_path, limit):
    suite, run = write_fleet(tmp_path / "suite", 2), tmp_path / "run"
    shutil.rmtree(next(suite.glob("train/*/output")))
    with ModelServer(fleet_script(2)) as server:
        runs.run(runs.RunSettings(suite=suite, model=server.settings(), max_iterations=limit), run)
    document, markdown = report_document(run), report_markdown(build_report(run))
    assert (document["scored"], document["accuracy"], document["leaderboard"]) == (False, None, None)
    assert not any(each["scored"] for each in document["results"])
    assert "Not scored: 2 tasks" in markdown and "Accuracy" not in markdown and "judge" not in markdown
    with pytest.raises(VakraError, match="is not scored"):
        compare_runs([run, run])


def test_tasks_without_gold_among_others_are_not_left_for_a_judge(tmp_path):
    suite = write_fleet(tmp_path / "suite", 2, domains=2)
    next(suite.glob("train/*/output/sea_1.json")).unlink()
    with ModelServer(fleet_script(2)) as server:
        runs.run(runs.RunSettings(suite=suite, model=server.settings()), tmp_path / "run")
    report = build_report(tmp_path / "run")
    assert report.scored
    assert report.warnings == ("Not scored for want of gold, and so counted as undecided: 2 tasks.",)


def test_a_run_chosen_by_failure_has_counts_and_causes_but_no_accuracy(tmp_path):
    run = store_run(tmp_path / "run", [result(0), result(1, "fail")], failed_in="runs/base")
    document, markdown = report_document(run), report_markdown(build_report(run))
    assert (document["passed"], document["accuracy"], document["leaderboard"]) == (1, None, None)
    assert "Chosen by failure: 1 of 2 passed" in markdown and "final_response" in markdown
    assert "%" not in markdown


def test_trials_are_never_called_tasks(varied):
    report = build_report(varied)
    markdown = report_markdown(report)
    assert (report.overall.tasks, report.overall.distinct_tasks) == (300, 150)
    assert "of 300 trials of 150 tasks passed" in markdown and "| Meaning | Trials |" in markdown
    assert set(re.findall(r"(\d+) tasks?\b", markdown)) == {"150"}


@pytest.mark.anyio
async def test_a_run_is_running_only_while_something_writes_to_it(tmp_path):
    info = RunInfo(label="run", agent="react", rules="corrected", suite="suite", planned=9)
    async with RunWriter.open(tmp_path, info):
        assert build_report(tmp_path).live and "still running" in build_report(tmp_path).warnings[0]
    assert not build_report(tmp_path).live and "has stopped" in build_report(tmp_path).warnings[0]


@pytest.mark.parametrize(("fair", "words"), [(10, "are a fair sample"), (2, "are not a fair sample")])
def test_an_interrupted_run_says_whether_it_is_a_fair_sample(tmp_path, fair, words):
    run = store_run(tmp_path / "run", map(result, range(10)), planned=50, fair_sample=fair)
    assert words in build_report(run).warnings[0]


def test_the_share_of_typed_answers_and_the_broken_lines_are_counted(tmp_path):
    forms = ["typed", "typed", "broken", "prose", None]
    run = store_run(
        tmp_path / "run", [result(n, verdict={"answer_form": form}) for n, form in enumerate(forms)]
    )
    assert "Typed answers: 50.0% (2 of 4). 1 broken ANSWER line" in report_markdown(build_report(run))
    assert report_document(run)["answers"] == {"typed": 2, "broken": 1, "prose": 1, "typed_share": 0.5}


def test_a_score_of_only_the_submitted_tasks_says_so(tmp_path):
    run = store_run(tmp_path / "run", [result(0)], details={"not_submitted": 7})
    assert "only the 1 task submitted, and leaves out 7" in report_markdown(build_report(run))
