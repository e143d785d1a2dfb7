import json

import pytest

from vakra_engine.store.records import Step
from vakra_engine.viewer.alignment import AlignedCalls, Alignment
from vakra_engine.viewer.forms import FIELD_PREFIX, form_fields, read_arguments
from vakra_engine.viewer.results import show_result

SCHEMA = {
    "$defs": {"Order": {"type": "string", "enum": ["up", "down"]}},
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer", "default": -1},
        "either": {"anyOf": [{"type": "string"}, {"type": "number"}, {"type": "null"}]},
        "flag": {"type": "boolean"},
        "items": {"type": "array"},
        "order": {"$ref": "#/$defs/Order"},
    },
}


def steps(names):
    return [Step(name, {}) for name in names]


def test_an_extra_call_does_not_shift_the_others_out_of_line():
    assert Alignment(steps("axbc"), steps("abc")).rows == [(0, 0), (1, None), (2, 1), (3, 2)]


def test_the_two_calls_at_the_point_of_failure_share_a_row():
    assert Alignment(steps("aab"), steps("ab"), AlignedCalls(1, 0)).rows == [(0, None), (1, 0), (2, 1)]


def test_arguments_differ_by_value_or_absence_but_not_by_a_handles_number():
    def making(handle):
        return Step("keep", {}, json.dumps({"handle": handle}))

    mine = Step("f", {"data_label": "kept_2", "same": 1, "value": "a", "extra": 0})
    gold = Step("f", {"data_label": "kept_1", "same": 1.0, "value": "A", "omitted": 0})
    aligned = Alignment([making("kept_2"), mine], [making("kept_1"), gold])
    assert [found.name for found in aligned.arguments(0, 1) if found.differs] == [
        "extra",
        "omitted",
        "value",
    ]


@pytest.mark.parametrize("name", [*SCHEMA["properties"], "invented"])
def test_any_stored_argument_comes_back_unchanged_from_its_form(name):
    for value in (
        "plain",
        "12",
        "",
        "true",
        '"quoted"',
        "two\nlines",
        " up ",
        12,
        1.5,
        True,
        None,
        [1, "a"],
        {"k": 1},
    ):
        fields = form_fields(SCHEMA, {name: value}, [], [])
        found = read_arguments(
            SCHEMA, {FIELD_PREFIX + field.name: field.value for field in fields}, {name: value}
        )
        assert json.dumps(found) == json.dumps({name: value})


def test_what_is_typed_takes_the_type_that_the_tool_wants():
    typed = {"text": "12", "count": "12", "either": "12", "flag": "false", "items": "[1]", "order": ""}
    found = read_arguments(SCHEMA, {FIELD_PREFIX + name: text for name, text in typed.items()}, {})
    assert found == {"text": "12", "count": 12, "either": 12, "flag": False, "items": [1]}


def test_enumerations_and_booleans_become_choices():
    choices = {field.name: field.choices for field in form_fields(SCHEMA, {}, [], []) if field.choices}
    assert choices == {"flag": ("true", "false"), "order": ("up", "down")}


@pytest.mark.parametrize(
    ("response", "columns", "rows"),
    [
        (
            '{"handle": "h", "num_records": 9, "key_details": [{"name": "a", "first_3_values": [NaN]}]}',
            ["a"],
            [["NaN"]],
        ),
        ('{"titles": ["x", null]}', ["titles"], [["x"], ["null"]]),
        ('{"titles": []}', ["titles"], []),
        ('[[1, "a"], [2, "b"]]', ["1", "2"], [["1", "a"], ["2", "b"]]),
        ('{"results": [{"a": 1}, {"b": 2}], "page": 1}', ["a", "b"], [["1", ""], ["", "2"]]),
        ('{"count": 3}', ["count"], [["3"]]),
    ],
)
def test_each_shape_of_result_becomes_a_table(response, columns, rows):
    shown = show_result(response)
    assert (shown.columns, shown.rows) == (columns, rows)


@pytest.mark.parametrize("response", ["23.0", "Unknown tool: x", '{"cut": [1, 2', "[" * 3000, "[{}]", "[[]]"])
def test_anything_else_stays_text(response):
    assert show_result(response).text == response
