import json
import re
from pathlib import Path

import pytest

from tests.support.endpoints import NAMES_BY_RIG, endpoint
from tests.support.routes import SUPPORTED
from vakra_engine.data.catalog import Catalog, read_catalog, write_catalog
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.upstream.routes import translate_module

CELL = {"kind": "cell", "column": 0}
PLAIN = {
    "name": "get_name",
    "description": "Bateau à voile",
    "sql": "SELECT name FROM boat WHERE rig = ?",
    "parameters": [{"name": "rig"}],
    "reply": {"kind": "object", "fields": {"name": CELL}},
}


def saved(tmp_path, document, encoding="utf-8"):
    path = tmp_path / "harbour.json"
    text = json.dumps(document, indent=1, ensure_ascii=False)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return path


def replying(shape):
    return {"reply": {"kind": "object", "fields": {"a": shape}}}


def nested(depth):
    return {"kind": "array", "items": [nested(depth - 1)]} if depth else CELL


def test_every_construct_survives_writing_and_reading(tmp_path):
    source = "\n".join(text for text, _ in SUPPORTED.values())
    catalog = Catalog(endpoints=(NAMES_BY_RIG, *translate_module(source, Path("harbour.py")).endpoints))
    write_catalog(tmp_path / "catalog" / "harbour.json", catalog)
    assert read_catalog(tmp_path / "catalog" / "harbour.json") == catalog


@pytest.mark.parametrize("value", [10**30, -(10**30), 2**64 - 1, 1.0, {"b": [None], "a": True}])
def test_a_constant_reads_the_same_again_whether_or_not_the_cache_can_hold_it(tmp_path, value):
    path = saved(
        tmp_path, {"version": 1, "endpoints": [PLAIN | replying({"kind": "constant", "value": value})]}
    )
    for _ in range(2):
        assert repr(read_catalog(path).endpoints[0].reply.fields["a"].value) == repr(value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_reads_any_unicode_encoding(tmp_path, encoding):
    (found,) = read_catalog(saved(tmp_path, {"version": 1, "endpoints": [PLAIN]}, encoding)).endpoints
    assert found.description == "Bateau à voile"
    assert found.input_schema["required"] == ["rig"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"version": 2, "tools": []}, "catalog format 2.*Upgrade"),
        ({"endpoints": []}, '"version": 1'),
        ([PLAIN], "is not a catalog"),
        ({"version": 1, "endpoints": [PLAIN, PLAIN]}, "more than one endpoint named 'get_name'"),
    ],
)
def test_refuses_a_bad_document(tmp_path, document, message):
    with pytest.raises(VakraError, match=f"harbour.json.*{message}"):
        read_catalog(saved(tmp_path, document))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sqll": ""}, "unknown field `sqll` - at `$.endpoints[0]`"),
        ({"name": " "}, "name is blank"),
        ({"sql": "DELETE FROM boat"}, "not a query"),
        ({"sql": "/* select */ PRAGMA query_only = OFF"}, "not a query"),
        ({"parameters": [{"name": "rig"}, {"name": "rig"}]}, "two parameters named 'rig'"),
        ({"parameters": [{"name": "rig", "type": "date"}]}, "`$.endpoints[0].parameters[0].type`"),
        ({"parameters": [{"name": "n", "type": "integer", "default": "1"}]}, "is not of type integer"),
        ({"parameters": [{"name": "n", "type": "number", "default": float("inf")}]}, "not finite"),
        ({"bindings": ["rigg"]}, "binds 'rigg'"),
        ({"bindings": [{"kind": "pattern", "template": "{rig.__class__}"}]}, "only names of its parameters"),
        ({"bindings": [{"kind": "pattern", "template": "{rig:>999999999}"}]}, "only names of its parameters"),
        ({"bindings": [{"kind": "split", "parameter": "rig", "separator": ""}]}, "a separator"),
        ({"sql": "SELECT 1 WHERE 1 IN (?...)"}, "exactly one split binding"),
        (replying({"kind": "each", "item": {"kind": "each", "item": CELL}}), "inside another"),
        (replying(nested(20)), "nested more than 16 deep"),
    ],
)
def test_names_the_fault_in_an_endpoint(tmp_path, change, message):
    with pytest.raises(VakraError, match=f"harbour.json.*{re.escape(message)}"):
        read_catalog(saved(tmp_path, {"version": 1, "endpoints": [PLAIN | change]}))


def test_does_not_write_what_it_would_not_read(tmp_path):
    with pytest.raises(VakraError, match="not a query"):
        write_catalog(tmp_path / "bad.json", Catalog(endpoints=(endpoint("DROP TABLE boat"),)))
    assert not list(tmp_path.iterdir())
