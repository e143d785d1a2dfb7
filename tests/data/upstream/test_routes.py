from contextlib import closing
from pathlib import Path

import pytest

from tests.support.endpoints import endpoint_tools
from tests.support.routes import SUPPORTED, route, run_handler, write_copy
from tests.support.suites import DOMAIN, write_database
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.upstream import Upstream
from vakra_engine.data.upstream.routes import translate_module


def translate(*routes):
    return translate_module("\n".join(routes), Path("harbour.py"))


@pytest.fixture(scope="module")
def harbour(tmp_path_factory):
    root = tmp_path_factory.mktemp("harbour")
    database = write_database(root)
    copy = write_copy(root / "copy", {DOMAIN: [source for source, _ in SUPPORTED.values()]})
    with closing(endpoint_tools(root, Upstream(copy))) as tools:
        yield tools.session(DOMAIN), database


@pytest.mark.parametrize("name", SUPPORTED)
def test_a_translation_replies_as_its_handler_does(harbour, name):
    session, database = harbour
    source, arguments = SUPPORTED[name]
    assert "[]" not in session.call(f"get_{name}", arguments).text
    for each in (arguments, {key: "junk" if key == "rig" else value for key, value in arguments.items()}):
        assert session.call(f"get_{name}", each).text == run_handler(source, database, each)


def test_publishes_the_schema_without_defaults():
    (endpoint,) = translate(SUPPORTED["optional"][0]).endpoints
    assert endpoint.input_schema == {
        "type": "object",
        "properties": {
            "limit": {"type": "integer", "description": "How many"},
            "result": {"type": "number", "description": ""},
        },
        "required": ["result"],
    }


def test_names_and_describes_an_undocumented_route_as_fastapi_does():
    (endpoint,) = translate(
        route("big_boats", summary="").replace(', operation_id="get_big_boats"', "")
    ).endpoints
    assert (endpoint.name, endpoint.description) == (
        "get_big_boats_v1_harbour_big_boats_get",
        "Get Big Boats",
    )


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (route("odd", query="f'SELECT {rig}'"), "`f'SELECT {rig}'` is not supported as SQL"),
        (route("odd", query="'DELETE FROM boat'"), "not a query"),
        (route("odd", query="'SELECT ?', (rig.upper(),)"), "`rig.upper()` is not supported as a bound value"),
        (route("odd", query="'SELECT ?', (n + '%',)", signature="n: int"), "`n` is not supported"),
        (route("odd", '{"a": round(result[1])}'), "`round(result[1])` is not supported"),
        (route("odd", '{"a": result[0] + result[1]}'), "is not supported as part of a reply"),
        (route("odd", '{"a": [r for r in result if r]}', fetch="all"), "is not supported as part of a reply"),
        (route("odd", "result"), "must be an object"),
        (route("odd", before="import os"), "`import os` is not supported as a step before"),
        (route("odd", after="cursor.execute('SELECT 1')"), "a step after the query"),
        (route("odd", signature="rig: list[str]"), "is not supported as a parameter"),
        (route("odd", signature="rig: str = Query(..., min_length=3)"), "is not supported as a constant"),
        (route("odd").replace("app.get", "app.post"), "is not supported as a route"),
        (route("odd", '{"a": a}', after="a = result[0]" + "; a = [a, a]" * 40), "for its size"),
    ],
)
def test_reports_an_unsupported_route_and_keeps_the_rest(source, reason):
    translation = translate(route("first"), source, route("last"))
    assert [endpoint.name for endpoint in translation.endpoints] == ["get_first", "get_last"]
    (skipped,) = translation.skipped
    assert skipped.route == "/v1/harbour/odd"
    assert 9 <= skipped.line <= 16
    assert reason in skipped.reason


def test_never_runs_the_module(tmp_path):
    write = f"open({str(tmp_path / 'ran')!r}, 'w')"
    translation = translate(write, route("a", signature=f"rig: str = Query({write})"), route("b"))
    assert [endpoint.name for endpoint in translation.endpoints] == ["get_b"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef broken(:", "line 2"),
        ("x = 1\0", "null bytes"),
        ("x = " + "[" * 500, "too many nested"),
        ("x = " + "-" * 100_000 + "1", "too (deeply nested|complex)"),
        ("#" * 5_000_001, "over the limit"),
    ],
    ids=["syntax", "nul", "brackets", "operators", "size"],
)
def test_refuses_a_module_that_cannot_be_parsed(source, message):
    with pytest.raises(VakraError, match=f"harbour.py.*{message}"):
        translate(source)
