"""What each released format version stored must open whole. The samples in `stored/` are never remade."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.release.conftest import STORED
from tests.support.command import vakra
from vakra_engine import VakraError, audit_suite, build_report, compare_runs, export_runs
from vakra_engine.data.suite import SUITE_FORMAT
from vakra_engine.store.reader import RunReader
from vakra_engine.store.schema import STORE_FORMAT

each_suite = pytest.mark.parametrize("version", range(1, SUITE_FORMAT + 1))
each_run = pytest.mark.parametrize("version", range(1, STORE_FORMAT + 1))


def copy_of(name, folder):
    return shutil.copytree(STORED / name, folder / name)


def holds(later, earlier):
    """Later versions may add keys to a document, and nothing else."""
    if isinstance(earlier, dict):
        return all(key in later and holds(later[key], value) for key, value in earlier.items())
    if isinstance(earlier, list):
        return len(later) == len(earlier) and all(map(holds, later, earlier))
    return later == (pytest.approx(earlier) if isinstance(earlier, float) else earlier)


@each_suite
def test_a_forged_suite_runs_and_passes(version, tmp_path):
    suite = STORED / f"suite-{version}"
    done = vakra("run", "--suite", suite, "--agent", "oracle", "--output", tmp_path, "--json")
    report = json.loads(done.stdout)
    assert (report["tasks"], report["passed"]) == (12, 12)
    assert {result["capability_id"] for result in report["results"]} == {1, 2, 3, 4}
    assert audit_suite(suite).unpassable == ()


@each_run
def test_a_run_reports_what_it_did_when_it_was_stored(version, tmp_path):
    copy_of(f"run-{version}", tmp_path)
    report = json.loads(vakra("report", f"run-{version}", "--json", cwd=tmp_path).stdout)
    assert holds(report, json.loads((STORED / f"run-{version}.json").read_text()))


@each_run
def test_a_run_can_be_compared_exported_drawn_and_scored_again(version, tmp_path):
    run = copy_of(f"run-{version}", tmp_path)
    before = build_report(run).overall
    again = shutil.copytree(run, tmp_path / "again")
    vakra("score", again, "--suite", STORED / "suite-1")
    assert build_report(again).overall == before
    assert compare_runs([run, again]).differences[0].difference == 0
    assert export_runs([run], tmp_path / "export").predictions == 12
    vakra("report", run, "--html", tmp_path / "report.html")


@each_run
def test_a_run_keeps_its_calls_and_the_model_s_turns(version, tmp_path):
    with RunReader(copy_of(f"run-{version}", tmp_path)) as reader:
        trajectories = [trajectory for trajectory, _ in reader.records()]
    assert all(each.offered and each.turns[-1].content == each.answer for each in trajectories)
    assert all(step.response for each in trajectories for step in each.steps)
    assert any(each.steps for each in trajectories)


def test_a_newer_run_is_refused_and_left_alone(tmp_path):
    store = copy_of("run-1", tmp_path) / "run.sqlite"
    with closing(sqlite3.connect(store)) as connection:
        connection.execute(f"PRAGMA user_version = {STORE_FORMAT + 1}")
    before = store.read_bytes()
    for command in ("report", "score"):
        assert "Upgrade vakra-engine" in vakra(command, store.parent, expect=2).stderr
    assert store.read_bytes() == before


def test_a_newer_suite_is_refused(tmp_path):
    suite = copy_of("suite-1", tmp_path)
    (suite / "suite.json").write_text(json.dumps({"format": SUITE_FORMAT + 1}))
    with pytest.raises(VakraError, match="Upgrade vakra-engine"):
        audit_suite(suite)
