"""The example agents, on the real packages."""

import json
import shlex
from pathlib import Path

import pytest

from tests.support.command import vakra
from tests.support.fleet import stored
from tests.support.model_server import ModelServer, Script, call, say
from tests.support.suites import gold_record, input_record, write_database, write_endpoints, write_records

pytestmark = pytest.mark.examples

EXAMPLES = Path(__file__).parents[2] / "examples"
CALL = {"name": "get_names_by_rig", "arguments": {"rig": "ketch"}}


def write_dialogue(root):
    write_database(root)
    write_endpoints(root)
    record = input_record("t", "Which are ketches?")
    (last,) = record["dialogue"]["turns"]
    record["dialogue"]["turns"] = [
        {"turn_id": 0, "query": "Any boats?", "answer": "Some."},
        last | {"turn_id": 1},
    ]
    gold = gold_record("t", [CALL], [["Fulmar"]], [[["Fulmar"]]])
    gold["output"][0]["turn_id"] = 1
    write_records(root, 4, "input", [record])
    write_records(root, 4, "output", [gold])
    return root


@pytest.mark.parametrize("name", ["langgraph", "openai_agents", "pydantic_ai"])
def test_a_framework_gets_past_bad_calls_and_passes_a_dialogue(name, python_with, tmp_path):
    python = python_with(name, (EXAMPLES / name / "requirements.txt").read_text())
    command = shlex.join([str(python), str(EXAMPLES / name / "agent.py")])
    bad = [call("get_lost"), call(CALL["name"]), call(CALL["name"])]
    turns = [*bad, call(CALL["name"], CALL["arguments"]), say('ANSWER: "Fulmar"')]
    with ModelServer(Script(turns)) as server:
        flags = ["--agent-command", command, *server.flags(), "--input-price", 1, "--output-price", 1]
        vakra("run", "--suite", write_dialogue(tmp_path / "suite"), "--output", tmp_path / "run", *flags)
    ((trajectory, verdict),) = stored(tmp_path / "run")
    assert (verdict.outcome, len(trajectory.turns), trajectory.notes) == ("pass", 5, ())
    assert trajectory.usage.cost > 0 and trajectory.steps[-1].turn == 3
    opening = server.requests[0]["messages"]
    assert [message["role"] for message in opening] == ["system", "user", "assistant", "user"]


def test_the_node_agent_is_scored_on_all_four_capabilities(node_agent, demo_suite, tmp_path):
    flags = ["--agent-command", shlex.join(["node", node_agent]), "--output", tmp_path / "run", "--json"]
    report = json.loads(vakra("run", "--suite", demo_suite, *flags).stdout)
    results = stored(tmp_path / "run")
    assert report["complete"] and {trajectory.ending for trajectory, _ in results} == {"answered"}
    called = {t.key.capability_id for t, _ in results if any(not step.failed for step in t.steps)}
    assert called == {1, 2, 3, 4} and any(verdict.outcome == "pass" for _, verdict in results)
