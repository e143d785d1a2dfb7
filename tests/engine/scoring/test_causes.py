from collections import Counter

import anyio
import pytest
from msgspec import structs

from tests.support.harbour_tasks import KELP_BAY, START, count, fetch, where
from tests.support.mutations import Mutator
from tests.support.scoring import DOMAIN, call, open_toolbox, played, score_all
from vakra_engine.data.records import Prediction, TaskKey
from vakra_engine.runs import RunSettings, run
from vakra_engine.scoring.causes import ending_of_prediction
from vakra_engine.scoring.scorer import open_scorer
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import ModelTurn, Step
from vakra_engine.tool_runtime.faults import FaultSettings
from vakra_engine.tool_runtime.protocol import Reply

ONE, TWO = "filtered_data_1", "filtered_data_2"
PETREL = call("get_port", name="Petrel")


def select(condition, value):
    return call(f"select_data_{condition}", data_label=START, key_name="rig", value=value)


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
        ("1/names", [where("rig", "sloop")], "stopped_early", None, 1),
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
    [(ending, "fail") for ending in ("step_limit", "incomplete_reply", "dropped_call")]
    + [
        (ending, "error")
        for ending in ("timeout", "context_overflow", "missing", "agent_error", "server_error")
    ],
)
@pytest.mark.parametrize("calls", [[], [KELP_BAY]])
def test_a_trajectory_that_did_not_end_in_an_answer_cannot_pass(score, calls, ending, outcome):
    verdict = score("2/count", calls, "5", ending=ending)
    assert (verdict.outcome, verdict.cause) == (outcome, ending)


@pytest.mark.parametrize(
    ("ending", "repairs", "offered", "cause"),
    [
        ("answered", ("dropped_call",), None, "dropped_call"),
        ("dropped_call", ("unknown_tool:count_boats",), None, "tool_hallucination"),
        ("dropped_call", ("unknown_tool:get_trawler",), (KELP_BAY.name,), "dropped_call"),
        ("dropped_call", (f"unknown_tool:{KELP_BAY.name}",), ("get_port",), "tool_not_offered"),
        ("step_limit", (), ("get_port",), "tool_not_offered"),
        ("answered", ("text_call",), None, "malformed_call"),
    ],
)
def test_a_call_that_never_ran_is_not_an_early_stop(score, ending, repairs, offered, cause):
    verdict = score("2/count", [], "", ending=ending, turns=(ModelTurn(repairs=repairs),), offered=offered)
    assert (verdict.outcome, verdict.cause) == ("fail", cause)


@pytest.mark.parametrize(
    ("message", "ending"),
    [
        ("KeyError: 'name'", "agent_error"),
        ("Error code: 503 - upstream unavailable", "server_error"),
        ("APIConnectionError: Connection error.", "server_error"),
        ("Agent timed out after 300 seconds", "timeout"),
        ("GraphRecursionError: Recursion limit of 25 reached", "step_limit"),
    ],
)
def test_an_imported_error_is_put_down_to_its_party(message, ending):
    failed = Prediction(TaskKey(2, DOMAIN, "count"), 0, "", "", (), failed=True, error=message)
    assert ending_of_prediction(failed) == ending
    assert ending_of_prediction(structs.replace(failed, ending="too_large")) == "too_large"


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("1/rig", [where("name", "Shag")]),
        ("1/names", [where("rig", "sloop"), where("port", "Kelp Bay", ONE)]),
        ("1/columns", [where("port", "Cold Point"), fetch("name", ONE)]),
        ("1/count", [where("rig", "sloop")]),
        ("1/longest", [call("sort_data", data_label=START, key_name="length", ascending=False)]),
        ("3/hops", [KELP_BAY]),
    ],
)
def test_an_agent_that_had_the_result_did_not_stop_early(score, name, calls):
    verdict = score(name, calls, "Zorblat, 77")
    assert (verdict.outcome, verdict.matched, verdict.cause) == ("fail", False, "final_response")
    assert score(name, calls, "I cannot answer.").cause == "wrongly_refused"


@pytest.mark.parametrize(
    ("name", "calls", "cause", "step", "tag"),
    [
        ("2/count", [call("get_number_at", port="kelp bay")], "argument_value", 0, "entity_disambiguation"),
        ("2/count", [call("get_number_at")], "argument_omission", 0, None),
        ("2/count", [call("get_trawler"), call("get_fleet_size", harbour="Orsa")], "argument_value", 1, None),
        (
            "3/hops",
            [PETREL, call("get_number_at", port="Orsa")],
            "argument_value",
            1,
            "cross_source_grounding",
        ),
        ("2/count", [call("get_names_by_port", port="Cold Point")], "tool_selection", 0, None),
        ("2/longest", [call("get_shortest", limit=2)], "tool_selection", 0, None),
        ("1/picked", [select("like", "ketch")], "argument_value", 0, None),
        ("1/picked", [select("not_equal_to", "ketch")], "tool_selection", 0, None),
    ],
)
def test_a_tool_that_would_have_done_is_not_blamed_for_its_argument(score, name, calls, cause, step, tag):
    verdict = score(name, calls, "Zorblat, 77")
    assert (verdict.cause, verdict.evidence.step, verdict.evidence.tag) == (cause, step, tag)


@pytest.mark.parametrize(
    "faults", ["transient,paged", "partial", "credential,approval", "rate_limit,timeout"]
)
def test_an_agent_that_ignores_faults_is_told_so(harbour, tmp_path, faults):
    sound = [
        key.uuid for key in harbour.suite.keys([1, 2, 3]) if key.uuid not in ("cycle", "stale", "no_tool")
    ]
    settings = RunSettings(suite=harbour.suite.root, agent="oracle", tasks=sound, faults=faults, trials=4)
    with RunReader(run(settings, tmp_path / "run").folder) as reader:
        failures = [(each, verdict) for each, verdict in reader.records() if verdict.outcome != "pass"]
    assert {verdict.cause for _, verdict in failures} == {"unrecovered_fault"}
    assert all(each.steps[verdict.evidence.step].fault for each, verdict in failures)


def test_a_mistake_is_not_excused_by_a_fault_that_was_got_past_or_came_later(harbour):
    def cause(*steps):
        key = TaskKey(3, DOMAIN, "hops")
        trajectory = played(
            key,
            [Step(each.name, each.arguments, failed=bool(fault), fault=fault) for each, fault in steps],
            "77",
        )
        session = harbour.open_task(harbour.suite.task(key)).session
        replies = [
            Reply(failed=True, fault=fault) if fault else session.call(each.name, each.arguments)
            for each, fault in steps
        ]

        async def scored():
            faults = FaultSettings("transient")
            async with open_scorer(
                harbour.suite, harbour, harbour.rules, ScoringSettings(), faults=faults
            ) as scorer:
                return await scorer.score(trajectory, replies)

        return anyio.run(scored).cause

    assert cause((PETREL, "transient"), (PETREL, None)) == "stopped_early"
    assert cause((call("get_port", name="Shag"), None), (KELP_BAY, "transient")) == "argument_value"
    assert cause((PETREL, "transient"), (call("get_count_by_port", port="Orsa"), None)) == "unrecovered_fault"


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
