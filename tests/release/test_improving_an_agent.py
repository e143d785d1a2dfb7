"""The page's commands run as written, against a scripted model that a better prompt improves."""

import os
import subprocess
import sys
from pathlib import Path

from tests.release.manual import ROOT, examples
from tests.support.fleet import stored
from tests.support.model_server import ModelServer, call, say
from vakra_engine import build_report, compare_runs

INSTRUCTION = "Never answer from memory."


def playing(oracle):
    """Repeats the oracle's run, but without the instruction it guesses at every third task."""

    def respond(request):
        messages = request["messages"]
        asked = max(place for place, message in enumerate(messages) if message["role"] == "user")
        matches = [each for each in oracle if each.query in messages[asked]["content"]]
        task = max(matches, key=lambda each: len(each.query))
        if oracle.index(task) % 3 == 0 and INSTRUCTION not in messages[0]["content"]:
            return say("ANSWER: 123456")
        made = sum(message["role"] == "assistant" for message in messages[asked:])
        step = task.steps[made] if made < len(task.steps) else None
        return call(step.name, step.arguments) if step else say(task.answer)

    return respond


def test_the_page_goes_from_a_baseline_to_a_better_prompt(tmp_path):
    blocks = examples(ROOT / "docs" / "improving-an-agent.md")
    demo, *commands = (line.removeprefix("$ ") for block in blocks for line in block.code.splitlines())
    oracle, printed = [], []
    with ModelServer(respond=playing(oracle)) as server:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {"PATH": path, "OLLAMA_BASE_URL": server.url}
        for command in (demo, *commands):
            done = subprocess.run(
                ["bash", "-c", command], cwd=tmp_path, env=variables, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
            printed.append(done.stdout)
            if command == demo:
                oracle += [trajectory for trajectory, _ in stored(tmp_path / "vakra-demo/runs/oracle")]
    baseline, retry, careful = (tmp_path / "runs" / name for name in ("baseline", "retry", "careful"))
    before, again = build_report(baseline).overall, build_report(retry)
    assert again.overall.tasks == before.tasks - before.passed and not again.has_accuracy
    assert compare_runs([baseline, careful]).differences[0].finding == "better"
    retried = {trajectory.key for trajectory, _ in stored(retry)}
    assert all(turn.cached for each, _ in stored(careful) if each.key in retried for turn in each.turns)
    assert "Winner: ollama/qwen3:8b system_prompt=careful.txt" in printed[-1]
