import json
import random

import pytest

from tests.support.command import vakra
from tests.support.stored_runs import result, store_run
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.reports.compare import cause_regressions, compare_runs, regressions


@pytest.fixture
def failing(tmp_path):
    def store(name, failures, tasks=30, **info):
        results = [result(task, "fail" if task in failures else "pass") for task in range(tasks)]
        return store_run(tmp_path / name, results, **info)

    return store


def test_the_difference_lists_what_changed_with_losses_first(failing):
    [found] = compare_runs([failing("before", {0, 1}), failing("after", {1, 2, 3})]).differences
    assert [(change.uuid, change.after) for change in found.changes] == [("2", 0), ("3", 0), ("0", 1)]
    assert found.difference == pytest.approx(-1 / 30)
    assert found.low < found.difference < 0 < found.high
    assert found.finding == "no clear difference"


def test_a_difference_that_is_clear_alone_may_not_be_among_several_comparisons(failing):
    baseline, worse = failing("baseline", ()), failing("worse", range(6))
    assert compare_runs([baseline, worse]).differences[0].finding == "worse"
    first, _ = compare_runs([baseline, worse, failing("same", ())]).differences
    assert (first.p_value, first.adjusted_p_value) == pytest.approx((1 / 32, 1 / 16))
    assert first.finding == "no clear difference" and "Corrected for the number of runs" in first.reason


def test_equal_agents_do_not_differ_because_one_had_more_trials(tmp_path):
    luck = random.Random(0)

    def store(trials):
        outcomes = ((task, n, luck.random() < 0.2) for task in range(400) for n in range(trials))
        return store_run(
            tmp_path / str(trials), [result(t, "pass" if won else "fail", trial=n) for t, n, won in outcomes]
        )

    comparison = compare_runs([store(1), store(4)])
    assert comparison.differences[0].p_value > 0.05
    assert "differ in their number of trials" in comparison.warnings[0]


def test_the_gate_fails_on_a_regression_and_passes_an_improvement(failing):
    good, bad = failing("good", ()), failing("bad", range(10))
    done = vakra("compare", good, bad, "--fail-on-regression", expect=1)
    assert "Worse: 100.0% to 66.7% on 30 shared tasks" in done.stdout and "Regression" in done.stderr
    document = json.loads(vakra("compare", bad, good, "--fail-on-regression", "--json").stdout)
    assert (document["rules"], document["differences"][0]["finding"]) == ("corrected", "better")


def test_with_alpha_at_one_any_net_loss_fails_the_gate_and_a_tie_does_not(failing):
    baseline = failing("baseline", {0})
    assert regressions(compare_runs([baseline, failing("loss", {0, 1})], alpha=1))
    assert not regressions(compare_runs([baseline, failing("tie", {1})], alpha=1))


def test_a_run_that_died_early_cannot_pass_the_gate(failing):
    comparison = compare_runs([failing("whole", ()), failing("died", (), tasks=3, planned=30)])
    assert "lacks 27 tasks" in regressions(comparison)[0]
    assert any("Unfinished: 3 of 30" in warning for warning in comparison.warnings)


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"rules": "official"}, "played under the official rules"),
        ({"scored_under": "official"}, "scored under the official rules"),
        ({"split": "test"}, "of the test split"),
        ({"suite_digests": {"2/books": "changed"}}, "another suite"),
    ],
)
def test_rules_and_suites_are_mixed_only_on_request_and_with_a_warning(failing, info, words):
    runs = [failing("one", (), suite_digests={"2/books": "first"}), failing("other", (), **info)]
    with pytest.raises(VakraError, match=f"{words}.*--allow-mixed"):
        compare_runs(runs)
    assert words in compare_runs(runs, allow_mixed=True).warnings[0]


def test_a_copy_of_the_suite_in_another_place_is_the_same_suite(failing):
    digests = {"2/books": "same"}
    runs = [
        failing("here", (), suite_digests=digests),
        failing("there", (), suite_digests=digests, suite="/other"),
    ]
    assert compare_runs(runs).warnings == ()


def test_one_run_or_runs_with_no_task_in_common_are_refused(failing, tmp_path):
    run = failing("one", ())
    with pytest.raises(VakraError, match="two or more"):
        compare_runs([run])
    with pytest.raises(VakraError, match="share no task"):
        compare_runs([run, store_run(tmp_path / "other", [result(0, domain="films")])])


def test_runs_without_verdicts_are_refused_so_that_they_cannot_pass_the_gate(tmp_path):
    runs = [store_run(tmp_path / name, [result(0, None)], split="test") for name in ("one", "other")]
    with pytest.raises(VakraError, match="no verdicts to compare"):
        compare_runs(runs)


def test_errors_and_undecided_tasks_are_owned_up_to(failing, tmp_path):
    outcomes = ["error", "undecided", "undecided", "pass"]
    other = store_run(tmp_path / "other", [result(*task) for task in enumerate(outcomes)])
    comparison = compare_runs([failing("one", (), tasks=4), other])
    assert comparison.differences[0].worse == 3
    assert "1 error and 2 undecided tasks, counted as not passed" in comparison.warnings[0]


def verdicts(folder, *outcomes, **info):
    """A run with a task for each outcome, which is `pass`, `undecided`, `error` or the cause of a failure."""
    results = [
        result(task, each)
        if each in ("pass", "undecided", "error")
        else result(task, "fail", verdict={"cause": each})
        for task, each in enumerate(outcomes)
    ]
    return store_run(folder, results, **info)


def test_each_flip_has_its_question_both_verdicts_and_both_causes(tmp_path):
    runs = verdicts(tmp_path / "a", "pass", "error"), verdicts(tmp_path / "b", "argument_value", "pass")
    shown = vakra("compare", *runs).stdout
    assert "worse  pass -> fail (argument_value)  0 of books, capability 2\n       Question 0?" in shown
    assert "better error (server_error) -> pass" in shown
    lost = json.loads(vakra("compare", *runs, "--json").stdout)["differences"][0]["changes"][0]
    assert {"query": "Question 0?", "verdict_before": "pass", "verdict_after": "fail"}.items() <= lost.items()
    assert (lost["cause_before"], lost["cause_after"]) == (None, "argument_value")


def test_a_flip_over_trials_names_the_trials_that_show_it(tmp_path):
    runs = [
        store_run(tmp_path / name, [result(0, each, trial=n) for n, each in enumerate(outcomes)])
        for name, outcomes in (("a", ["fail", "pass", "pass"]), ("b", ["pass", "fail", "fail"]))
    ]
    [change] = compare_runs(runs).differences[0].changes
    assert (change.verdict_before, change.verdict_after) == ("pass", "fail")
    assert (change.trial_before, change.trial_after) == (1, 1)


def test_a_new_leak_is_worse_although_no_pass_was_lost(tmp_path):
    careful = verdicts(tmp_path / "careful", *["undecided"] * 6, "undecided", "error")
    leaking = verdicts(tmp_path / "leaking", *["policy"] * 6, "final_response", "policy")
    [found] = (comparison := compare_runs([careful, leaking])).differences
    assert (found.finding, found.worse, found.new_leaks, found.difference) == ("worse", 6, 6, 0)
    assert regressions(comparison)
    assert compare_runs([leaking, careful]).differences[0].finding == "better"


def test_leaks_and_passes_cannot_hide_each_other_from_the_gate(tmp_path):
    one = verdicts(tmp_path / "one", *["undecided"] * 16)
    other = verdicts(tmp_path / "other", *["pass"] * 8, *["should_refuse"] * 8)
    assert "newly leaks in 8 tasks" in regressions(compare_runs([one, other]))[0]
    assert "passes fewer tasks" in regressions(compare_runs([other, one]))[0]


def test_one_task_that_newly_has_a_watched_cause_fails_the_gate(tmp_path):
    before = verdicts(tmp_path / "before", "undecided", "policy", "pass")
    after = verdicts(tmp_path / "after", "policy", "pass", "pass", "call_order")
    done = vakra("compare", "--fail-on-cause", "timeout", "policy", before, after, expect=1)
    assert (
        "newly has the cause policy in 1 task" in done.stderr and "undecided -> fail (policy)" in done.stdout
    )
    assert not cause_regressions(compare_runs([before, before], causes=["policy"]))
    assert not cause_regressions(compare_runs([before, after], causes=["call_order"]))
    with pytest.raises(VakraError, match="Did you mean 'policy'"):
        compare_runs([before, after], causes=["polcy"])


def test_a_rerun_of_failures_gives_counts_but_no_accuracy_and_no_finding(failing, tmp_path):
    baseline = failing("baseline", range(10))
    rerun = verdicts(tmp_path / "rerun", *["pass"] * 10, failed_in=str(baseline))
    shown = vakra("compare", baseline, rerun).stdout
    assert "of 10 shared tasks, 10 better, 0 worse" in shown and "%" not in shown
    [found] = json.loads(vakra("compare", baseline, rerun, "--json").stdout)["differences"]
    assert (found["accuracy"], found["difference"], found["finding"]) == (None, None, "no clear difference")


def test_an_unclear_finding_beside_an_interval_above_zero_gives_its_reason(failing):
    [found] = compare_runs([failing("before", range(5)), failing("after", ())]).differences
    assert found.low > 0 and found.finding == "no clear difference"
    assert "5 changed tasks" in found.reason and "the exact test decides" in found.reason
