"""Scoring the same predictions with upstream's evaluator and with the engine, against one scripted judge."""

import json

import pytest

from bench.measure import figure, measure_process
from bench.peers.environments import PROGRAMS
from bench.peers.upstream import MCP_CONFIG, cpu_s
from bench.peers.work import DOMAIN, ENGINE_ROUNDS, answer_of, gold_records, marginal_ms, ratio
from tests.support.command import VAKRA
from tests.support.fleet import stored
from tests.support.model_server import ModelServer, Script, say
from vakra_engine.runs import Predictions, ScoreOptions, score_predictions

pytestmark = pytest.mark.upstream


def prediction_of(record):
    """Gold's call and answer. Its results match, so the judge is asked once: whether it is grounded."""
    turn = record["output"][0]
    played = {**turn, "answer": answer_of(record), "sequence": {"tool_call": turn["sequence"]["tool_call"]}}
    return {**record, "status": "success", "error": "", "duration_s": 1.0, "output": [played]}


@pytest.fixture(scope="module")
def inputs(shared, tmp_path_factory):
    """For each of two sizes, the folder that holds `gold` and `predictions`."""
    records = gold_records(shared)
    folders = {count: tmp_path_factory.mktemp("dialogues") for count in (1, len(records))}
    for count, folder in folders.items():
        for side, content in (("gold", records), ("predictions", [*map(prediction_of, records)])):
            (folder / side).mkdir()
            (folder / side / f"{DOMAIN}.json").write_text(json.dumps(content[:count]))
    return folders


@pytest.fixture(scope="module")
def judge():
    with ModelServer(Script(turns=[say("yes\nIt is in the results.")]), process=True) as server:
        yield server


@pytest.fixture(scope="module")
def upstream_ms(upstream, rest, judge, inputs, new_path):
    evaluator = [PROGRAMS / "with_local_judge.py", judge.base_url("openai"), "evaluator/evaluator.py"]

    def evaluate(count):
        results, server_s, calls = new_path(), cpu_s(rest.process), rest.calls_answered()
        flags = ["--capability_name", "capability_dashboard_apis", "--mcp-config", MCP_CONFIG]
        flags += ["--gt_root", inputs[count] / "gold", "--pred_root", inputs[count] / "predictions"]
        cost = upstream.measure(
            *evaluator, *flags, "--output", results, API_KEY="none", FASTAPI_BASE_URL=rest.url
        )
        assert json.loads(results.read_text())["summary"]["n_correct"] == count
        assert rest.calls_answered() - calls == 2 * count
        return cost.cpu_s + cpu_s(rest.process) - server_s

    each_ms = marginal_ms(evaluate, *inputs)
    figure(
        f"CPU a dialogue, upstream's evaluator and servers ({max(inputs)} {DOMAIN} tasks)",
        f"{each_ms:.0f} ms",
    )
    return each_ms


@pytest.mark.parametrize("state", ["official, judge asked", "official, judge cached", "corrected, no judge"])
def test_rescoring(state, upstream_ms, judge, inputs, shared, upstream_dir, new_path):
    rules, _, judging = state.partition(", ")
    score = [*VAKRA, "score", "--suite", shared / "suite", "--upstream", upstream_dir, "--rules", rules]
    runs = {count: new_path() for count in inputs}

    def judge_flags():
        if judging == "no judge":
            return []
        # Verdicts are cached by the judge's name.
        name = "cached" if judging == "judge cached" else f"new-{new_path().name}"
        return [
            "--judge-provider",
            "openai",
            "--judge-model",
            name,
            "--judge-base-url",
            judge.base_url("openai"),
        ]

    def rescore(count):
        before = judge.stats()["requests"]
        cost = measure_process([*score, runs[count], *judge_flags()])
        # A judge is tried once before it is given any answer.
        assert judge.stats()["requests"] - before == (count + 1 if judging == "judge asked" else 0)
        assert sum(verdict.outcome == "pass" for _, verdict in stored(runs[count])) == count
        return cost.cpu_s

    for count, folder in inputs.items():
        files = Predictions(folder / "predictions", 2, [DOMAIN], gold_folder=folder / "gold")
        score_predictions(files, runs[count], ScoreOptions(suite=shared / "suite", upstream=upstream_dir))
        measure_process([*score, runs[count], *judge_flags()])  # fills the caches
    each_ms = marginal_ms(rescore, *inputs, ENGINE_ROUNDS)
    measured = f"{each_ms:.2f} ms: upstream's is {ratio(upstream_ms, each_ms)} that"
    figure(f"CPU a dialogue, engine ({state})", measured, "" if judging == "judge asked" else "100 times")
