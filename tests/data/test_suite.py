import json
import sqlite3
import tracemalloc
from contextlib import closing

import pytest

from tests.support.suites import (
    DOMAIN,
    OPENING,
    count_chain,
    gold_record,
    input_record,
    write_chaining_suite,
    write_records,
)
from vakra_engine.data.helpers import json_array, text
from vakra_engine.data.helpers.errors import InputChanged, TaskTooLarge, VakraError
from vakra_engine.data.predictions import read_predictions
from vakra_engine.data.published import parse_gold
from vakra_engine.data.records import Exchange, LargeValue, SourceTable, TaskKey
from vakra_engine.data.starting_tables import MAPPING_FILE, starting_table_of
from vakra_engine.data.suite import Suite

SLOOPS = TaskKey(1, DOMAIN, "sloops")
MAPPING = """\
sloops:
  domain: harbour
  server_type: selection
  init_args:
    alias_to_table_dict:
      T1: {original_table_name: boat, modified_table_name: a}
      T2: {original_table_name: boat, modified_table_name: b}
    condition_sequence: [[T1.id, T2.id, INNER]]
"""


@pytest.fixture
def root(tmp_path):
    return write_chaining_suite(tmp_path)


def test_the_starting_table_comes_from_gold_unless_it_is_mapped(root):
    start = Suite(root).task(SLOOPS).start
    assert (start.family, start.tables) == ("slot_filling", (SourceTable("", "boat", "boat"),))
    (root / MAPPING_FILE).write_text(MAPPING, encoding="utf-16")
    start = Suite(root).task(SLOOPS).start
    assert (start.family, start.joins) == ("selection", (("T1.id", "T2.id"),))


def test_the_family_is_that_of_the_first_tool_only_one_family_has(root):
    calls = [OPENING, {"name": "Calculator", "arguments": {}}, {"name": "get_names", "arguments": {}}]
    write_records(root, 1, "output", [gold_record("sloops", calls, 3)])
    assert Suite(root).task(SLOOPS).start.family == "selection"


def test_earlier_turns_become_history(root):
    turns = [{"turn_id": 0, "query": "First?", "answer": [[1]]}, {"turn_id": "1", "query": "Second?"}]
    write_records(
        root, 4, "input", [{"uuid": "d", "dialogue": {"turns": turns}, "additional_instructions": "No."}]
    )
    task = Suite(root).task(TaskKey(4, DOMAIN, "d"))
    assert (task.query, task.turn_id, task.policy) == ("Second?", 1, "No.")
    assert task.history == (Exchange("First?", [[1]]),)


def test_folders_and_files_are_found_in_any_letter_case(root):
    gold = root / "train" / "capability_1_bi_apis" / "output" / "harbour.json"
    gold.rename(gold.with_name("Harbour.JSON"))
    (root / "train").rename(root / "Train")
    suite = Suite(root)
    assert suite.keys(domains=["HARBOUR"], max_per_domain=1) == [SLOOPS]
    assert suite.gold(SLOOPS).last.answer == 3


def test_a_records_own_domain_wins_over_its_file_name(root):
    write_records(root, 2, "input", [input_record("t", domain="marina")])
    [key] = Suite(root).keys([2])
    assert key.domain == "marina"
    assert Suite(root).task(key).query == "How many sloops are there?"


def test_copies_and_unpaired_records_are_reported(root, caplog):
    write_records(root, 1, "input", [input_record("sloops"), input_record("sloops"), input_record("new")])
    assert [key.uuid for key in Suite(root).keys()] == ["sloops", "new"]
    for expected in (
        "an exact copy of record 'sloops'",
        "record 'new' is not in",
        "record 'ketches' is not in",
    ):
        assert expected in caplog.text


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([input_record("a"), input_record("a", "Other?")], "record 2: duplicate uuid 'a'"),
        ([input_record("../../a")], "record 1: The uuid '../../a' is not a plain name"),
        ([input_record("a", domain="/etc")], "The domain '/etc' is not a plain name"),
        ([{"dialogue": {}}], "missing required field `uuid`"),
        ([{"uuid": "a"}], "has no question"),
        ([{"uuid": "a", "dialogue": {"turns": [{"answer": "x" * 2**20}]}}], "missing required field `query`"),
        ([input_record("a", query=7)], r"Expected `str`, got `int` - at `\$.dialogue.turns\[0\].query`"),
    ],
)
def test_a_bad_record_is_refused_with_its_place(root, records, message):
    path = write_records(root, 1, "input", records)
    with pytest.raises(VakraError, match=message) as refusal:
        Suite(root).keys()
    assert f"{path}, line " in str(refusal.value)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        (MAPPING + MAPPING, "line 9: duplicate id 'sloops'"),
        ("a: [b", "broken YAML"),
        ("a: " + "[" * 500, "nested more than 100"),
        ("a: {domain: d}", "entry 'a': Object missing required field `init_args`"),
    ],
    ids=["duplicate", "syntax", "nesting", "shape"],
)
def test_a_bad_mapping_is_refused(root, mapping, message):
    (root / MAPPING_FILE).write_text(mapping)
    with pytest.raises(VakraError, match=message):
        Suite(root).task(SLOOPS)


def test_wrong_choices_say_what_there_is(root):
    with pytest.raises(VakraError, match="Did you mean 'harbour'"):
        Suite(root).keys(domains=["harbor"])
    with pytest.raises(VakraError, match=r"no tasks of capability 3\. Choose from 1"):
        Suite(root).keys([3])
    with pytest.raises(VakraError, match="Use --split train"):
        Suite(root, "test").keys()
    (root / "databases" / DOMAIN / "harbour.sqlite").unlink()
    with pytest.raises(VakraError, match="database of domain 'harbour' is missing"):
        Suite(root).database(DOMAIN)


def test_a_newer_suite_format_is_refused(root):
    (root / "suite.json").write_text('{"format": 99, "topics": 7}')
    with pytest.raises(VakraError, match=r"suite format 99.*Upgrade"):
        Suite(root)


def test_the_digest_follows_the_gold(root):
    before = Suite(root).digests([SLOOPS])
    write_records(root, 1, "output", [gold_record("sloops", count_chain(), 4)])
    assert Suite(root).digests([SLOOPS]).keys() == before.keys() == {"1/harbour"}
    assert Suite(root).digests([SLOOPS]) != before


def test_a_database_that_changes_is_noticed(root):
    suite = Suite(root)
    suite.digests([SLOOPS])
    suite.database(DOMAIN).chmod(0o600)
    suite.check_unchanged(SLOOPS)
    with closing(sqlite3.connect(suite.database(DOMAIN), isolation_level=None)) as writer:
        writer.execute("DELETE FROM boat")
    with pytest.raises(InputChanged, match=r"harbour\.sqlite changed"):
        suite.check_unchanged(SLOOPS)


def test_a_large_answer_and_response_stay_on_disk(root):
    rows = [["x" * 1000, float("inf")]] * 20_000
    record = gold_record("sloops", count_chain(), rows)
    record["output"][0]["sequence"]["tool_response"] = [7, {"rows": rows}]
    write_records(root, 1, "output", [record, gold_record("ketches", count_chain(), 2)])
    Suite(root).keys()  # so that imports are not measured
    tracemalloc.start()
    suite = Suite(root, gold_folders={1: root / "train" / "capability_1_bi_apis" / "output"})
    turn = suite.gold(SLOOPS).last
    assert sum(batch.count(rows[0]) for batch in turn.answer.batches()) == len(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < turn.answer.size / 4
    assert "".join(turn.answer.head(30).split()).startswith('[["xxx')
    assert (len(turn.calls), turn.responses[0]) == (len(count_chain()), 7)
    assert isinstance(turn.responses[1].members()["rows"], LargeValue)
    assert suite.task(SLOOPS).start


@pytest.mark.parametrize(("module", "limit"), [(json_array, "MAX_PARSED_BYTES"), (text, "MAX_BRACKETS")])
def test_a_record_past_a_limit_costs_its_own_task_alone(root, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 10_000)
    turns = [{"query": "First?", "answer": [["x" * 200]] * 30_000}, {"query": "Second?"}]
    write_records(root, 4, "input", [{"uuid": "long", "dialogue": {"turns": turns}}, input_record("short")])
    suite = Suite(root)
    long, short = suite.keys([4])
    assert suite.task(short).query
    with pytest.raises(TaskTooLarge, match=r"harbour\.json, line"):
        suite.task(long)
    monkeypatch.undo()
    assert suite.task(long).history == (Exchange("First?", turns[0]["answer"]),)


def test_a_prediction_past_a_limit_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(json_array, "MAX_STRING_BYTES", 2**20)
    records = [gold_record("a", [], "x" * 5 * 2**20), gold_record("b", [], "half \ud83d")]
    (tmp_path / "harbour.json").write_text(json.dumps(records))
    large, small = read_predictions(tmp_path, 2)
    assert (large.too_large, "larger than 1 MB" in large.error, small.answer) == (True, True, "half \ud83d")


def test_gold_alone_gives_tasks(root):
    suite = Suite(root, "none", gold_folders={1: root / "train" / "capability_1_bi_apis" / "output"})
    assert suite.task(suite.keys()[0]).start.tables[0].table == "boat"


def test_two_predictions_for_one_task_are_refused(tmp_path):
    record = gold_record("a", [], "x") | {"status": "success"}
    for name in ("harbour", "harbour copy", "harbour_tools"):
        (tmp_path / f"{name}.json").write_text(json.dumps([record]))
    with pytest.raises(VakraError, match="duplicate uuid 'a', also at"):
        list(read_predictions(tmp_path, 2))
    (tmp_path / "harbour copy.json").unlink()
    assert [prediction.answer for prediction in read_predictions(tmp_path, 2)] == ["x"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"status": "done"}, "unknown status 'done'"), ({"duration_s": float("nan")}, "`duration_s` is nan")],
)
def test_a_bad_prediction_is_refused(tmp_path, fields, message):
    (tmp_path / "harbour.json").write_text(json.dumps([gold_record("a", [], "x") | fields]))
    with pytest.raises(VakraError, match=message):
        list(read_predictions(tmp_path, 2))


def test_every_published_shape_is_read(shared):
    samples = shared / "samples"
    for capability, records in json.loads((samples / "gold_records.json").read_text()).items():
        for record in records:
            gold = parse_gold(record, TaskKey(int(capability), record["domain"], record["uuid"]), "sample")
            assert len(gold.last.calls) == len(record["output"][-1]["sequence"]["tool_call"])
            assert (starting_table_of(gold, "sample") is not None) == (capability == "1")
    [older] = json.loads((samples / "older_gold_shape.json").read_text())
    gold = parse_gold(older, TaskKey(1, older["domain"], older["uuid"]), "sample")
    assert (len(gold.last.calls), starting_table_of(gold, "sample").family) == (3, "selection")
    assert len(list(read_predictions(samples / "predictions", 2))) == 63
