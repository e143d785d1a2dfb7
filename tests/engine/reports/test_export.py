import json
import subprocess
import sys
import zipfile

import pytest

from tests.support.command import vakra
from tests.support.stored_runs import result, store_run, varied_results
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.predictions import read_predictions
from vakra_engine.reports.export import export_runs
from vakra_engine.reports.results_file import write_results
from vakra_engine.store.records import Check, Step, Traits

BOOKS = "capability_2_dashboard_apis/books.json"


@pytest.fixture
def run(tmp_path):
    steps = (Step("count", {"author": "Brontë"}), Step("count", {}, failed=True, malformed="{author"))
    checks = (
        Check("match", "fail", "No match."),
        Check("answer", "pass", "Right."),
        Check("grounding", "pass"),
    )
    verdict = {"checks": checks, "traits": Traits(turns=3)}
    results = [
        result("a", answer="3 \ud800", steps=steps, turn_id=2, duration_s=1.5, verdict=verdict),
        result("b", "error", error="Connection refused"),
        result("c", "error", ending="missing"),
        result("a", "fail", trial=1, answer="4"),
    ]
    return store_run(tmp_path / "run", results)


def test_the_export_has_upstreams_layout_and_passes_validation(run):
    done = vakra("export", run)
    first, second = json.loads((run / "export" / BOOKS).read_text("ascii"))
    calls = [{"name": "count", "arguments": {"author": "Brontë"}}]
    turn = {"turn_id": 2, "query": "Question a?", "answer": "3 \ud800", "sequence": {"tool_call": calls}}
    assert first == {
        "uuid": "a",
        "domain": "books",
        "status": "success",
        "error": "",
        "duration_s": 1.5,
        "output": [turn],
    }
    assert (second["status"], second["error"]) == ("error", "Connection refused")
    assert "The leaderboard's come from --rules official" in done.stderr
    with zipfile.ZipFile(run / "export" / "submission.zip") as archive:
        assert archive.namelist() == ["about.txt", BOOKS]
        assert b"corrected rules" in archive.read("about.txt")
    assert (
        "No problem in 2 files" in vakra("validate", run / "export", run / "export" / "submission.zip").stdout
    )


def test_another_trial_can_be_chosen_and_reads_back_as_predictions(run, tmp_path):
    export_runs(str(run), tmp_path / "out", trial=1)
    assert [prediction.answer for prediction in read_predictions(tmp_path / "out" / BOOKS, 2)] == ["4"]
    with pytest.raises(VakraError, match="no trial 2"):
        export_runs([run], tmp_path / "other", trial=2)


def test_results_json_divides_by_paired_tasks_in_a_domain_and_by_all_gold_at_the_top(run, tmp_path):
    path = tmp_path / "results.json"
    write_results(run, 2, path, groundtruth_dir="gold", prediction_dir="ours", extra_uuids={"books": ["z"]})
    document = json.loads(path.read_text("utf-8"))
    books = document["domains"]["books"]
    assert (books["n_groundtruth"], books["n_prediction"], books["n_paired"]) == (3, 3, 2)
    assert (books["missing_prediction_uuids"], books["extra_prediction_uuids"]) == (["c"], ["z"])
    assert books["summary"]["mean_dialogue_score"] == 1 / 2
    assert document["summary"]["mean_dialogue_score"] == 1 / 3
    details = books["dialogues"][0]["details"]
    stages = details["per_turn"][0]["metadata"]
    assert (details["num_turns"], stages["exactmatch_score"], stages["answer_score"]) == (3, 0, 1)


def test_one_agents_runs_of_different_capabilities_make_one_submission(tmp_path):
    runs = [store_run(tmp_path / str(number), [result(0, capability=number)]) for number in (1, 3)]
    export = export_runs(runs, tmp_path / "out")
    assert export.predictions == 2
    assert export.warnings[-1].endswith("counts as zero: 2, 4.")
    with pytest.raises(VakraError, match="both hold capability 1"):
        export_runs([runs[0], runs[0]], tmp_path / "twice")
    with pytest.raises(VakraError, match="differ in agent, model"):
        export_runs([runs[0], store_run(tmp_path / "other", [result(0)], model="other")], tmp_path / "mixed")


def test_a_built_in_agents_export_says_that_it_is_not_a_model(tmp_path):
    export = export_runs(
        [store_run(tmp_path / "run", [result(0)], agent="oracle", model=None)], tmp_path / "out"
    )
    assert "not a model" in export.warnings[0]


def test_nothing_already_in_the_output_folder_is_lost(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "about.txt").write_text("mine")
    with pytest.raises(VakraError, match="already holds something"):
        export_runs([run], tmp_path / "out")
    assert (tmp_path / "out" / "about.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("domain", "info", "words"),
    [("../../escape", {}, "not a plain name"), ("books", {"faults": "partial"}, "had faults")],
)
def test_a_refused_export_leaves_nothing_behind(tmp_path, domain, info, words):
    run = store_run(tmp_path / "run", [result(0, capability=1), result(1, domain=domain)], **info)
    with pytest.raises(VakraError, match=words):
        export_runs([run], tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.upstream
def test_upstreams_validator_accepts_the_export(upstream_dir, tmp_path):
    export_runs([store_run(tmp_path / "run", varied_results(200))], tmp_path / "out")
    validator = [
        sys.executable,
        upstream_dir / "validate_output.py",
        "--all",
        "--output-dir",
        tmp_path / "out",
    ]
    done = subprocess.run(validator, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("OK ") == len(list((tmp_path / "out").glob("capability_*/*.json"))) == 32
