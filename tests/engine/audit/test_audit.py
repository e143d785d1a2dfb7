import json

import pytest

from tests.support import suites
from tests.support.command import vakra
from tests.support.suites import count_chain, gold_record, input_record, write_records
from vakra_engine.audit import audit_suite
from vakra_engine.data.catalog import Endpoint, first_row
from vakra_engine.data.helpers.errors import VakraError


def endpoint(name, sql):
    return Endpoint(name=name, description=name, sql=sql, parameters=(), reply=first_row("value"))


def one_call(uuid, name, answer, **arguments):
    return gold_record(uuid, [{"name": name, "arguments": arguments}], answer)


@pytest.fixture
def root(tmp_path):
    suites.write_chaining_suite(tmp_path)
    suites.write_endpoints(
        tmp_path,
        endpoint("get_broken", "SELECT nothing FROM boat"),
        endpoint("get_year", "SELECT strftime('%Y', 'now')"),
        endpoint("get_is_modern", "SELECT date('now') > '2000'"),
    )
    return tmp_path


def kinds(findings):
    return {finding.uuid: finding.kind for finding in findings}


def test_each_kind_of_planted_defect_is_found(root):
    dialogue = one_call("dialogue", "get_count_by_port", [[3]], port="Kelp Bay")
    dialogue["output"].insert(0, one_call("", "get_count_by_port", [[9]], port="Long Reach")["output"][0])
    gold = [
        one_call("sound", "get_count_by_port", [[3]], port="Kelp Bay"),
        one_call("absent", "get_whales", [[3]]),
        one_call("failing", "get_broken", [[3]]),
        one_call("wrong", "get_count_by_port", [[4]], port="Kelp Bay"),
        one_call("stale", "get_year", [["1999"]]),
        one_call("fragile", "get_is_modern", [[1]]),
        dialogue,
    ]
    write_records(root, 2, "output", gold)
    write_records(root, 2, "input", [input_record(record["uuid"]) for record in [*gold, {"uuid": "bare"}]])
    result = audit_suite(root, capabilities=[2])
    assert kinds(result.unpassable) == {
        "absent": "missing_tool",
        "failing": "error",
        "wrong": "contradicted",
        "stale": "clock",
        "bare": "no_gold",
    }
    assert kinds(result.warnings) == {"fragile": "clock", "dialogue": "contradicted"}


def test_a_chain_on_a_missing_table_is_a_finding_but_a_missing_database_is_an_error(root):
    lost = json.loads(json.dumps(count_chain()).replace('"boat"', '"ship"'))
    write_records(
        root, 1, "output", [gold_record("sloops", lost, 3), gold_record("ketches", count_chain(), 1)]
    )
    assert kinds(audit_suite(root).unpassable) == {"sloops": "error", "ketches": "contradicted"}
    (root / "databases" / "harbour" / "harbour.sqlite").unlink()
    with pytest.raises(VakraError, match="is missing"):
        audit_suite(root)


def test_the_command_exits_with_1_only_when_something_is_wrong(root):
    assert "Tasks: 2. Unpassable: 0." in vakra("audit", "--suite", root).stdout
    write_records(root, 3, "input", [input_record("t", domain="bpo")], domain="bpo")
    write_records(root, 3, "output", [one_call("t", "skills_summary", "x") | {"domain": "bpo"}], domain="bpo")
    document = json.loads(vakra("audit", "--suite", root, "--json", expect=1).stdout)
    assert [finding["kind"] for finding in document["unchecked"]] == ["not_run"]


@pytest.mark.upstream
def test_the_shared_suite_has_one_earlier_turn_that_does_not_hold(shared, upstream_dir):
    result = audit_suite(shared / "suite", upstream=upstream_dir)
    assert (result.tasks, result.unpassable, result.unchecked) == (1635, (), ())
    contradicted = [(found.uuid, found.turn_id) for found in result.warnings if found.kind == "contradicted"]
    assert contradicted == [("5661cd917583-d811b7af7eb8", 0)]
