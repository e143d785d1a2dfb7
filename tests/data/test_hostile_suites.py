"""Suites that no one should write. VAKRA_FUZZ_SECONDS makes the fuzzing run longer."""

import itertools
import json
import os
import random
import resource
import subprocess
import time

import pytest

from tests.support.command import VAKRA
from tests.support.suites import (
    DOMAIN,
    OPENING,
    gold_record,
    input_record,
    write_chaining_suite,
    write_records,
)
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.starting_tables import MAPPING_FILE
from vakra_engine.data.suite import Suite

MEMORY_CAP = 1500 * 2**20
CPU_CAP_S = 30
TASKS = f"train/capability_1_bi_apis/input/{DOMAIN}.json"
GOLD = f"train/capability_1_bi_apis/output/{DOMAIN}.json"
ODD_VALUES = [None, "", " ", "../x", "\ud800", "\0", -1, 2**70, 1e400, True, [], {}, [[]], [None], {"": None}]


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_S, CPU_CAP_S))


def endless(path):
    path.unlink()
    path.symlink_to("/dev/zero")


def sparse(path):
    with path.open("w") as file:
        file.truncate(2**30)


def self_multiplying_yaml(path):
    levels = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30))
    path.write_text("\n".join(["l0: &l0 [x]", *levels]))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (TASKS, lambda path: path.write_text('[{"uuid": "' + "x" * 130 * 2**20), "never ends"),
        (TASKS, lambda path: path.write_text("[[" + "{}," * 12_000_000 + "0]]"), "Expected `object`"),
        (TASKS, lambda path: path.write_text("[" * 5_000_000), "nested more than 100"),
        (TASKS, lambda path: path.write_text(json.dumps([input_record("../../x")])), "not a plain name"),
        (TASKS, lambda path: path.write_text(json.dumps([input_record("a", domain="/etc")])), "not a plain"),
        (TASKS, endless, "not an ordinary file"),
        (GOLD, lambda path: path.write_text(json.dumps([gold_record("a", [OPENING] * 10_001, 1)])), "10,000"),
        (MAPPING_FILE, self_multiplying_yaml, "entry 'l0'"),
        (MAPPING_FILE, lambda path: path.write_text("- " * 500 + "x"), "nested more than 100"),
        ("suite.json", sparse, "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_under_a_memory_and_cpu_cap(name, damage, message, tmp_path):
    suite = write_chaining_suite(tmp_path / "suite")
    damage(suite / name)
    command = [*VAKRA, "run", "--suite", suite, "--agent", "oracle", "--output", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=capped)
    (suite / name).unlink()
    assert done.returncode == 2, done.stderr
    assert message in done.stderr
    assert str(suite / name) in done.stderr
    assert "Traceback" not in done.stderr


def with_an_odd_value(value, chance):
    if not (value and isinstance(value, list | dict)) or chance.random() < 0.15:
        return chance.choice(ODD_VALUES)
    changed = value.copy()
    place = chance.choice(list(changed) if isinstance(changed, dict) else range(len(changed)))
    if chance.random() < 0.1:
        del changed[place]
    else:
        changed[place] = with_an_odd_value(changed[place], chance)
    return changed


def with_odd_bytes(clean, chance):
    at, source = chance.randrange(len(clean)), chance.randrange(len(clean))
    pieces = [
        chance.randbytes(2),
        clean[source : source + 20],
        b"",
        b"\xff\xfe",
        b"&a *a",
        b"!!x ",
        b"? [",
        b"\\",
    ]
    return clean[:at] + chance.choice(pieces) + clean[at + chance.choice([0, 1, 5, len(clean)]) :]


def test_a_mutated_suite_is_read_or_refused(tmp_path):
    root = write_chaining_suite(tmp_path / "suite")
    write_records(
        root, 1, "input", [input_record("sloops", additional_instructions="None."), input_record("ketches")]
    )
    (root / MAPPING_FILE).write_text(
        json.dumps({"sloops": {"domain": DOMAIN, "init_args": OPENING["arguments"]}})
    )
    (root / "suite.json").write_text(json.dumps({"format": 1, "topics": {DOMAIN: "Boats"}}))
    clean = {root / name: (root / name).read_bytes() for name in (TASKS, GOLD, MAPPING_FILE, "suite.json")}
    until = time.monotonic() + float(os.environ.get("VAKRA_FUZZ_SECONDS", 0))
    outcomes = set()
    for seed in itertools.takewhile(lambda seed: seed < 600 or time.monotonic() < until, itertools.count()):
        chance = random.Random(seed)
        path, content = chance.choice(list(clean.items()))
        odd = (
            with_odd_bytes(content, chance)
            if seed % 2
            else json.dumps(with_an_odd_value(json.loads(content), chance)).encode()
        )
        path.write_bytes(odd)
        try:
            suite = Suite(root)
            for key in suite.keys():
                assert suite.task(key).start
                assert (suite.gold(key) is not None) == suite.has_gold(key)
            outcomes.add("read")
        except VakraError as error:
            assert str(root) in error.problem, seed
            outcomes.add("refused")
        path.write_bytes(content)
    assert outcomes == {"read", "refused"}
