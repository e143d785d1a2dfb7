"""The official rules beside upstream's evaluator and validator, on real and on mutated predictions."""

import json
import random
import re
import subprocess
import zlib
from collections import defaultdict

import pytest

from bench.measure import figure, measure_process, size
from bench.peers.environments import PROGRAMS
from bench.peers.upstream import MCP_CONFIG
from tests.support.command import VAKRA
from tests.support.model_server import ModelServer, say
from tests.support.mutations import Mutator
from tests.support.scoring import open_toolbox
from vakra_engine.data.records import CAPABILITIES

pytestmark = pytest.mark.upstream

MUTATED = {1: ["superhero", "disney", "book_publishing_company", "movie_3"], 2: ["superhero", "student_loan"]}
# The one text that is known to differ: upstream's is pydantic's report, which changes with its version.
UNKNOWN_HANDLE = re.compile(r"validation errors? for|no table has the handle")


def rule_by_digest(request):
    """A verdict that turns on every character of the prompt, so that both sides must ask the same."""
    prompt = request["messages"][-1]["content"]
    agrees = zlib.crc32(prompt.encode()) % 3 > 0
    if "QUERY: " not in prompt:
        return say(json.dumps({"score": int(agrees), "explanation": "By its digest."}))
    return say("yes\nBy its digest." if agrees or UNKNOWN_HANDLE.search(prompt) else "no\nBy its digest.")


def write_mutants(shared, upstream_dir, capability_id, folder):
    records, chance = defaultdict(list), random.Random(capability_id)
    with open_toolbox(shared / "suite", upstream=upstream_dir) as toolbox:
        for key in toolbox.suite.keys([capability_id], MUTATED[capability_id])[: size(None, 3)]:
            mutator = Mutator(toolbox, key)
            played = chance.choice(list(mutator.mutants())).trajectory
            calls = [{"name": step.name, "arguments": step.arguments} for step in played.steps]
            turn = {"turn_id": 0, "query": mutator.task.query, "answer": played.answer}
            record = {"uuid": key.uuid, "domain": key.domain, "status": "success", "error": ""}
            records[key.domain].append({**record, "output": [{**turn, "sequence": {"tool_call": calls}}]})
    folder.mkdir()
    for domain, content in records.items():
        (folder / f"{domain}.json").write_text(json.dumps(content))
    return folder


def scores_in(results):
    domains = json.loads(results.read_text())["domains"].values()
    return {
        each["uuid"]: (each["score"], each["details"]["per_turn"][0]["metadata"]["exactmatch_score"])
        for domain in domains
        for each in domain["dialogues"]
    }


@pytest.mark.parametrize(("capability_id", "kind"), [(2, "real"), (2, "mutated"), (1, "mutated")])
def test_official_scores_are_upstreams(capability_id, kind, upstream, rest, shared, upstream_dir, new_path):
    capability, predictions = CAPABILITIES[capability_id], shared / "samples" / "predictions"
    if kind == "mutated":
        predictions = write_mutants(shared, upstream_dir, capability_id, new_path())
    gold = next((shared / "suite" / "train").glob(f"capability_{capability_id}_*")) / "output"
    flags = ["--capability_name", capability.evaluator_name, "--gt_root", gold, "--pred_root", predictions]
    flags += ["--domains", *(file.stem for file in predictions.glob("*.json"))]
    theirs, ours, work = new_path(), new_path(), new_path()
    work.mkdir()

    with ModelServer(respond=rule_by_digest) as judge:
        url = judge.base_url("openai")
        evaluator = [
            PROGRAMS / "with_local_judge.py",
            url,
            "evaluator/evaluator.py",
            "--mcp-config",
            MCP_CONFIG,
        ]
        upstream.measure(*evaluator, *flags, "--output", theirs, API_KEY="none", FASTAPI_BASE_URL=rest.url)
        score = [*VAKRA, "score", "--rules", "official", "--upstream", upstream_dir, *flags, "--output", ours]
        score += ["--judge-provider", "openai", "--judge-model", "digest", "--judge-base-url", url]
        # The status is 1 where some tasks have no prediction.
        assert subprocess.run(list(map(str, score)), cwd=work, capture_output=True).returncode in (0, 1)

    wanted, found = scores_in(theirs), scores_in(ours)
    same = sum(found.get(uuid) == score for uuid, score in wanted.items())
    passed = sum(score for score, _ in wanted.values())
    what = f"Official scores and matches that are upstream's ({kind} predictions, capability {capability_id})"
    figure(what, f"{same} of {len(wanted)}, of which {passed:.0f} pass", "all")
    assert found == wanted

    export = new_path()
    measure_process([*VAKRA, "export", *(work / "runs").iterdir(), "--output", export])
    files = [file for file in export.rglob("*.json") if (predictions / file.name).exists()]
    assert len(files) >= len(list(predictions.glob("*.json")))
    upstream.measure(upstream_dir / "validate_output.py", *files)
