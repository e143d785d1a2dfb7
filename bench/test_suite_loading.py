"""Time and memory of reading large files of records."""

import json
import sys

from bench.measure import figure, measure_process, size
from tests.support.suites import gold_record, input_record, write_records

READ_EVERY_TASK = """
import sys
from vakra_engine.data.suite import Suite
suite = Suite(sys.argv[1])
print(sum(len(suite.task(key).history[0].answer) for key in suite.keys()))
"""


READ_GOLD = """
import sys
from vakra_engine.data.suite import Suite
suite = Suite(sys.argv[1])
small, large = suite.keys()
answer = suite.gold(large).last.answer
print(sum(map(len, answer.batches())) if sys.argv[2] == "rows" else suite.gold(small).last.answer)
"""
PARSE_WHOLE = "import json, sys; json.load(open(sys.argv[1]))"


def read_file_of(root, records, characters):
    turns = [{"query": "Earlier?", "answer": "x" * characters}, {"turn_id": 1, "query": "Now?"}]
    with write_records(root, 4, "input", []).open("w") as file:
        for number in range(records):
            file.write(
                ("," if number else "[") + json.dumps({"uuid": f"u{number}", "dialogue": {"turns": turns}})
            )
        file.write("]")
    cost = measure_process([sys.executable, "-c", READ_EVERY_TASK, root])
    assert int(cost.stdout) == records * characters
    return cost


def test_memory_follows_the_largest_record(tmp_path):
    characters = size(10_000_000, 100_000)
    small = read_file_of(tmp_path / "small", 4, characters)
    large = read_file_of(tmp_path / "large", 40, characters)
    figure(
        "Reading a 400 MB input file of 10 MB records",
        f"{large.peak_mb:.0f} MB, {large.peak_mb / small.peak_mb:.2f}x a 40 MB file's",
        "memory bounded by the largest record",
    )


def test_a_huge_gold_answer_is_indexed_without_being_parsed(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    thousands = size(8535, 100)  # of rows of 100 characters: the published dataset's largest answer
    write_records(tmp_path, 2, "input", [input_record("small"), input_record("large")])
    records = [gold_record("small", [], 1), gold_record("large", [], "@")]
    before, after = json.dumps(records).split('"@"', 1)
    rows = ", ".join(f'["https://example.org/{row:074}"]' for row in range(1000))
    gold = write_records(tmp_path, 2, "output", [])
    with gold.open("w") as file:
        file.writelines([before, "[", rows, *[", ", rows] * (thousands - 1), "]", after])
    cold = measure_process([sys.executable, "-c", READ_GOLD, tmp_path, "small"])
    streamed = measure_process([sys.executable, "-c", READ_GOLD, tmp_path, "rows"])
    whole = measure_process([sys.executable, "-c", PARSE_WHOLE, gold])
    gold.unlink()
    assert (int(cold.stdout), int(streamed.stdout)) == (1, 1000 * thousands)
    for name, cost in (("Hashing and indexing", cold), ("Reading every row of", streamed)):
        figure(
            f"{name} an 853 MB gold answer",
            f"{cost.cpu_s:.1f} s and {cost.peak_mb:.0f} MB; "
            f"json.load {whole.cpu_s:.1f} s and {whole.peak_mb:.0f} MB",
            "memory that does not follow the record",
        )
