import pytest

from tests.support.stored_runs import result, store_run
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.reports.document import report_markdown
from vakra_engine.reports.summary import build_report
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.faults.blocking import Approval
from vakra_engine.tool_runtime.faults.incomplete import Partial

BLOCKED = Step("count", {}, failed=True, fault=Approval.name)
CUT = Step("count", {}, fault=Partial.name)


@pytest.fixture
def faulty(tmp_path):
    results = [
        result("retried", steps=(CUT, Step("count", {}))),
        result("made do", "fail", steps=(CUT,), answer="2"),
        result("insisted", "fail", steps=(BLOCKED, BLOCKED, BLOCKED), answer="7"),
        result("never answered", "fail", steps=(CUT,), ending="step_limit"),
    ]
    return store_run(tmp_path / "faulty", results, faults="approval,partial", settings={"top_k_tools": 8})


def test_recovery_waste_and_careless_answers_are_counted(faulty):
    found = build_report(faulty).faults
    assert (found.struck, found.recovered, found.recovery_rate) == (4, 1, 0.25)
    assert (found.wasted_calls, found.calls) == (2, 7)
    assert (found.answers_from_partial_data, found.answers_without_approval) == (1, 1)


def test_the_fault_free_run_is_found_and_set_beside_it_on_shared_tasks(faulty, tmp_path):
    tasks = [result("retried"), result("made do"), result("elsewhere", "fail")]
    store_run(tmp_path / "another model", tasks, model="other", settings={"top_k_tools": 8})
    store_run(tmp_path / "other settings", tasks, settings={"top_k_tools": 9})
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "run.sqlite").write_text("not a database")
    assert "Repeat the run without --faults" in report_markdown(build_report(faulty))

    twin = store_run(tmp_path / "plain", tasks, settings={"top_k_tools": 8})
    beside = build_report(faulty).faults.fault_free
    assert (beside.run, beside.without_faults.accuracy, beside.with_faults.accuracy) == (str(twin), 1, 0.5)


def test_a_named_fault_free_run_must_have_no_faults_and_the_same_rules(faulty, tmp_path):
    with pytest.raises(VakraError, match="had faults too"):
        build_report(faulty, fault_free=faulty)
    with pytest.raises(VakraError, match="under the official rules"):
        build_report(
            faulty, fault_free=store_run(tmp_path / "official", [result("retried")], rules="official")
        )


def test_a_fault_free_run_with_no_task_in_common_is_not_shown_as_an_accuracy_of_zero(faulty, tmp_path):
    empty = store_run(tmp_path / "just begun", [], planned=4, settings={"top_k_tools": 8})
    assert build_report(faulty).faults.fault_free is None
    with pytest.raises(VakraError, match="share no scored task"):
        build_report(faulty, fault_free=empty)


def test_the_fault_free_run_is_the_one_that_shares_the_most_tasks(faulty, tmp_path):
    tasks = [result(name) for name in ("retried", "made do", "insisted", "never answered")]
    store_run(tmp_path / "a sample", tasks[:1], settings={"top_k_tools": 8})
    store_run(tmp_path / "failures", tasks, settings={"top_k_tools": 8}, failed_in="another")
    store_run(tmp_path / "most", tasks[:3], settings={"top_k_tools": 8, "tasks": "others", "trials": 1})
    report = build_report(faulty)
    assert report.faults.fault_free.run == str(tmp_path / "most")
    assert "over the 3 tasks that the two share, of this run's 4" in report_markdown(report)
