"""What each released format version stored must open whole. The samples in `stored/` are never remade."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import structs

from tests.release.conftest import STORED
from tests.support.command import vakra
from tests.support.fleet import stored
from tests.support.model_server import ModelServer, Script, say
from vakra_engine import (
    ModelSettings,
    RunOptions,
    RunSettings,
    VakraError,
    audit_suite,
    build_report,
    compare_runs,
    export_runs,
    run,
)
from vakra_engine.data.suite import SUITE_FORMAT
from vakra_engine.models import fits_context
from vakra_engine.runs.plan import folder_name, make_plan
from vakra_engine.runs.settings import DEFAULTS, Defaults, with_defaults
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
    folder = copy_of(f"run-{version}", tmp_path)
    before = build_report(folder).overall
    again = shutil.copytree(folder, tmp_path / "again")
    vakra("score", again, "--suite", STORED / f"suite-{version}")
    assert build_report(again).overall == before
    assert compare_runs([folder, again]).differences[0].difference == 0
    assert export_runs([folder], tmp_path / "export").predictions == 12
    vakra("report", folder, "--html", tmp_path / "report.html")


@each_run
def test_a_run_keeps_its_calls_and_the_model_s_turns(version, tmp_path):
    with RunReader(copy_of(f"run-{version}", tmp_path)) as reader:
        trajectories = [trajectory for trajectory, _ in reader.records()]
    assert all(each.offered and each.turns[-1].content == each.answer for each in trajectories)
    assert all(step.response for each in trajectories for step in each.steps)
    assert any(each.steps for each in trajectories)


@pytest.fixture(params=["scripted_suite-1_07a7b9", "lexical_suite-1_31150d"])
def half_done(request):
    """A run that the first release was stopped in after 5 of 12 tasks, and the settings of its command."""
    with ModelServer(Script([say("7")])) as server:
        agent = {"agent": "lexical"} if "lexical" in request.param else {"model": server.settings()}
        yield STORED / "half-done-1" / request.param, RunSettings(suite=STORED / "suite-1", **agent)


def first_name(settings, suite):
    """The default folder of a run that began with the first release's defaults, with its suite at `suite`."""
    plan = make_plan(settings, RunOptions())
    first = structs.replace(with_defaults(plan.asked, 1), suite=suite)
    return folder_name(structs.replace(plan, defaults=1, settings=first))


def test_default_folders_keep_their_names(half_done):
    sample, settings = half_done
    assert first_name(settings, "/tmp/vakra/suite-1") == sample.name


@pytest.mark.parametrize("output", [None, "chosen"])
def test_a_half_done_run_resumes_with_the_defaults_that_it_began_with(
    half_done, output, tmp_path, monkeypatch
):
    sample, settings = half_done
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULTS, max(DEFAULTS) + 1, Defaults(top_k_tools=2, max_iterations=3))
    folder = shutil.copytree(sample, Path(output or f"runs/{first_name(settings, settings.suite)}"))
    before = stored(folder)
    result = run(settings, output)
    assert (result.folder, result.played, result.finished, result.complete) == (folder, 7, 12, True)
    after = stored(folder)
    assert all(record in after for record in before)
    assert all(len(trajectory.offered) > 2 for trajectory, _ in after)


def test_a_first_release_run_is_migrated_by_a_writer_and_never_by_a_reader(half_done, tmp_path):
    sample, settings = half_done
    folder = shutil.copytree(sample, tmp_path / "run")
    before = (folder / "run.sqlite").read_bytes()
    build_report(folder)
    with pytest.raises(VakraError, match="other settings"):
        run(structs.replace(settings, trials=2), folder)
    assert (folder / "run.sqlite").read_bytes() == before
    run(settings, folder)
    with RunReader(folder) as reader:
        shown = [reader.shown(trajectory.key, 0) for trajectory, _ in reader.records()]
        identity = reader.info.settings
        assert (reader.format, identity.answers, identity.tool_order) == (STORE_FORMAT, "prose", "ranked")
    assert shown.count(None) == 5
    assert not any("ANSWER:" in message.content for each in shown if each for message in each.prompt)


@pytest.mark.parametrize(
    ("number", "rules", "is_new"), [(1, "corrected", False), (2, "official", False), (2, "corrected", True)]
)
def test_new_defaults_are_only_for_new_runs_under_corrected_rules(number, rules, is_new):
    settings = with_defaults(RunSettings(model=ModelSettings(), rules=rules), number)
    hosted = with_defaults(RunSettings(model=ModelSettings(provider="openai"), rules=rules), number)
    new = (settings.answers == "typed", settings.tool_order == "shared", fits_context(settings.model))
    assert {*new, hosted.model.model != "gpt-4.1"} == {is_new}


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
