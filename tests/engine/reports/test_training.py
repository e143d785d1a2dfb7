import json
import shutil

import pytest

from tests.release.conftest import STORED
from tests.support.command import vakra
from tests.support.fleet import fleet_script, question, write_fleet
from tests.support.model_server import ModelServer, Script, Turn, call, say
from tests.support.stored_runs import result, store_run
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.reports.results import read_results
from vakra_engine.reports.training import export_chat, export_preferences
from vakra_engine.runs import RunSettings, run

PORT = ("get_port_by_boat", {"boat": "Boat 0"})
WINDING = [
    Turn("<think>Two at once.</think>Looking.", [PORT, ("get_nothing", {})]),
    Turn(calls=[("get_island_by_port", '{"port": ')]),
    say("<think>Enough.</think>It has\u2028none."),
]


@pytest.fixture
def suite(tmp_path):
    return write_fleet(tmp_path / "suite", 4)


def lines(export):
    with open(export.file, encoding="utf-8") as file:  # noqa: PTH123
        return [json.loads(line) for line in file.read().splitlines()]


def played(suite, folder, script, **settings):
    with ModelServer(script) as server:
        run(RunSettings(suite=suite, model=server.settings(), **settings), folder)
    return [json.loads(request.body) for request in server.received]


def comparable(message):
    """A message without its ids, which a server makes up, or the spelling of its arguments."""
    functions = [each["function"] for each in message.get("tool_calls", ())]
    parsed = [json.loads(each) if isinstance(each := f["arguments"], str) else each for f in functions]
    return message["role"], message["content"], [each["name"] for each in functions], parsed


@pytest.mark.parametrize("rules", ["corrected", "official"])
def test_a_chat_line_is_the_last_request_that_the_server_got_and_then_the_reply(suite, tmp_path, rules):
    turns = WINDING if rules == "corrected" else WINDING[::2]
    requests = played(suite, tmp_path / "run", Script(turns), rules=rules, max_samples_per_domain=1)
    shutil.rmtree(suite)
    [line] = lines(export_chat(tmp_path / "run", tmp_path / "chat.jsonl"))
    *history, last = line["messages"]
    assert list(map(comparable, history)) == list(map(comparable, requests[-1]["messages"]))
    assert line["tools"] == requests[-1]["tools"]
    assert last == {"role": "assistant", "content": "It has\u2028none.", "reasoning_content": "Enough."}
    asked = [each["id"] for message in history for each in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in history if message["role"] == "tool"]
    assert len(set(asked)) == len(asked) > 1
    assert (line["uuid"], line["capability_id"], line["domain"], line["trial"]) == ("sea_0-0", 3, "sea_0", 0)


def test_the_command_filters_by_verdict_and_names_the_licence(suite, tmp_path):
    played(suite, tmp_path / "run", fleet_script(4))
    file = tmp_path / "out" / "failed.jsonl"
    done = vakra("export", tmp_path / "run", "--format", "chat", "--verdict", "fail", "--output", file)
    assert "Wrote 1 conversation" in done.stdout and "licence follows this data" in done.stderr
    line = json.loads(file.read_text())
    assert (line["uuid"], line["verdict"], line["cause"]) == ("sea_0-0", "fail", "final_response")
    assert export_chat(tmp_path / "run", file).lines == 4
    with pytest.raises(VakraError, match="no conversation that matches"):
        export_chat(tmp_path / "run", file, verdicts=["error"])
    assert len(file.read_text().splitlines()) == 4
    with pytest.raises(VakraError, match="Did you mean 'pass'"):
        export_chat(tmp_path / "run", file, verdicts="passed")
    with pytest.raises(VakraError, match="where a run is stored"):
        export_chat(tmp_path / "run", tmp_path / "run" / "run.sqlite")


def test_the_oracle_demonstrates_one_call_a_turn_and_then_the_answer(suite, tmp_path):
    run(RunSettings(suite=suite, agent="oracle"), tmp_path / "run")
    line = lines(export_chat(tmp_path / "run", tmp_path / "chat.jsonl", object_arguments=True))[0]
    replies = line["messages"][-7:]
    assert line["messages"][-8] == {"role": "user", "content": question(0)}
    assert [message["role"] for message in replies] == ["assistant", "tool"] * 3 + ["assistant"]
    assert replies[0]["tool_calls"][0]["function"] == {"name": PORT[0], "arguments": PORT[1]}
    assert "100000" in replies[-1]["content"] and line["verdict"] == "pass"
    assert PORT[0] in [tool["function"]["name"] for tool in line["tools"]]


def test_a_conversation_that_is_not_whole_is_left_out_and_counted(suite, tmp_path):
    script = Script([say("None.")], by_question={question(0): [call(*PORT)]})
    played(suite, tmp_path / "run", script, rules="official", max_iterations=2)
    export = export_chat(tmp_path / "run", tmp_path / "chat.jsonl")
    assert export.lines == 3
    assert export.warnings[0].startswith("Left out 1 trial, because the official rules discard")


def test_pairs_are_of_one_task_and_one_prompt_and_never_repeat(suite, tmp_path):
    played(suite, tmp_path / "good", fleet_script(4), trials=2)
    with pytest.raises(VakraError, match=r"no task with both a passing and a failing trial.*--trials"):
        export_preferences(tmp_path / "good", tmp_path / "pairs.jsonl")
    with ModelServer(Script([say("It has 5.")])) as server:
        run(RunSettings(suite=suite, model=server.settings(model="lazy"), trials=2), tmp_path / "bad")
    pairs = lines(export_preferences([tmp_path / "good", tmp_path / "bad"], tmp_path / "pairs.jsonl"))
    assert [pair["uuid"] for pair in pairs] == ["sea_0-1", "sea_0-2", "sea_0-3"]
    assert question(1) in pairs[0]["prompt"][-1]["content"]
    assert pairs[0]["chosen"][-1]["content"] == "It has 100007."
    assert pairs[0]["rejected"] == [{"role": "assistant", "content": "It has 5."}]

    run(RunSettings(suite=suite, agent="oracle", top_k_tools=0, answers="prose"), tmp_path / "oracle")
    with pytest.raises(VakraError, match="Left out 4 trials, because the passing trials had another prompt"):
        export_preferences([tmp_path / "oracle", tmp_path / "bad"], tmp_path / "pairs.jsonl")


def test_runs_without_conversations_are_refused_with_the_reason(tmp_path):
    old = shutil.copytree(STORED / "run-1", tmp_path / "old")
    with pytest.raises(VakraError, match="format 1, which did not store prompts"):
        export_chat(old, tmp_path / "chat.jsonl")
    with pytest.raises(VakraError, match="imported from prediction files"):
        export_chat(store_run(tmp_path / "imported", [result(0)], agent="imported"), tmp_path / "chat.jsonl")
    assert not (tmp_path / "chat.jsonl").exists()
    assert [(each.prompt, each.trajectory.key) == (None, each.key) for each in read_results(old)] == [
        True
    ] * 12


def test_results_are_read_task_by_task(suite, tmp_path):
    played(suite, tmp_path / "run", fleet_script(4))
    assert [each.verdict for each in read_results(tmp_path / "run")] == ["fail", "pass", "pass", "pass"]
    [failed] = read_results(str(tmp_path / "run"), verdicts=["fail"])
    assert (failed.key.uuid, failed.cause, len(failed.trajectory.steps)) == ("sea_0-0", "final_response", 3)
    assert question(0) in failed.prompt[-1].content and failed.scoring.evidence.summary
    with pytest.raises(VakraError, match="There is no run"):
        read_results(tmp_path / "nowhere")
