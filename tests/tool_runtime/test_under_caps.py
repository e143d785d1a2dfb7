"""Input past the real limits, given to `vakra` in a process that is killed if it takes too much."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import yaml

from tests.support.chains import universe
from tests.support.endpoints import endpoint, write_endpoints
from tests.support.suites import (
    DOMAIN,
    OPENING,
    gold_record,
    input_record,
    write_database,
    write_records,
)
from vakra_engine.data.catalog import column_list
from vakra_engine.data.starting_tables import MAPPING_FILE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")

# CPU time is capped, and not the clock's, so a busy machine fails nothing.
CAPPED_VAKRA = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from vakra_engine.cli.main import main
main()
"""
START = "retrieved_data_1"


@pytest.fixture
def suite(tmp_path):
    with closing(sqlite3.connect(write_database(tmp_path))) as database, database:
        database.execute("CREATE TABLE log (kind, entry)")
        database.executemany("INSERT INTO log VALUES (1, ?)", [("a" * 20_000 + "!",), *[("b",)] * 49])
    starts = {"log": ["log"], "runaway": ["log"] * 9}
    mapping = {name: universe(tables, "selection", "kind", DOMAIN) for name, tables in starts.items()}
    (tmp_path / MAPPING_FILE).write_text(yaml.safe_dump(mapping))
    return tmp_path


def capped_vakra(*arguments):
    done = subprocess.run(
        [sys.executable, "-c", CAPPED_VAKRA, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def replay(suite, capability_id, *calls):
    calls = [{"name": name, "arguments": arguments} for name, arguments in calls]
    line = {"capability_id": capability_id, "domain": DOMAIN, "calls": calls}
    (suite / "calls.jsonl").write_text(json.dumps(line))
    return capped_vakra("replay", "--suite", suite, suite / "calls.jsonl")["responses"]


def test_a_runaway_join(suite):
    [refusal] = replay(suite, 1, ("get_data", {"tool_universe_id": "runaway"}))
    assert "has more than 444,444,444 rows" in refusal


def test_catastrophic_patterns(suite):
    calls = [
        ("select_data_contains", {"data_label": START, "key_name": "entry", "value": pattern})
        for pattern in ("(a|aa)+$", "((a{999}){999}){999}")
    ]
    _, slow, large = replay(suite, 1, ("get_data", {}), *calls)
    assert "takes too long" in slow
    assert "repeats more than" in large


def test_a_table_doubled_again_and_again_and_then_listed(suite):
    handles = [START, *(f"concatenated_data_{number}" for number in range(1, 19))]
    doublings = [("concatenate_data", {"data_label_1": each, "data_label_2": each}) for each in handles]
    listing = ("get_entrys", {"data_label": handles[-1]})
    *_, doubled, listed = replay(suite, 1, ("get_data", {}), *doublings, listing)
    assert '"num_records": 26214400' in doubled
    assert "too long to print" in listed


def test_an_endpoint_with_a_runaway_join(suite):
    joined = ", ".join(f"log AS t{number}" for number in range(9))
    write_endpoints(suite, endpoint(f"SELECT t8.entry FROM {joined}", reply=column_list("entries")))
    [refusal] = replay(suite, 2, ("get", {}))
    assert "over the limit of 2,000,000,000 characters" in refusal


def test_gold_whose_labels_form_a_cycle(suite, tmp_path_factory):
    cycle = [
        {"name": "sort_data", "arguments": {"data": f"${other}$", "key_name": "id"}, "label": label}
        for label, other in ("ab", "ba")
    ]
    write_records(suite, 1, "input", [input_record("cycle")])
    write_records(suite, 1, "output", [gold_record("cycle", [OPENING, *cycle], 3)])
    output = tmp_path_factory.mktemp("run")
    summary = capped_vakra("run", "--suite", suite, "--agent", "oracle", "--output", output, "--json")
    assert (summary["tasks"], summary["passed"]) == (1, 0)
