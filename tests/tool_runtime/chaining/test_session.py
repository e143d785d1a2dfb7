import json
import threading

import pytest

from tests.support.chains import DOMAIN
from vakra_engine.data.helpers.errors import TaskTooLarge
from vakra_engine.data.rules import CORRECTED, OFFICIAL
from vakra_engine.data.upstream import find_upstream
from vakra_engine.tool_runtime.chaining import ChainingTools, limits
from vakra_engine.tool_runtime.chaining.definitions import CONDITIONS


def keep(handle, value, condition="equal_to", key="name"):
    return "filter_data", {"data_label": handle, "key_name": key, "value": value, "condition": condition}


def test_a_table_is_previewed_under_a_numbered_handle(open_session):
    session, start = open_session("covered:slot_filling")
    assert session.call(*keep(start, "x", key="Name")).text.startswith(
        '{"error": "Invalid key_name [\'Name\']'
    )
    assert session.call(*keep(start, 1, key="small")).text == (
        '{"handle": "filtered_data_1", "num_records": 2, "key_details": ['
        '{"name": "small", "dtype": "int64", "first_3_values": [1, 1]}, '
        '{"name": "name", "dtype": "object", "first_3_values": ["c", "b"]}, '
        '{"name": "id", "dtype": "int64", "first_3_values": [4, 9]}]}'
    )


def test_sessions_share_no_handles(awkward):
    tools, start = ChainingTools(awkward, CORRECTED), awkward.universes["covered:slot_filling"]
    handle = tools.session(DOMAIN, start).call("get_data", {}).handle
    reply = tools.session(DOMAIN, start).call(*keep(handle, "a"))
    assert reply.failed
    assert "no table has the handle" in reply.text


def test_an_agent_cannot_open_a_database_of_its_choice(open_session, awkward):
    session, _ = open_session("covered:slot_filling")
    arguments = {
        "database_path": str(awkward.database(DOMAIN)),
        "condition_sequence": [],
        "alias_to_table_dict": {},
    }
    assert session.call("initialize_active_data", arguments).text == "Unknown tool: initialize_active_data"


def test_only_a_switch_of_universe_clears_handles(open_session):
    session, start = open_session("covered:slot_filling")
    assert session.call("get_data", {"tool_universe_id": "covered:slot_filling"}).handle == "retrieved_data_2"
    assert session.call("get_data", {"tool_universe_id": "nowhere"}).failed
    assert not session.call(*keep(start, "a")).failed
    assert (
        session.call("get_data", {"tool_universe_id": "cells+keyed:selection"}).handle == "retrieved_cells_1"
    )
    assert session.call("get_keyed_ks", {"data_label": start}).failed


def test_getters_of_earlier_universes_stay_listed_after_the_new_ones(open_session):
    session, _ = open_session("covered:selection")
    session.call("get_data", {"tool_universe_id": "keyed:selection"})
    names = [tool.name for tool in session.tools]
    assert names[:6] == ["get_ks", "get_smalls", "get_notes", "get_names", "get_ids", "Calculator"]


def test_sessions_with_the_same_tools_share_one_tuple(awkward):
    tools, start = ChainingTools(awkward, CORRECTED), awkward.universes["covered:selection"]
    assert tools.session(DOMAIN, start).tools is tools.session(DOMAIN, start).tools
    assert all(tool.description for tool in tools.session(DOMAIN, start).tools)


def test_a_blob_is_a_placeholder_or_under_official_rules_an_error(open_session):
    replies = {}
    for rules in (CORRECTED, OFFICIAL):
        session, start = open_session("binary:selection", rules)
        replies[rules.name] = session.call("get_alls", {"data_label": start})
    assert "<blob of 2 bytes>" in json.loads(replies["corrected"].text)
    assert replies["official"].is_error
    assert replies["official"].text == "Object of type bytes is not JSON serializable"


def test_order_is_remembered_through_later_calls(open_session):
    session, start = open_session("covered:slot_filling")
    ordered = session.call("sort_data", {"data_label": start, "key_name": "id"})
    kept = session.call(*keep(ordered.handle, "a", "greater_than"))
    fetched = session.call("retrieve_data", {"data_label": kept.handle, "key_name": "id"}).value
    assert (fetched.to_dict(), fetched.is_sorted) == ({"id": [9, 4]}, True)
    assert not session.call(*keep(start, "a")).value.is_sorted


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"input_1": [4, None], "input_2": 2, "operation": "add"}, "[6.0, NaN]"),
        ({"input_1": 4, "input_2": -2, "operation": "divide"}, "nan"),
        ({"input_1": 2**64, "input_2": 2, "operation": "multiply"}, str(2**65)),
    ],
)
def test_calculator_keeps_upstreams_quirks(open_session, arguments, text):
    assert open_session("covered:selection")[0].call("Calculator", arguments).text == text


def test_a_number_too_long_to_print_is_a_failed_reply(open_session):
    arguments = {"input_1": 10**4000, "input_2": 10**4000, "operation": "multiply"}
    assert open_session("covered:selection")[0].call("Calculator", arguments).failed


def test_doubling_a_table_stops_at_the_row_limit(open_session, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    session, handle = open_session("covered:slot_filling")
    for _ in range(8):
        handle = session.call("concatenate_data", {"data_label_1": handle, "data_label_2": handle}).handle
    with pytest.raises(TaskTooLarge, match="1,536 rows is too large"):
        session.call("concatenate_data", {"data_label_1": handle, "data_label_2": handle})


def test_a_session_stops_storing_tables_at_its_memory_limit(open_session, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SESSION_BYTES", 20_000)
    session, start = open_session("cells:slot_filling")
    assert not session.call("sort_data", {"data_label": start, "key_name": "small"}).failed
    with pytest.raises(TaskTooLarge, match="tables of one session"):
        for _ in range(10):
            session.call("sort_data", {"data_label": start, "key_name": "small"})


@pytest.mark.anyio
async def test_cheap_calls_stay_on_the_loop_and_open_ended_ones_leave_it(open_session, monkeypatch):
    session, start = open_session("covered:slot_filling")
    threads, call = [], session.call
    monkeypatch.setattr(session, "call", lambda *given: threads.append(threading.get_ident()) or call(*given))
    assert len((await session.acall(*keep(start, "A", "contains"))).value) == 1
    assert len((await session.acall(*keep(start, "(A|B)+", "contains"))).value) == 2
    await session.acall("get_data", {"tool_universe_id": "cells:selection"})
    assert [thread == threading.get_ident() for thread in threads] == [True, False, False]


@pytest.mark.upstream
def test_descriptions_come_from_the_users_copy_of_upstream(awkward, upstream_dir):
    start = awkward.universes["covered:selection"]
    sources = (ChainingTools(awkward, OFFICIAL, copy) for copy in (None, find_upstream(upstream_dir)))
    own, theirs = ({tool.name: tool for tool in each.session(DOMAIN, start).tools} for each in sources)
    assert list(own) == list(theirs)
    assert all(own[name].description != theirs[name].description for name in own)
    conditions = [
        theirs[f"select_data_{each}"].input_schema["properties"]["condition"] for each in CONDITIONS
    ]
    assert len({each["description"] for each in conditions}) == len(CONDITIONS)
