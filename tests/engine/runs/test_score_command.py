import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.asking import in_order
from tests.support.command import vakra
from tests.support.harbour_tasks import KELP_BAY, write_harbour
from tests.support.model_server import ModelServer, say
from tests.support.scoring import DOMAIN, judged_by
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.reports.export import export_runs
from vakra_engine.runs import Predictions, RunSettings, ScoreOptions, run, score_predictions, score_run
from vakra_engine.store.reader import RunReader


@pytest.fixture
def suite(tmp_path):
    return write_harbour(tmp_path / "suite")


def write_predictions(folder, *records):
    folder.mkdir(exist_ok=True)
    (folder / f"{DOMAIN}.json").write_text(json.dumps(records))
    return folder


def prediction(uuid, answer="5", turn_id=0, query="", **more):
    sequence = {"tool_call": [{"name": KELP_BAY.name, "arguments": KELP_BAY.arguments}]}
    turn = {"turn_id": turn_id, "query": query, "answer": answer, "sequence": sequence}
    return {"uuid": uuid, "domain": DOMAIN, "status": "success", "output": [turn], **more}


def verdicts(folder):
    with RunReader(folder) as reader:
        return {(each.key.capability_id, each.key.uuid): verdict for each, verdict in reader.records()}


def test_predictions_become_a_run_and_nothing_is_dropped_silently(suite, tmp_path):
    timed_out = prediction("port", status="error", error="Agent timed out after 300 seconds")
    folder = write_predictions(
        tmp_path / "p", prediction("count", turn_id=3), prediction("stranger"), timed_out
    )
    flags = ("--suite", suite, "--capability_id", 2, "--predictions", folder, "--output", tmp_path / "run")
    done = vakra("score", *flags, "--json", expect=1)
    document = json.loads(done.stdout)
    causes = {result["uuid"]: result["cause"] for result in document["results"]}
    assert (document["tasks"], document["passed"], document["errors"]) == (6, 1, 5)
    assert (causes["count"], causes["port"], causes["longest"]) == (None, "timeout", "missing")
    assert all(text in done.stderr for text in ("1 (stranger)", "turn_id", "without a prediction"))


def test_changed_predictions_are_scored_afresh(suite, tmp_path):
    for answer, outcome in (("5", "pass"), ("77", "fail")):
        files = Predictions(write_predictions(tmp_path / "p", prediction("hops", answer)), 3)
        score_predictions(files, tmp_path / "run", ScoreOptions(suite=suite))
        assert verdicts(tmp_path / "run")[3, "hops"].outcome == outcome


def test_an_answer_to_an_earlier_turn_is_not_an_answer_to_the_last(suite, tmp_path):
    files = Predictions(
        write_predictions(tmp_path / "p", prediction("follow_up", query="Where is Petrel?")), 4
    )
    score_predictions(files, tmp_path / "run", ScoreOptions(suite=suite))
    assert "another turn" in verdicts(tmp_path / "run")[4, "follow_up"].evidence.summary


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([prediction("count"), prediction("count", "6")], "duplicate uuid"),
        ([prediction("x")], "No prediction in"),
    ],
)
def test_unusable_predictions_leave_no_run(suite, tmp_path, records, message):
    files = Predictions(write_predictions(tmp_path / "p", *records), 2)
    with pytest.raises(VakraError, match=message):
        score_predictions(files, tmp_path / "run", ScoreOptions(suite=suite))
    assert not (tmp_path / "run").exists()


def test_upstreams_flags_write_its_results_file(suite, tmp_path):
    gold = suite / "train" / "capability_3_multihop_reasoning" / "output"
    folder = write_predictions(tmp_path / "p", prediction("hops"), prediction("stranger"))
    flags = ("--capability_name", "capability_multihop_reasoning", "--gt_root", gold, "--pred_root", folder)
    vakra("score", *flags, "--domains", DOMAIN, "--output", tmp_path, cwd=tmp_path)
    summary = json.loads((tmp_path / "results.json").read_text())["summary"]
    assert (summary["n_correct"], summary["n_samples"], summary["n_extra_predictions"]) == (1, 1, 1)


def test_an_export_is_scored_whole_to_the_same_verdicts(suite, tmp_path):
    live = run(RunSettings(suite=suite, agent="lexical", max_iterations=1), tmp_path / "live").folder
    export_runs(live, tmp_path / "export")
    flags = ("--suite", suite, "--predictions", tmp_path / "export", "--output", tmp_path / "run")
    document = json.loads(vakra("score", *flags, "--json").stdout)
    board = json.loads(vakra("report", live, "--json").stdout)["leaderboard"]
    assert document["leaderboard"] == board and len(board["by_capability"]) == 4
    before, after = (
        {key: (each.outcome, each.cause) for key, each in verdicts(folder).items()}
        for folder in (live, tmp_path / "run")
    )
    assert before == after and ("fail", "step_limit") in after.values()
    one = score_predictions(Predictions(tmp_path / "export", 3), tmp_path / "one", ScoreOptions(suite=suite))
    assert list(verdicts(one.run)) == [(3, "hops")]


def test_only_the_tasks_submitted_can_be_scored_and_the_report_says_so(suite, tmp_path):
    (tmp_path / "p").mkdir()
    write_predictions(tmp_path / "p" / "capability_2_feb_13", prediction("count"))
    write_predictions(tmp_path / "p" / "Capability_3", prediction("hops"))
    flags = ("score", "--suite", suite, "--predictions", "p")
    assert "2 of 7 passed" in vakra(*flags, cwd=tmp_path, expect=1).stdout
    printed = vakra(*flags, "--only-submitted", cwd=tmp_path).stdout
    assert "2 of 2 passed" in printed and "submitted" in printed
    write_predictions(tmp_path / "p" / "capability_2_feb_14", prediction("count"))
    with pytest.raises(VakraError, match="both hold capability 2"):
        score_predictions(Predictions(tmp_path / "p", None), tmp_path / "run", ScoreOptions(suite=suite))


def test_no_output_overwrites_a_run_a_suite_or_an_input(suite, tmp_path):
    stored = run(RunSettings(suite=suite, agent="oracle", capabilities=[3]), tmp_path / "run").folder
    folder = write_predictions(tmp_path / "p", prediction("hops", "77"))
    for output in (stored, stored / "run.sqlite", suite, suite / "train"):
        with pytest.raises(VakraError, match="--output"):
            score_predictions(Predictions(folder, 3), output, ScoreOptions(suite=suite))
    for output in (stored / "run.sqlite", suite / "suite.json", folder / f"{DOMAIN}.json"):
        flags = ("--suite", suite, "--capability_id", 3, "--pred_root", folder, "--output", output)
        assert "--output" in vakra("score", *flags, expect=2, cwd=tmp_path).stderr
    assert verdicts(stored)[3, "hops"].outcome == "pass" and not (tmp_path / "runs").exists()


def test_k_judgments_give_the_later_evaluators_fields(suite, tmp_path):
    folder = write_predictions(tmp_path / "p", prediction("count"))
    flags = ("--suite", suite, "--capability_name", "capability_dashboard_apis", "--pred_root", folder)
    with ModelServer(respond=in_order(*map(say, ["no", "no", "yes", "yes"]))) as server:
        judge = ("--judge-provider", "openai", "--judge-model", "k", "--judge-base-url", f"{server.url}/v1")
        flags += (*judge, "--judge-no-cache", "--k", 3, "--rules", "official", "--output", "out.json")
        assert "16.7% pass by any" in vakra("score", *flags, cwd=tmp_path, expect=1).stderr
    results = json.loads((tmp_path / "out.json").read_text())
    summary, [dialogue] = results["summary"], results["domains"][DOMAIN]["dialogues"]
    assert (results["groundedness_k"], summary["pass_at_k"], summary["pass_power_k"]) == (3, 1 / 6, 0)
    trials = dialogue["details"]["per_turn"][0]["metadata"]["groundedness_trials"]
    assert (dialogue["score"], [each["score"] for each in trials]) == (0, [0, 1, 1])


def test_a_broken_judge_leaves_a_runs_verdicts_as_they_were(suite, tmp_path):
    folder = run(RunSettings(suite=suite, agent="oracle", capabilities=[3]), tmp_path / "run").folder
    with ModelServer(respond=lambda _: say("Hmm")) as server, pytest.raises(VakraError, match="no verdict"):
        score_run(folder, ScoreOptions(scoring=judged_by(server, "broken"), rules="official"))
    assert verdicts(folder)[3, "hops"].outcome == "pass"


def test_a_judge_can_settle_a_stored_run_later(suite, tmp_path):
    files = Predictions(write_predictions(tmp_path / "p", prediction("hops", "Perhaps 5.")), 3)
    stored = score_predictions(files, tmp_path / "run", ScoreOptions(suite=suite)).run
    assert verdicts(stored)[3, "hops"].outcome == "undecided"
    with ModelServer(respond=lambda _: say("yes")) as server:
        score_run(stored, ScoreOptions(scoring=judged_by(server)))
    assert verdicts(stored)[3, "hops"].outcome == "pass"


@pytest.mark.parametrize("faults", [None, "transient,paged,partial"])
@pytest.mark.parametrize("agent", ["oracle", "lexical"])
def test_scoring_again_gives_the_verdicts_of_the_live_run(suite, tmp_path, agent, faults):
    folder = run(
        RunSettings(suite=suite, agent=agent, capabilities=[1, 2, 3], faults=faults), tmp_path / "r"
    ).folder
    live = verdicts(folder)
    assert verdicts(score_run(folder)) == live
    assert {"pass", "fail"} <= {verdict.outcome for verdict in live.values()}


def test_workers_give_the_same_verdicts_and_progress_counts_every_trial(suite, tmp_path):
    settings = RunSettings(suite=suite, agent="lexical", capabilities=[1, 2], trials=2)
    result, counts = run(settings, tmp_path / "run"), []
    live = verdicts(result.folder)
    with closing(sqlite3.connect(result.folder / "run.sqlite")) as store, store:
        store.execute("DELETE FROM verdicts")
    score_run(result.folder, ScoreOptions(workers=1, progress=lambda *count: counts.append(count)))
    assert verdicts(result.folder) == live
    assert counts == [(done + 1, result.finished) for done in range(result.finished)]


def test_a_run_scored_under_the_other_rules_says_so(suite, tmp_path):
    folder = run(RunSettings(suite=suite, agent="oracle", capabilities=[3]), tmp_path / "run").folder
    document = json.loads(vakra("score", folder, "--rules", "official", "--json").stdout)
    assert (document["rules"], document["undecided"]) == ("official", 1)


def test_a_changed_database_is_noticed(suite, tmp_path):
    folder = run(RunSettings(suite=suite, agent="oracle", capabilities=[3]), tmp_path / "run").folder
    with closing(sqlite3.connect(suite / "databases" / DOMAIN / f"{DOMAIN}.sqlite")) as database, database:
        database.execute("DELETE FROM boat WHERE id = 5")
    with pytest.raises(VakraError, match="have changed"):
        score_run(folder)
    assert verdicts(score_run(folder, ScoreOptions(suite=suite)))[3, "hops"].cause == "broken_gold"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Name one thing"),
        (("nowhere",), "There is no run"),
        (("--predictions", "."), "--capability_id"),
        (("--predictions", "p"), "There are no predictions"),
        (("--predictions", "submission.zip"), "Unpack it"),
        (("run", "--judge-provider", "openai"), "--judge-model"),
    ],
)
def test_bad_usage_gives_one_message(tmp_path, flags, message):
    assert message in vakra("score", *flags, expect=2, cwd=tmp_path).stderr


@pytest.mark.upstream
def test_most_real_predictions_are_decided_without_a_judge(shared, upstream_dir, tmp_path):
    files = Predictions(shared / "samples" / "predictions", 2, ["video_games"])
    stored = score_predictions(
        files, tmp_path, ScoreOptions(suite=shared / "suite", upstream=upstream_dir)
    ).run
    outcomes = [verdict.outcome for verdict in verdicts(stored).values() if verdict.cause != "missing"]
    assert len(outcomes) == 56
    # Most of these give sales in other units than the database's, which only a judge can settle.
    assert outcomes.count("undecided") <= 9
