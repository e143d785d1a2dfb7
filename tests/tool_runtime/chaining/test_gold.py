import pytest

from tests.support.chains import DOMAIN
from vakra_engine._core.replay import Replay, labels_in
from vakra_engine._core.table import Table
from vakra_engine.data.records import OPENING_CALL, Call
from vakra_engine.data.rules import CORRECTED
from vakra_engine.tool_runtime.chaining import ChainingTools, handles_used


def replay_gold(session, calls):
    """Each call as it was sent, with its reply. The first call is the one that opens the table."""
    opening = session.call("get_data", {})
    replay = Replay(calls[1:], labelled={calls[0].label: opening}).run(session.call)
    return [(calls[0], opening), *zip(replay.calls, replay.replies, strict=True)]


@pytest.fixture
def replay(awkward):
    def played(family, *calls):
        session = ChainingTools(awkward, CORRECTED).session(DOMAIN, awkward.universes[f"covered:{family}"])
        return replay_gold(session, [Call(OPENING_CALL, {"database_path": "x"}, "start"), *calls])

    return played


@pytest.mark.parametrize(
    "source", [{"data": "$start$"}, {"data_source": "$start.data_path$"}, {"data_label": "$start$"}]
)
def test_a_label_becomes_a_handle(replay, source):
    call = Call("compute_data_count", source | {"key_name": ""}, "count")
    _, (live, reply) = replay("selection", call)
    assert (live.arguments, reply.value) == ({"data_label": "retrieved_data_1"}, 3)
    assert (labels_in(call.arguments), handles_used(live.arguments)) == (["start"], ("retrieved_data_1",))


def test_labels_elsewhere_become_values(replay):
    played = replay(
        "slot_filling",
        Call("retrieve_data", {"data": "$start$", "key_name": "id"}, "ids"),
        Call("retrieve_data", {"data": "$start$", "key_name": "id", "limit": 1}, "first"),
        Call("aggregate_data", {"data": "$ids$", "key_name": "id", "aggregation_operation": "max"}, "top"),
        Call("Calculator", {"input_1": "$ids$", "input_2": ["$top$", "$first$", 0], "operation": "subtract"}),
        Call(
            "filter_data", {"data": "$start$", "key_name": "id", "value": "$first$", "condition": "equal_to"}
        ),
        Call("concatenate_data", {"data_1": "$ids$", "data_source_2": "$first.data_path$"}),
    )
    difference, kept, joined = (reply.value for _, reply in played[-3:])
    assert difference == [-5.0, 4.0, 9.0]
    assert (kept.column("name").to_list(), joined.to_dict()) == (["c"], {"id": [4, 8, 9, 4]})


def test_cyclic_labels_fail(replay):
    played = replay(
        "selection",
        Call("sort_data_ascending", {"data": "$b$", "key_name": "id"}, "a"),
        Call("sort_data_ascending", {"data": "$a$", "key_name": "id"}, "b"),
        Call("select_unique_values", {"unique_array": "$c$"}, "c"),
    )
    assert [reply.failed for _, reply in played] == [False, True, True, True]


def test_a_failed_result_fails_the_call_that_uses_it_but_dollars_in_text_do_not(replay):
    keep = {"data": "$start$", "key_name": "name"}
    played = replay(
        "selection",
        Call("compute_data_sum", keep, "total"),
        Call("select_data_not_equal_to", keep | {"value": "$total$"}),
        Call("select_data_not_equal_to", keep | {"value": "$5 or 6$"}),
    )
    assert [reply.failed for _, reply in played] == [False, True, True, False]


def test_every_shared_gold_chain_gives_its_stored_results(shared_tools):
    suite, tools = shared_tools
    keys = suite.keys([1])
    for key in keys:
        gold = suite.gold(key).last
        played = replay_gold(tools.session(key.domain, suite.task(key).start), gold.calls)
        consumed = {label for call in gold.calls for label in labels_in(call.arguments)}
        finals = [reply.value for live, reply in played if live.label not in consumed]
        # The stored results are SQL's, which promises an order only when it is asked for one.
        order = list if any(call.name.startswith("sort_") for call in gold.calls) else sorted
        assert order(rows(finals)) == order(rows(gold.responses)) == order(rows([gold.answer])), key
    assert len(keys) == 535


def rows(results):
    columns = []
    for result in results:
        if isinstance(result, Table):
            result = list(result.to_dict().values())
        if not isinstance(result, list):
            result = [result]
        columns += result if result and isinstance(result[0], list) else [result]
    return [[spelled(cell) for cell in row] for row in zip(*columns, strict=True)]


def spelled(cell):
    return f"{cell:.12g}" if isinstance(cell, int | float) else repr(cell)
