import pytest

from tests.support.harbour_tasks import KELP_BAY, SEARCH, START, count, fetch, where
from tests.support.scoring import call
from vakra_engine.store.records import Step

ONE, TWO, THREE = (f"filtered_data_{number}" for number in (1, 2, 3))
SLOOPS, NAMES = where("rig", "sloop"), "Petrel, Skua, Tern and Puffin"


@pytest.mark.parametrize(
    "calls",
    [
        [SLOOPS, where("port", "Kelp Bay", ONE), fetch("name", TWO)],
        [where("port", "Kelp Bay"), where("rig", "sloop", ONE), fetch("name", TWO)],
        [where("id", 1), SLOOPS, where("port", "Kelp Bay", TWO), fetch("name", THREE)],
        [where("sail", 1), SLOOPS, where("port", "Kelp%", ONE, "like"), fetch(["name"], TWO)],
    ],
    ids=["gold", "reordered", "exploratory", "recovered"],
)
def test_any_route_to_golds_rows_matches(score, calls):
    verdict = score("1/names", calls, NAMES)
    assert (verdict.outcome, verdict.matched, verdict.cause) == ("pass", True, None)


def test_a_result_that_only_shares_its_preview_does_not_match(score):
    calls = [SLOOPS, where("length", 7, ONE, "greater_than_equal_to"), fetch("name", TWO)]
    verdict = score("1/names", calls, "Petrel, Skua, Tern")
    assert (verdict.outcome, verdict.matched) == ("fail", False)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ('ANSWER: ["Petrel", "Skua", "Tern"]', "pass"),
        ("Petrel, Skua, Tern", "undecided"),
        ("The sloops are Petrel, Skua and Tern.", "fail"),
        ("There are 4 sloops. The first three are Petrel, Skua and Tern, and there is 1 more.", "pass"),
        ("Petrel and Skua", "fail"),
    ],
)
def test_a_list_may_stop_at_the_preview_unless_prose_gives_it_as_whole(score, answer, outcome):
    assert (
        score("1/names", [SLOOPS, where("port", "Kelp Bay", ONE), fetch("name", TWO)], answer).outcome
        == outcome
    )


def test_the_preview_that_counts_is_the_agents_own(score):
    sort = call("sort_data", data_label=TWO, key_name="length", ascending=True)
    calls = [SLOOPS, where("port", "Kelp Bay", ONE), sort, fetch("name", "sorted_data_1")]
    assert score("1/names", calls, "The first three are Puffin, Tern and Skua").outcome == "pass"


def test_columns_may_be_fetched_together(score):
    calls = [where("port", "Cold Point"), fetch(["length", "name"], ONE)]
    assert score("1/columns", calls, "Gannet (21 m) and Razorbill (11 m)").outcome == "pass"
    assert score("1/columns", calls, "Gannet (11 m) and Razorbill (21 m)").outcome == "fail"


def test_order_counts_only_where_gold_sorted(score):
    def sorted_sloops(ascending):
        sort = call("sort_data", data_label=ONE, key_name="length", ascending=ascending)
        return [SLOOPS, sort, fetch("name", "sorted_data_1")]

    assert score("1/sorted", sorted_sloops(True), "").matched
    assert not score("1/sorted", sorted_sloops(False), "").matched


def test_key_names_and_number_types_do_not_count(score):
    assert score("2/count", [call("get_number_at", port="Kelp Bay")], "5").matched


def test_recorded_responses_are_never_trusted(score):
    forged = Step("get_count_by_port", {"port": "Cold Point"}, response='{"n": 5}')
    verdict = score("2/count", [forged], "5")
    assert (verdict.outcome, verdict.matched) == ("fail", False)


def test_a_call_that_was_not_offered_gave_the_agent_nothing(score):
    refused = Step(KELP_BAY.name, KELP_BAY.arguments, failed=True)
    verdict = score("2/count", [refused], "5", offered=("get_port",))
    assert (verdict.outcome, verdict.matched, verdict.cause) == ("fail", False, "tool_not_offered")


def test_every_hop_is_needed_but_in_any_order(score):
    assert score("3/hops", [KELP_BAY, call("get_port", name="Petrel")], "5").matched
    assert not score("3/hops", [KELP_BAY], "5").matched


def test_a_passage_must_be_among_the_first_ten(score):
    assert score("4/fee", [SEARCH], "Visitors pay 12 crowns a night.").outcome == "pass"
    everything = call(SEARCH.name, question="tide tables of the week posted notice", n_results=15)
    assert not score("4/fee", [everything], "12 crowns").matched


@pytest.mark.parametrize(
    ("name", "calls", "answer"),
    [
        ("1/count", [], "5"),
        ("1/count", [call("Calculator", input_1=5, input_2=0, operation="add")], "5"),
        ("1/count", [call("select_unique_values", unique_array=[5])], "5"),
        ("1/count", [count(START, limit=5)], "5"),
        ("1/count", [where("id", 5), fetch("id", ONE)], "5"),
        ("1/count", [where("id", 1), call("Calculator", input_1=1, input_2=5, operation="multiply")], "5"),
        ("1/rig", [call("select_unique_values", unique_array=["dinghy"])], "dinghy"),
        ("1/rig", [where("rig", "dinghy"), fetch("rig", ONE)], "dinghy"),
        ("1/rig", [where("rig", "ding%", condition="like"), fetch("rig", ONE)], "dinghy"),
        ("2/stale", [KELP_BAY], "9"),
        ("2/port", [KELP_BAY], "Long Reach"),
    ],
)
def test_a_guess_stays_a_guess(score, name, calls, answer):
    verdict = score(name, calls, answer)
    assert (verdict.outcome, verdict.matched) == ("fail", name == "2/stale")


@pytest.mark.parametrize(
    ("name", "calls", "answer"),
    [
        ("1/count", [SLOOPS], "There are 5."),
        ("1/rig", [where("name", "Shag")], "Shag is a dinghy."),
        ("2/count", [call("get_names_by_port", port="Kelp Bay")], "Five boats."),
        ("1/count", [where("rig", "sloop", condition="not_equal_to")], "8 - 3 = 5"),
    ],
)
def test_a_right_answer_by_another_route_passes(score, name, calls, answer):
    verdict = score(name, calls, answer)
    assert (verdict.outcome, verdict.matched) == ("pass", False)


def test_arithmetic_on_data_matches(score):
    others = [where("rig", "sloop", condition="not_equal_to"), count(ONE), count(START)]
    assert score(
        "1/count", [*others, call("Calculator", input_1=8, input_2=3, operation="subtract")], "5"
    ).matched


def test_a_value_picked_from_a_list_of_all_is_not_for_a_program(score):
    assert score("2/port", [call("get_all_ports")], "Long Reach").outcome == "undecided"


def test_a_rival_from_the_agents_results_spoils_the_answer(score):
    calls = [call("get_all_ports"), call("get_port", name="Shag")]
    assert score("2/port", calls, "It is cold point, far from long reach.").outcome == "fail"
    assert score("2/port", calls, "It is long reach, far from cold point.").outcome == "undecided"
    assert score("2/port", calls, "Long Reach or Cold Point").outcome == "fail"


@pytest.mark.parametrize(
    ("name", "calls"),
    [("1/longest", [where("rig", "trawler"), fetch("name", ONE)]), ("2/longest", [call("get_trawler")])],
)
def test_another_member_of_a_tie_is_not_for_a_program(score, name, calls):
    assert score(name, calls, "Gannet").outcome == "undecided"
    assert score(name, calls, "Shag").outcome == "fail"
