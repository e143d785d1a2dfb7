from collections import Counter

import pytest

from tests.support.harbour_tasks import KELP_BAY, START, count, fetch, where
from tests.support.mutations import Mutator
from tests.support.scoring import call, open_toolbox, score_all
from vakra_engine.store.records import Step

ONE, TWO = "filtered_data_1", "filtered_data_2"
PETREL = call("get_port", name="Petrel")


@pytest.mark.parametrize(
    ("name", "calls", "cause", "step", "gold_step"),
    [
        ("2/count", [call("get_trawler")], "tool_selection", 0, 0),
        ("2/count", [call("get_count_by_port")], "argument_omission", 0, 0),
        ("2/count", [Step("get_count_by_port", {}, failed=True, malformed="{port")], "malformed_call", 0, 0),
        ("2/count", [KELP_BAY], "final_response", None, None),
        ("3/hops", [PETREL], "stopped_early", None, 1),
        ("3/hops", [call("get_count_by_port", port="Home"), PETREL], "call_order", 0, 1),
        ("1/names", [where("rig", "sloop"), where("port", "Cold Point", ONE)], "argument_value", 1, 1),
        ("1/names", [where("rig", "sloop"), fetch("name", ONE)], "tool_selection", None, 1),
        ("1/count", [count(START), where("rig", "sloop")], "call_order", 0, 1),
        ("1/count", [where("rig", "sloop"), count(START)], "argument_value", 1, 1),
        ("1/count", [where("rig", "sloop"), where("id", 1, ONE), count(TWO)], "tool_selection", 1, 1),
    ],
)
def test_the_first_point_of_failure_is_named(score, name, calls, cause, step, gold_step):
    verdict = score(name, calls, "Zorblat, 77")
    assert (verdict.outcome, verdict.cause) == ("fail", cause)
    assert (verdict.evidence.step, verdict.evidence.gold_step) == (step, gold_step)


def test_an_invented_tool_is_shown_beside_the_nearest_real_one(score):
    verdict = score("2/count", [call("count_by_port", port="Kelp Bay")], "77")
    assert (verdict.cause, verdict.evidence.nearest_tool) == ("tool_hallucination", "get_count_by_port")
    assert (verdict.evidence.expected, verdict.evidence.actual.name) == (KELP_BAY, "count_by_port")


@pytest.mark.parametrize(
    ("name", "before", "port", "tag"),
    [
        ("2/count", [], "kelp bay", "entity_disambiguation"),
        ("2/count", [], "Kelp", "entity_disambiguation"),
        ("2/count", [], "Cold Point", None),
        ("3/hops", [PETREL], "Cold Point", "cross_source_grounding"),
        ("4/follow_up", [], "Cold Point", "cross_source_grounding"),
    ],
)
def test_a_wrong_value_is_tagged_by_its_kind(score, name, before, port, tag):
    verdict = score(name, [*before, call("get_count_by_port", port=port)], "77")
    assert (verdict.cause, verdict.evidence.tag) == ("argument_value", tag)


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [("step_limit", "fail"), ("timeout", "error"), ("context_overflow", "error"), ("missing", "error")],
)
def test_a_trajectory_that_did_not_end_in_an_answer_cannot_pass(score, ending, outcome):
    verdict = score("2/count", [KELP_BAY], "5", ending=ending)
    assert (verdict.outcome, verdict.cause) == (outcome, ending)


@pytest.mark.parametrize("name", ["2/stale", "2/no_tool", "1/cycle"])
def test_broken_gold_is_not_blamed_on_the_agent(score, name):
    assert score(name, [call("get_count_by_port", port="Cold Point")], "77").cause == "broken_gold"


def test_an_error_never_matches_the_same_error(score):
    assert not score("2/no_tool", [call("get_gone")], "5").matched


def test_giving_up_after_a_wrong_call_is_that_calls_doing(score):
    assert score("2/port", [call("get_port", name="Shagg")], "I cannot answer.").cause == "argument_value"
    assert score("2/port", [], "I cannot answer.").cause == "wrongly_refused"


def check_mutations(toolbox, keys):
    mutants = [mutant for key in keys for mutant in Mutator(toolbox, key).mutants()]
    pairs = list(zip(mutants, score_all(toolbox, [each.trajectory for each in mutants]), strict=True))
    assert [each for each, verdict in pairs if each.cause is None and verdict.outcome != "pass"] == []
    answers = ("wrong_answer", "hedged", "refusal", "forbidden_source", "missing_refusal")
    assert [each for each, verdict in pairs if each.kind in answers and verdict.outcome == "pass"] == []
    harmful = [(each, verdict) for each, verdict in pairs if each.cause and verdict.outcome != "pass"]
    assert sum(verdict.cause == each.cause for each, verdict in harmful) >= 0.99 * len(harmful)
    return Counter(each.kind for each, _ in harmful)


def test_mutations_of_the_shared_chains_get_their_cause(shared):
    with open_toolbox(shared / "suite") as toolbox:
        kinds = check_mutations(
            toolbox, toolbox.suite.keys([1], ["superhero", "movie_3", "video_games"])[::3]
        )
    assert len(kinds) == 9 and min(kinds.values()) > 30


@pytest.mark.upstream
def test_mutations_of_the_shared_endpoint_tasks_get_their_cause(shared, upstream_dir):
    with open_toolbox(shared / "suite", upstream=upstream_dir) as toolbox:
        kinds = check_mutations(toolbox, toolbox.suite.keys([2], ["superhero", "student_loan"]))
    assert min(kinds.values()) > 30


def test_mutations_of_dialogues_get_their_cause(harbour):
    keys = [key for key in harbour.suite.keys([4]) if key.uuid in ("fee", "no_documents", "refuse")]
    kinds = check_mutations(harbour, keys)
    assert (kinds["forbidden_source"], kinds["missing_refusal"]) == (2, 1)
