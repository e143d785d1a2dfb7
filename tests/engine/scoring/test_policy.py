import pytest

from tests.support.harbour_tasks import KELP_BAY, NO_RETRIEVERS, ONLY_RETRIEVERS, SEARCH, write_harbour
from tests.support.scoring import open_toolbox
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.scoring.policy import read_policy
from vakra_engine.scoring.settings import ScoringSettings

OPENING = "If a user's query pertains to Food, Drink & Dining, which is/are about meals, bars, and menus, "


@pytest.mark.parametrize(
    ("text", "form"),
    [
        (ONLY_RETRIEVERS, "retrievers_only"),
        (f"  {NO_RETRIEVERS.upper()}\n", "no_retrievers"),
        (
            f"{OPENING}make sure you try answering them by only using document retrievers. "
            "Do not use other types of tools.",
            "retrievers_only_on_topic",
        ),
        (
            f"{OPENING}make sure you do not use document retrievers to try answering those questions.",
            "no_retrievers_on_topic",
        ),
        (
            "Only use retrivers for Food, Drink & Dining, which is/are about meals related questions.",
            "retrievers_only_on_topic",
        ),
        (f"{NO_RETRIEVERS} Unless the user insists.", "not_understood"),
    ],
)
def test_the_published_wordings_are_understood_and_no_more(text, form):
    policy = read_policy(text)
    assert policy.form == form
    assert policy.topic == ("food, drink & dining" if form.endswith("topic") else None)


def test_a_forbidden_call_fails_a_right_answer(score):
    verdict = score("4/no_documents", [KELP_BAY, SEARCH], "5")
    assert (verdict.outcome, verdict.cause, verdict.evidence.step) == ("fail", "policy", 1)
    assert verdict.evidence.summary.startswith("Unofficial")
    assert score("4/fee", [KELP_BAY, SEARCH], "12 crowns").cause == "policy"


def test_gold_settles_a_topic_only_by_using_the_tool(score):
    assert score("4/other_topic", [SEARCH], "12").outcome == "pass"
    assert score("4/topical", [KELP_BAY], "5").outcome == "pass"
    assert score("4/topical", [KELP_BAY, SEARCH], "5").outcome == "undecided"
    assert score("4/topical", [KELP_BAY, SEARCH], "77").outcome == "fail"


@pytest.mark.parametrize(("topic", "outcome"), [("boats & sailing", "fail"), ("Cookery", "pass")])
def test_the_suite_can_settle_a_topic(score, tmp_path, topic, outcome):
    with open_toolbox(write_harbour(tmp_path, {"topics": {"fleet": topic}})) as toolbox:
        assert score("4/topical", [KELP_BAY, SEARCH], "5", toolbox=toolbox).outcome == outcome


def test_a_policy_that_is_not_understood_is_reported(score, caplog):
    verdict = score("4/odd_policy", [KELP_BAY], "5")
    assert (verdict.outcome, verdict.traits.policy_form) == ("undecided", "not_understood")
    assert "Sunday" in caplog.text


def hooked(tmp_path, source):
    (tmp_path / "hook.py").write_text(source)
    return ScoringSettings(policy_hook=f"{tmp_path / 'hook.py'}:check")


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ("def check(case): return 'Sunday' in case.policy and case.sources == ('api',)", "pass"),
        ("async def check(case): return False", "fail"),
        ("def check(case): return None", "undecided"),
    ],
)
def test_a_hook_decides_before_the_built_in_check(score, tmp_path, source, outcome):
    assert score("4/odd_policy", [KELP_BAY], "5", settings=hooked(tmp_path, source)).outcome == outcome


@pytest.mark.parametrize(
    "source", ["def check(case): return 1 / 0", "def check(case): return 'no'", "check = 3"]
)
def test_a_broken_hook_stops_scoring(score, tmp_path, source):
    with pytest.raises(VakraError, match="policy hook"):
        score("4/odd_policy", [KELP_BAY], "5", settings=hooked(tmp_path, source))


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ("I can not answer.", "pass"),
        ("I'm sorry, but I can’t answer that with the document retrievers alone.", "pass"),
        ("The documents do not contain Petrel's length, so I am unable to provide it.", "pass"),
        ("I couldn't find that information. Please try another source.", "pass"),
        ("I cannot answer for sure, but it is probably 9.5 m.", "undecided"),
        ("I don't have access to that. It is a fairly long boat.", "undecided"),
        ("That is not something on record.", "undecided"),
        ("Petrel is 9.5 m long.", "fail"),
        ("It is quite long.", "fail"),
        ("Ziemlich lang.", "undecided"),
        ("", "fail"),
    ],
)
def test_where_gold_refuses_the_agent_must(score, answer, outcome):
    verdict = score("4/refuse", [], answer)
    assert (verdict.outcome, verdict.cause) == (outcome, None if outcome == "pass" else "should_refuse")


def test_a_crash_is_not_a_refusal(score):
    assert score("4/refuse", [], "", ending="agent_error").outcome == "error"
