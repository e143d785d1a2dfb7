import pytest

from vakra_engine._core.replay import coerce_arguments

INTEGER = {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "given", "expected"),
    [
        (INTEGER, " -007 ", -7),
        (INTEGER, 2.0, 2),
        (INTEGER, True, 1),
        (INTEGER, "2.0", "2.0"),
        (INTEGER, "+2", "+2"),
        (INTEGER, "²", "²"),
        ({"type": ["null", "integer"]}, "3", 3),
        ({"type": "number"}, "1e3", 1000.0),
        ({"type": "number"}, 4, 4.0),
        ({"type": "number"}, True, True),
        ({"type": "number"}, "many", "many"),
        ({"type": "boolean"}, " Yes", True),
        ({"type": "boolean"}, 0, False),
        ({"type": "boolean"}, "perhaps", "perhaps"),
        ({"type": "string"}, 1992, "1992"),
        ({"type": "string"}, None, "None"),
        ({"type": "array", "items": INTEGER}, "5", [5]),
        ({"type": "object", "properties": {"n": INTEGER}}, {"n": "1"}, {"n": 1}),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "3", "3"),
        (True, "3", "3"),
    ],
)
def test_converts_only_what_the_schema_plainly_asks_for(schema, given, expected):
    coerced = coerce_arguments({"a": given, "unknown": "1"}, {"properties": {"a": schema}})
    assert repr(coerced) == repr({"a": expected, "unknown": "1"})


def test_keeps_the_arguments_of_an_unknown_tool():
    assert coerce_arguments({"limit": "1"}, None) == {"limit": "1"}
