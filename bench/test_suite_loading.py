"""Memory while reading a large input file."""

import json
import sys

from bench.measure import figure, measure_process, size
from tests.support.suites import write_records

READ_EVERY_TASK = """
import sys
from vakra_engine.data.suite import Suite
suite = Suite(sys.argv[1])
print(sum(len(suite.task(key).history[0].answer) for key in suite.keys()))
"""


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
