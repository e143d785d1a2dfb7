import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.endpoints import NAMES_BY_RIG, endpoint
from tests.support.suites import DOMAIN
from vakra_engine.data.catalog import Parameter, row_arrays
from vakra_engine.data.catalog.shapes import Constant, Object
from vakra_engine.tool_runtime.endpoints.replies import json_text

ECHO = endpoint(
    "SELECT ?, ?, ?",
    Parameter("word"),
    Parameter("count", "integer"),
    Parameter("size", "number", default=1),
    reply=row_arrays("rows"),
    path="/v1/harbour/echo",
)
SCALARS = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()


def test_replies_with_text_and_its_value(tools_of):
    reply = tools_of(NAMES_BY_RIG).session(DOMAIN).call("get_names", {"rig": "ketch", "unknown": 1})
    assert reply.text == '{\n  "names": [\n    "Fulmar"\n  ]\n}'
    assert (reply.value, reply.failed, reply.is_error) == ({"names": ["Fulmar"]}, False, False)


def test_no_rows_differs_from_a_null(tools_of):
    session = tools_of(endpoint("SELECT NULL WHERE ?", Parameter("any", "boolean"))).session(DOMAIN)
    assert session.call("get", {"any": False}).text == '{\n  "value": []\n}'
    assert session.call("get", {"any": True}).text == '{\n  "value": null\n}'


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(SCALARS, max_size=3), max_size=3), st.text())
def test_spells_json_as_python_does(rows, key):
    value = {key: rows, "empty": {}}
    assert json_text(value, rows) == json.dumps(value, indent=2)


def test_spells_a_constant_float_as_python_does(tools_of):
    session = tools_of(endpoint("SELECT 1", reply=Object({"a": Constant([1e-7])}))).session(DOMAIN)
    assert "1e-07" in session.call("get", {}).text


@pytest.mark.parametrize(
    ("arguments", "row"),
    [
        ({"word": "", "count": 7.0, "size": 2}, ["", 7, 2.0]),
        ({"word": "'; DROP TABLE boat; --", "count": -1}, ["'; DROP TABLE boat; --", -1, 1]),
    ],
)
def test_binds_arguments_by_their_declared_types(tools_of, arguments, row):
    assert repr(tools_of(ECHO).session(DOMAIN).call("get", arguments).value) == repr({"rows": [row]})


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"size": "x"}, "'word' is a required property"),
        ({"word": "a", "count": "3"}, "'3' is not of type 'integer'"),
        ({"word": "a", "count": True}, "True is not of type 'integer'"),
        ({"word": "a", "count": 1.5}, "1.5 is not of type 'integer'"),
        ({"word": "a", "count": 1, "size": None}, "None is not of type 'number'"),
        ({"word": 5, "count": "3", "size": []}, "5 is not of type 'string'"),
    ],
)
def test_refuses_arguments_that_break_the_schema(tools_of, arguments, text):
    reply = tools_of(ECHO).session(DOMAIN).call("get", arguments)
    assert (reply.text, reply.is_error, reply.failed) == (f"Input validation error: {text}", True, True)


@pytest.mark.parametrize(
    ("arguments", "opening", "query"),
    [
        (
            {"count": 1e22, "word": "a b&é"},
            "Client error '422 Unprocessable Entity'",
            "a+b%26%C3%A9&count=1e%2B22",
        ),
        ({"word": "", "count": 2**63}, "Server error '500 Internal Server Error'", f"&count={2**63}"),
        ({"word": "\ud800", "count": 1}, "Server error '500 Internal Server Error'", "%3F&count=1"),
    ],
)
def test_a_translated_route_fails_in_upstreams_words(tools_of, arguments, opening, query):
    reply = tools_of(ECHO).session(DOMAIN).call("get", arguments)
    url = f"http://localhost:8000/v1/harbour/echo?word={query}"
    assert reply.text.startswith(f"Error calling API: {opening} for url '{url}'\nFor more information")
    assert (reply.is_error, reply.failed) == (False, True)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT keel FROM boat", "no such column: keel"),
        ("SELECT 1e999", "Out of range float"),
        ("SELECT x'ff'", "can't decode"),
        ("SELECT 1; SELECT 2", "one statement at a time"),
        ("WITH a AS (SELECT 1) DELETE FROM boat", "readonly database"),
    ],
)
def test_any_other_endpoint_says_why_it_failed(tools_of, sql, reason):
    reply = tools_of(endpoint(sql)).session(DOMAIN).call("get", {})
    assert reply.failed
    assert reply.text.startswith("Error calling API: ")
    assert reason in reply.text


def test_sends_a_utf8_blob_as_text(tools_of):
    assert tools_of(endpoint("SELECT x'c3a9'")).session(DOMAIN).call("get", {}).value == {"value": "é"}


@pytest.mark.anyio
async def test_answers_the_same_on_an_event_loop(tools_of):
    session = tools_of(NAMES_BY_RIG).session(DOMAIN)
    assert (await session.acall("get_names", {"rig": "dinghy"})).value == {"names": ["Shag"]}
    assert await session.acall("nothing", {}) == session.call("nothing", {})
    assert session.call("nothing", {}).text == "Tool nothing not found"
