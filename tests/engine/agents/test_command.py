"""`--agent-command`"""

import json
import shlex
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.support import running
from tests.support.command import vakra
from tests.support.fleet import stored, write_fleet
from tests.support.model_server import ModelServer, Script, call, raw, say
from tests.support.suites import input_record, write_chaining_suite
from vakra_engine import RunOptions, RunSettings, VakraError, run
from vakra_engine.agents.command import check_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can find a process that detached")

HELPER = __file__.replace("engine/agents/test_command", "support/command_agent")
KETCH = "call('get_names_by_rig', rig='ketch')"


def python(code):
    return shlex.join([sys.executable, "-S", HELPER, code])


def leaves_children(folder):
    """Shell that starts a child and a detached grandchild, and writes down their ids."""
    return f"sleep 600 & echo $! >> {folder}/pids; (setsid sleep 600 & echo $! >> {folder}/pids)"


def living(folder):
    found = []
    for pid in (folder / "pids").read_text().split():
        with suppress(psutil.NoSuchProcess):
            found += [pid] if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE else []
    return found


def test_a_command_is_given_its_task_and_shortlist_and_can_call_no_other(tmp_path, play):
    code = """if True:
        names = [tool["name"] for tool in mcp("tools/list")["tools"]]
        other = next(name for n in range(9) if (name := f"get_cargo_manifest_{n}") not in names)
        refused = mcp("tools/call", name=other, arguments={"port": "Port 0"})["isError"]
        print(json.dumps([task, names, refused]))
    """
    trajectory, _ = play(
        write_fleet(tmp_path / "suite", 1, tools=12), agent_command=python(code), top_k_tools=4
    )
    task, names, refused = json.loads(trajectory.answer)
    assert (tuple(names), len(names), refused, trajectory.steps[0].failed) == (
        trajectory.offered,
        4,
        True,
        True,
    )
    assert list(task) == "capability_id domain uuid trial query history policy table prompt".split()  # noqa: SIM905
    assert task["prompt"][-1] == {"role": "user", "content": trajectory.query}


@pytest.mark.parametrize("workers", [0, 1])
def test_each_trial_has_its_own_handles_across_connections(tmp_path, workers):
    code = """if True:
        column = task["table"]["key_details"][2]["name"]
        kept = call("filter_data", data_label=task["table"]["handle"], key_name=column, value="sloop",
                    condition="equal_to")
        print(call("aggregate_data", data_label=json.loads(kept)["handle"], aggregation_operation="count"))
    """
    suite = write_chaining_suite(tmp_path / "suite")
    settings = RunSettings(suite=suite, agent_command=python(code), max_samples_per_domain=1, trials=3)
    result = run(settings, tmp_path / "run", RunOptions(workers=workers))
    first, *others = (trajectory.steps for trajectory, _ in stored(result.folder))
    assert result.passed == 3 and others == [first, first]


def test_the_sdks_client_is_served(suite_of, play, tmp_path):
    (tmp_path / "agent.py").write_text(
        "import asyncio, os, mcp\n"
        "async def main():\n"
        "    async with mcp.Client(os.environ['VAKRA_MCP_URL']) as client:\n"
        "        tool, *_ = (await client.list_tools()).tools\n"
        "        print((await client.call_tool(tool.name, {'rig': 'ketch'})).content[0].text)\n"
        "asyncio.run(main())\n"
    )
    assert play(suite_of(), agent_command=f"{sys.executable} {tmp_path}/agent.py")[1].outcome == "pass"


@pytest.mark.parametrize(
    ("then", "cause", "said"),
    [
        ("echo Fulmar", None, ""),
        ("echo Fulmar; echo no $MY_API_KEY >&2; exit 3", "agent_error", "status 3. Its stderr ends: no [red"),
        ("kill -SEGV $$", "agent_error", "killed by SIGSEGV"),
        ("yes", "agent_error", "bytes to stdout"),
        ("yes >&2", "agent_error", "bytes to stderr"),
        (python(f"while True: {KETCH}") + " < $TASK", "step_limit", "after 5 calls"),
    ],
    ids=["answer", "exit", "signal", "stdout", "stderr", "calls"],
)
def test_however_a_command_ends_its_calls_count_and_no_process_is_left(
    suite_of, play, tmp_path, monkeypatch, then, cause, said
):
    monkeypatch.setenv("MY_API_KEY", "sk-the-secret-key-0123456789")
    monkeypatch.setenv("TASK", str(tmp_path / "task"))
    command = f"cat > $TASK; {leaves_children(tmp_path)}; {python(KETCH)} < $TASK; {then}"
    trajectory, verdict = play(suite_of(), agent_command=command, max_iterations=5)
    assert (verdict.cause, verdict.matched, living(tmp_path)) == (cause, True, [])
    assert said in trajectory.error and "secret" not in trajectory.error


def test_a_hang_costs_one_task(tmp_path):
    hang = f"{leaves_children(tmp_path)}; echo stuck >&2; trap '' TERM; exec sleep 600"
    command = f"if grep -q sea_0-1; then {hang}; fi"
    settings = RunSettings(suite=write_fleet(tmp_path / "suite", 3), agent_command=command, timeout_s=2)
    trajectories = [trajectory for trajectory, _ in stored(run(settings, tmp_path / "run").folder)]
    assert [each.ending for each in trajectories] == ["answered", "timeout", "answered"]
    assert trajectories[1].notes[-1].endswith("stuck") and not living(tmp_path)


def test_a_command_need_not_read_a_long_task_or_write_good_text(suite_of, play):
    suite = suite_of(record=input_record("t", "Which? " * 50_000))
    assert play(suite, agent_command=r"printf '\357\273\277caf\351\r\n'")[0].answer == "caf\ufffd"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_blames_no_task(tmp_path, number):
    suite = write_fleet(tmp_path / "suite", 2)
    command = f"{leaves_children(tmp_path)}; echo $$ >> {tmp_path}/pids; exec sleep 600"
    (tmp_path / "pids").touch()
    with running.started(
        "--suite", suite, "--output", tmp_path / "run", "--agent-command", command
    ) as engine:
        while len(living(tmp_path)) < 6:
            assert engine.poll() is None, engine.stderr.read()
            time.sleep(0.05)
        engine.send_signal(number)
        assert "Traceback" not in engine.stderr.read()
    give_up = time.monotonic() + 30
    while living(tmp_path) and time.monotonic() < give_up:
        time.sleep(0.05)
    assert (living(tmp_path), stored(tmp_path / "run")) == ([], [])


def test_a_command_that_dies_in_mid_request_prints_nothing_of_the_servers(suite_of, tmp_path):
    code = """if True:
        import socket
        _, _, host, path = os.environ["VAKRA_MCP_URL"].split("/", 3)
        sent = socket.create_connection(("127.0.0.1", int(host.split(":")[1])))
        sent.sendall(f"POST /{path} HTTP/1.1\\r\\nHost: {host}\\r\\nContent-Length: 99\\r\\n\\r\\n[".encode())
        mcp("tools/list")
    """
    done = vakra("run", "--suite", suite_of(), "--output", tmp_path / "run", "--agent-command", python(code))
    assert done.stderr.endswith(f"{tmp_path / 'run'}\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-program agent.js", "starts with 'no-such-program'"),
        (__file__, "Put its interpreter before it"),
        ("sh lost.sh", "lost.sh, which does not exist"),
        ("echo 'open", "Check its quotes"),
    ],
)
def test_a_command_that_cannot_start_is_refused_before_any_task(suite_of, play, command, message):
    with pytest.raises(VakraError, match=message):
        play(suite_of(), agent_command=command)
    for fine in ("cd / && true", "A=b true", "sh -c 'a.b'", "$SHELL x.sh", "(true)"):
        check_command(fine)


def test_a_command_asks_the_runs_model_in_openais_protocol(suite_of, play):
    code = """if True:
        tool = {"type": "function", "function": {"name": "get_names_by_rig"}}
        message = json.load(chat(tools=[tool], temperature=2))["choices"][0]["message"]
        (made,) = message["tool_calls"]
        result = call(made["function"]["name"], **json.loads(made["function"]["arguments"]))
        task["prompt"] += [message, {"role": "tool", "tool_call_id": made["id"], "content": result}]
        chunk = chat(tools=[tool], stream=True).readline().removeprefix(b"data: ")
        assert chat(messages=7).status == 400 and os.environ["VAKRA_MODEL"] == "scripted"
        print(json.loads(chunk)["choices"][0]["delta"]["content"])
    """
    with ModelServer(Script([call("get_names_by_rig", rig="ketch"), say("Fulmar")])) as server:
        trajectory, verdict = play(suite_of(), agent_command=python(code), model=server.settings("ollama"))
    assert (verdict.outcome, trajectory.usage.requests) == ("pass", 2), trajectory.error
    assert trajectory.notes[-1].endswith("not passed on: temperature.")


@pytest.mark.parametrize(
    ("message", "ending"),
    [("This model's maximum context length is 8192 tokens.", "context_overflow"), ("Odd", "server_error")],
)
def test_a_command_is_not_blamed_for_its_model(suite_of, play_model, message, ending):
    failure = raw({"error": {"message": message}}, 400)
    assert (
        play_model(suite_of(), failure, agent_command=python("assert chat().status == 200"))[0].ending
        == ending
    )
