import json

import pytest

from tests.support.command import vakra
from tests.support.suites import DOMAIN, write_chaining_suite

COUNT = {"data_label": "retrieved_data_1", "aggregation_operation": "count"}
CALLS = [
    {"name": "get_data"},
    {"name": "aggregate_data", "arguments": COUNT},
    {"name": "nope", "arguments": {}},
]
LINE = json.dumps({"capability_id": 1, "domain": DOMAIN, "calls": CALLS, "note": "ignored"})


@pytest.fixture
def replay(tmp_path):
    suite = write_chaining_suite(tmp_path / "suite")

    def run(text, encoding="utf-8", expect=0):
        (tmp_path / "calls.jsonl").write_bytes(text.encode(encoding))
        return vakra("replay", "--suite", suite, tmp_path / "calls.jsonl", expect=expect)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_each_line_runs_in_a_fresh_session(replay, encoding):
    first, second = map(json.loads, replay(f"{LINE}\r\n\r\n{LINE}", encoding).stdout.splitlines())
    assert first == second
    assert first["responses"][1:] == ["6", "Unknown tool: nope"]
    assert first["is_error"] == [False, False, True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE[:-9], "broken JSON"),
        (LINE.replace('"calls"', '"steps"'), "calls"),
        (LINE.replace(DOMAIN, "harbor"), "Did you mean 'harbour'?"),
        (LINE.replace(DOMAIN, "../harbour"), "not a plain name"),
        (LINE.replace('"ignored"', "[" * 5000 + "]" * 5000), "nested"),
    ],
    ids=["broken", "no calls", "unknown domain", "path", "deep"],
)
def test_a_bad_line_is_named_after_the_good_ones_are_answered(replay, line, message):
    done = replay(f"{LINE}\n{line}\n", expect=2)
    assert len(done.stdout.splitlines()) == 1
    assert "calls.jsonl, line 2" in done.stderr
    assert message in done.stderr
