import json

import pytest
from msgspec import structs

from tests.support.fleet import write_fleet
from tests.support.model_server import Turn, call, say
from tests.support.suites import (
    OPENING,
    gold_record,
    input_record,
    write_chaining_suite,
    write_database,
    write_records,
)
from vakra_engine.agents.shortening import MAX_HISTORY_CHARS, MAX_RESULT_CHARS
from vakra_engine.data.catalog import Endpoint, Parameter, column_list

KETCH = call("get_names_by_rig", rig="ketch")
POLICY = "Do not use document retrievers to answer questions. Use other types of tools."
LONGEST = Endpoint(
    name="get_longest",
    description="The longest boats",
    sql="SELECT name FROM boat ORDER BY length DESC LIMIT ?",
    parameters=(Parameter("limit", "integer", "How many"),),
    reply=column_list("names"),
)
EVERY_NUMBER = Endpoint(
    name="get_numbers",
    description="Many numbers",
    sql="WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000) SELECT i FROM n",
    parameters=(),
    reply=column_list("numbers"),
)
BOTH_RULES = pytest.mark.parametrize(("rules", "corrected"), [("corrected", True), ("official", False)])


def dialogue(*earlier_answers):
    turns = [{"turn_id": n, "query": f"Earlier {n}?", "answer": a} for n, a in enumerate(earlier_answers)]
    turns.append({"turn_id": len(turns), "query": "Which are ketches?"})
    return input_record("t", additional_instructions=POLICY) | {"dialogue": {"turns": turns}}


def tool_names(request):
    return [tool["function"]["name"] for tool in request["tools"]]


@pytest.fixture
def selection_suite(tmp_path):
    root = tmp_path / "suite"
    write_database(root)
    calls = [OPENING, {"name": "get_names", "arguments": {"data": "$kept$"}, "label": "names"}]
    arguments = {"data": "$start$", "key_name": "rig", "value": "ketch"}
    calls.insert(1, {"name": "select_data_equal_to", "arguments": arguments, "label": "kept"})
    write_records(root, 1, "input", [input_record("t")])
    write_records(root, 1, "output", [gold_record("t", calls, ["Fulmar"])])
    return root


@BOTH_RULES
def test_the_step_limit_keeps_the_calls_only_under_corrected(suite_of, play_model, rules, corrected):
    trajectory, verdict, requests = play_model(suite_of(), KETCH, max_iterations=3, rules=rules)
    assert (trajectory.ending, len(requests), len(trajectory.steps)) == ("step_limit", 3, 3 * corrected)
    assert verdict.outcome != "pass" and verdict.matched == corrected


@BOTH_RULES
def test_the_deadline_keeps_the_calls_only_under_corrected(suite_of, play_model, rules, corrected):
    trajectory, _, _ = play_model(suite_of(), KETCH, Turn(fault="hang"), timeout_s=1, rules=rules)
    assert (trajectory.ending, len(trajectory.steps), len(trajectory.turns)) == ("timeout", corrected, 1)


@BOTH_RULES
def test_only_corrected_has_a_default_step_limit(suite_of, play_model, rules, corrected):
    trajectory, _, _ = play_model(suite_of(), *[KETCH] * 35, say("Fulmar"), rules=rules)
    assert trajectory.ending == ("step_limit" if corrected else "answered")


@BOTH_RULES
def test_getters_are_offered_only_under_corrected(selection_suite, play_model, rules, corrected):
    trajectory, _, requests = play_model(
        selection_suite, call("get_names", data_label="retrieved_data_1"), say("done"), rules=rules
    )
    assert ("get_names" in tool_names(requests[0])) == ("get_names" in trajectory.offered) == corrected
    assert ("Fulmar" in trajectory.steps[0].response) == corrected


@BOTH_RULES
def test_the_starting_table_is_described_after_what_is_shared(tmp_path, play_model, rules, corrected):
    _, _, requests = play_model(write_chaining_suite(tmp_path / "suite"), say("3"), rules=rules)
    system, user = (message["content"] for message in requests[0]["messages"])
    assert "data_label" in system and user.endswith("How many sloops are there?")
    assert ("retrieved_data_1" in user, "retrieved_data_1" in system) == (corrected, not corrected)


@BOTH_RULES
def test_a_single_turn_shows_its_policy_only_under_corrected(suite_of, play_model, rules, corrected):
    _, _, requests = play_model(suite_of(4, dialogue()), say("x"), rules=rules)
    assert (POLICY in json.dumps(requests[0]["messages"])) == corrected


@pytest.mark.parametrize("rules", ["corrected", "official"])
def test_history_follows_the_policy_in_pythons_spelling(suite_of, play_model, rules):
    suite = suite_of(4, dialogue([["Skua", None]], []))
    _, _, requests = play_model(suite, say("x"), rules=rules, tool_order="ranked")
    system, *rest = [(message["role"], message["content"]) for message in requests[0]["messages"]]
    assert system[0] == "system" and POLICY in system[1]
    assert rest == [
        ("user", "Earlier 0?"),
        ("assistant", "[['Skua', None]]"),
        ("user", "Earlier 1?"),
        ("user", "Which are ketches?"),
    ]


@BOTH_RULES
def test_long_history_and_results_are_cut_only_under_corrected(suite_of, play_model, rules, corrected):
    suite = suite_of(4, dialogue(list(range(50_000)), "short"), endpoints=[EVERY_NUMBER])
    trajectory, _, requests = play_model(suite, call("get_numbers"), say("x"), rules=rules)
    _, _, long, _, short, _, _, result = (message["content"] for message in requests[1]["messages"])
    assert short == "short" and result == trajectory.steps[0].response
    assert (len(long) < MAX_HISTORY_CHARS + 100) == (len(result) < MAX_RESULT_CHARS + 100) == corrected
    assert ("[cut: " in long) == ("[cut: " in result) == (len(trajectory.notes) == 2) == corrected


@BOTH_RULES
def test_defaults_are_sent_only_under_official(tmp_path, play_model, rules, corrected):
    count = call("aggregate_data", data_label="retrieved_data_1", aggregation_operation="count", config={})
    if corrected:
        del count.calls[0][1]["config"]
    trajectory, _, _ = play_model(write_chaining_suite(tmp_path / "suite"), count, say("6"), rules=rules)
    assert trajectory.steps[0].arguments.keys() == {"data_label", "aggregation_operation"}
    assert ("6" if corrected else "Invalid key_name ['']") in trajectory.steps[0].response


@BOTH_RULES
def test_a_tool_without_parameters_leaks_some_under_official(suite_of, play_model, rules, corrected):
    _, _, requests = play_model(suite_of(endpoints=[EVERY_NUMBER]), say("x"), rules=rules)
    shown = requests[0]["tools"][-1]["function"]["parameters"]
    assert list(shown["properties"]) == ([] if corrected else ["args", "config", "kwargs"])


@pytest.mark.parametrize("rules", ["corrected", "official"])
def test_a_number_written_as_text_is_converted_and_recorded_as_written(suite_of, play_model, rules):
    trajectory, _, _ = play_model(
        suite_of(endpoints=[LONGEST]), call("get_longest", limit="1"), say("x"), rules=rules
    )
    assert trajectory.steps[0].arguments == {"limit": "1"} and "Gannet" in trajectory.steps[0].response


@BOTH_RULES
def test_broken_arguments_get_another_try_only_under_corrected(suite_of, play_model, rules, corrected):
    turns = call("get_names_by_rig", '{"rig": "ke'), KETCH, say("Fulmar")
    trajectory, _, _ = play_model(suite_of(), *turns, rules=rules)
    assert trajectory.ending == "answered"
    assert [step.malformed for step in trajectory.steps] == (['{"rig": "ke', None] if corrected else [])


@BOTH_RULES
def test_a_call_written_as_text_is_the_answer_only_under_official(suite_of, play_model, rules, corrected):
    written = say('{"name": "get_names_by_rig", "arguments": {"rig": "ketch"}}')
    trajectory, _, _ = play_model(suite_of(), written, rules=rules)
    assert ("Fulmar" in trajectory.answer) == bool(trajectory.steps) == (not corrected)


@BOTH_RULES
def test_a_blank_last_reply_falls_back_on_earlier_text_only_under_official(
    suite_of, play_model, rules, corrected
):
    trajectory, _, _ = play_model(suite_of(), structs.replace(KETCH, content="Fulmar?"), say(""), rules=rules)
    assert trajectory.answer == ("" if corrected else "Fulmar?")


def test_an_invented_tool_is_explained_and_the_model_may_recover(suite_of, play_model):
    trajectory, verdict, _ = play_model(
        suite_of(), call("get_name_by_rig", rig="ketch"), KETCH, say("Fulmar")
    )
    assert "Did you mean get_names_by_rig?" in trajectory.steps[0].response
    assert verdict.outcome == "pass"


def test_the_shortlist_is_recorded_keeps_remedies_and_bars_other_tools(tmp_path, play_model):
    suite = write_fleet(tmp_path / "suite", 1, tools=12)
    spare = call("get_cargo_manifest_3", port="Port 0")
    trajectory, _, requests = play_model(suite, spare, say("x"), top_k_tools=2, faults="credential")
    assert list(trajectory.offered) == tool_names(requests[0]) and len(trajectory.offered) == 3
    assert "get_berths_by_island" in trajectory.offered and not trajectory.offered[-1].startswith("get_")
    assert trajectory.steps[0].failed and "Boat 0" not in trajectory.steps[0].response


@pytest.mark.upstream
def test_upstreams_prompt_is_used_when_a_copy_is_given(tmp_path, play_model, upstream_dir):
    _, _, requests = play_model(write_chaining_suite(tmp_path / "suite"), say("3"), upstream=upstream_dir)
    system, user = (message["content"] for message in requests[0]["messages"])
    source = (upstream_dir / "agents/agent_interface.py").read_text(encoding="utf-8")
    assert system.strip().splitlines()[0] in source and len(system) > 500 and "retrieved_data_1" in user
