import json
import zipfile

import pytest

from tests.support.command import vakra
from tests.support.suites import DOMAIN, write_chaining_suite
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.suite import Suite
from vakra_engine.reports import validate
from vakra_engine.reports.validate import validate_predictions


def record(uuid="sloops", turn_id=0, turns=1, **changes):
    turn = {"turn_id": turn_id, "query": "How many?", "answer": "Três", "sequence": {"tool_call": []}}
    fields = {
        "uuid": uuid,
        "domain": DOMAIN,
        "status": "success",
        "error": "",
        "duration_s": 1,
        "output": [turn] * turns,
    }
    return fields | changes


def check(folder, content, suite=None):
    path = folder / f"{DOMAIN}.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    [checked] = validate_predictions([path], suite)
    return checked


def test_windows_line_ends_and_extra_keys_are_accepted(tmp_path):
    text = json.dumps([record(note="extra")], indent=2, ensure_ascii=False).replace("\n", "\r\n")
    checked = check(tmp_path, text.encode())
    assert (checked.records, checked.problems) == (1, ())


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ([record(status="done")], "Record 0: Invalid enum value 'done' - at `$.status`"),
        ([{"uuid": "a"}], "missing required field `domain`"),
        ([record(), record()], "Record 1: the uuid 'sloops' is used twice"),
        ([record(turns=2)], "2 turns"),
        ([record(domain="films")], "its domain is 'films'"),
        ([], "one or more records"),
        (record(), "JSON array"),
        (b"\n", "It is empty"),
        (b'[{"uuid": }]', "line 1 column 11"),
        (b"[" * 100_000, "nested too deeply"),
        (json.dumps([record()]).encode("utf-8-sig"), "Save it as plain UTF-8"),
        (json.dumps([record()]).encode("utf-16-le"), "Save it as plain UTF-8"),
        (json.dumps([record()], ensure_ascii=False).encode("cp1252"), "is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_problem_is_named(tmp_path, content, words):
    assert words in check(tmp_path, content).problems[0]


def test_with_a_suite_unknown_tasks_wrong_turns_and_gaps_are_reported(tmp_path):
    suite = Suite(write_chaining_suite(tmp_path / "suite"))
    checked = check(tmp_path, [record(turn_id=1), record("yawls")], suite)
    assert checked.problems == (
        "The suite's train split has no task 'yawls'.",
        "Task 'sloops' has turn_id 1, and the suite has 0.",
    )
    assert checked.warnings == ("No prediction for 1 task, which will score 0.",)


def test_a_problem_gives_status_1_and_tool_logs_are_skipped(tmp_path):
    check(tmp_path, [record(turns=0)])
    (tmp_path / f"{DOMAIN}_tools.json").write_text("not a prediction file")
    assert "Problems in 1 of 1 file." in vakra("validate", tmp_path, expect=1).stdout


def test_an_archive_member_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(validate, "MAX_FILE_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("books.json", b" " * (2 << 20))
    assert validate_predictions([tmp_path / "big.zip"])[0].problems == ("It is over the limit of 1 MB.",)


def test_a_path_without_predictions_is_bad_input(tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    for name, words in (
        ("", "holds no prediction files"),
        ("gone", "does not exist"),
        ("cut.zip", "ZIP archive"),
    ):
        with pytest.raises(VakraError, match=words):
            validate_predictions([tmp_path / name])
