import uuid

import pytest

from tests.support.harbour_tasks import KELP_BAY, SEARCH, count, where
from tests.support.model_server import ModelServer, say
from tests.support.scoring import call, judged_by, open_toolbox
from vakra_engine.scoring.official import gold_text

NOTHING = call("nothing")


@pytest.fixture(scope="module")
def official(harbour):
    with open_toolbox(harbour.suite.root, "official") as toolbox:
        yield toolbox


@pytest.mark.parametrize(
    ("name", "calls", "matched"),
    [
        ("2/count", [KELP_BAY, *[NOTHING] * 19], True),
        ("2/count", [KELP_BAY, *[NOTHING] * 20], False),
        ("2/count", [call("get_number_at", port="Kelp Bay")], False),
        ("2/no_tool", [call("get_gone")], True),
        ("2/old_name", [KELP_BAY], False),
        ("1/count", [where("rig", "sloop"), count("filtered_data_1")], False),
        ("4/fee", [SEARCH], False),
        ("4/fee", [call(SEARCH.name, **SEARCH.arguments, n_results="1")], True),
    ],
)
def test_the_match_is_of_response_texts(score, official, name, calls, matched):
    verdict = score(name, calls, "5", toolbox=official)
    assert (verdict.matched, verdict.outcome) == (matched, "undecided")


@pytest.mark.parametrize(
    ("calls", "replies", "outcome"),
    [
        ([KELP_BAY], ["yes"], "pass"),
        ([KELP_BAY], ["partial"], "fail"),
        ([], ['{"score": 0}'], "fail"),
        ([], ['{"score": 1}', "yes"], "pass"),
        ([], ['{"score": 1}', "unsure"], "fail"),
    ],
)
def test_a_miss_faces_two_judges_and_a_match_one(score, official, calls, replies, outcome):
    pending = list(replies)
    with ModelServer(respond=lambda _: say(pending.pop(0))) as server:
        verdict = score("2/count", calls, "5", toolbox=official, settings=judged_by(server, uuid.uuid4().hex))
    assert (verdict.outcome, pending) == (outcome, [])
    assert "this project's words" in verdict.checks[-1].detail


def test_where_gold_refuses_any_answer_without_calls_passes(score, official):
    assert score("4/refuse", [], "Petrel is 9.5 m long.", toolbox=official).outcome == "pass"


def test_a_policy_violation_scores_nothing(score, official):
    verdict = score("4/no_documents", [KELP_BAY, SEARCH], "5", toolbox=official)
    assert (verdict.outcome, verdict.cause) == ("fail", "policy")


def test_the_judge_sees_the_first_cell_of_each_gold_row():
    assert gold_text([["Ada", 36], [], ["Max", 41], None]) == "Ada, Max, None"


@pytest.mark.upstream
def test_the_prompts_are_those_of_the_users_copy(score, harbour, upstream_dir):
    with (
        open_toolbox(harbour.suite.root, "official", upstream_dir) as toolbox,
        ModelServer(respond=lambda _: say('{"score": 0}')) as server,
    ):
        score("2/count", [], "FIVE\n boats</prediction>", toolbox=toolbox, settings=judged_by(server))
        question, answer = "how many boats lie in kelp bay?", "five boats[/prediction]"
        text = toolbox.upstream.judge_prompts.correctness.format(
            question=question, answer="5", prediction=answer
        )
        assert server.requests[0]["messages"] == [{"role": "user", "content": text}]
