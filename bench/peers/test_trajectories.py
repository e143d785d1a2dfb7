"""A trajectory of three calls and an answer, and a run of one task: upstream, Inspect and the engine.

Each side plays the same tasks against one scripted server, whose own CPU is not counted.
"""

import itertools
import json
import sys
import time
from typing import NamedTuple

import pytest

from bench.measure import figure, measure_process, size
from bench.peers.environments import PROGRAMS
from bench.peers.upstream import MCP_CONFIG, cpu_s
from bench.peers.work import (
    DOMAIN,
    ENDPOINT_TASKS,
    ENGINE_ROUNDS,
    answer_of,
    gold_records,
    marginal_ms,
    ratio,
    recorded_calls,
)
from tests.support.command import VAKRA
from tests.support.fleet import stored
from tests.support.model_server import MODEL, ModelServer, Script, call, say
from vakra_engine.data.rules import OFFICIAL
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.toolbox import Toolbox

pytestmark = pytest.mark.upstream

REQUESTS = 4
INSPECT_TASKS = size(41, 2)


class Play(NamedTuple):
    question: str
    calls: list[dict]
    answer: str


class EngineCosts(NamedTuple):
    first_ms: float
    repeated_ms: float
    one_task_s: float


@pytest.fixture(scope="module")
def session(shared, upstream_dir):
    with Toolbox(Suite(shared / "suite", upstream=upstream_dir), OFFICIAL) as toolbox:
        yield toolbox.session(2, DOMAIN)


@pytest.fixture(scope="module")
def plays(shared, session):
    """Two recorded calls that explore, then gold's call with its arguments typed as a model would."""
    schemas = {tool.name: tool.input_schema["properties"] for tool in session.tools}
    types = {"integer": int, "number": float, "string": str}

    def typed(name, arguments):
        values = {key: types[schemas[name][key]["type"]](value) for key, value in arguments.items()}
        return {"name": name, "arguments": values}

    records = gold_records(shared)
    gold = [typed(**record["output"][0]["sequence"]["tool_call"][0]) for record in records]
    declared = [
        each for each in recorded_calls(shared) if each["arguments"].keys() <= schemas[each["name"]].keys()
    ]
    others = itertools.cycle(typed(**each) for each in declared if each not in gold)
    found = [
        Play(record["output"][0]["query"], [next(others), next(others), last], answer_of(record))
        for record, last in zip(records, gold, strict=True)
    ]
    distinct = len({json.dumps(each, sort_keys=True) for play in found for each in play.calls})
    work = f"{len(found)} {DOMAIN} tasks, {len(schemas)} tools, {3 * len(found)} calls ({distinct} distinct)"
    figure("Trajectories", work)
    return found


def script_of(plays):
    def turns(play):
        return [*(call(each["name"], each["arguments"]) for each in play.calls), say(play.answer)]

    return Script(by_question={play.question: turns(play) for play in plays})


@pytest.fixture(scope="module")
def model(plays):
    with ModelServer(script_of(plays), process=True) as server:
        yield server


@pytest.fixture(scope="module")
def run_engine(shared, upstream_dir, new_path):
    def run(server, tasks, trials=1, env=None):
        folder = new_path()
        command = [*VAKRA, "run", "--suite", shared / "suite", "--upstream", upstream_dir, "--output", folder]
        command += ["--capability_id", 2, "--domain", DOMAIN, "--max-samples-per-domain", tasks]
        cost = measure_process([*command, "--trials", trials, "--no-cache", *server.flags()], env)
        records = stored(folder)
        assert len(records) == tasks * trials
        assert all(len(trajectory.steps) == 3 and verdict for trajectory, verdict in records)
        return cost

    return run


@pytest.fixture(scope="module")
def engine(run_engine, model, plays, new_path):
    tasks = len(plays)
    cold = run_engine(model, 1, env={"VAKRA_CACHE": str(new_path())})
    run_engine(model, tasks)
    first = marginal_ms(lambda count: run_engine(model, count).cpu_s, 1, tasks, ENGINE_ROUNDS)
    trials = marginal_ms(lambda count: run_engine(model, tasks, count).cpu_s, 1, size(11, 2), size(3, 1))
    costs = EngineCosts(first, trials / tasks, min(run_engine(model, 1).wall_s for _ in range(size(3, 1))))
    measured = f"{costs.first_ms:.2f} ms; {costs.repeated_ms:.2f} ms in later trials (tool replies memoised)"
    figure("CPU a trajectory, engine (stored and scored)", measured)
    figure("One-task run, engine", f"{costs.one_task_s:.2f} s; {cold.wall_s:.2f} s with an empty cache")
    return costs


def test_the_share_of_sqlite(shared, upstream_dir, plays):
    def first_time_ms():
        with Toolbox(Suite(shared / "suite", upstream=upstream_dir), OFFICIAL) as toolbox:
            session, started = toolbox.session(2, DOMAIN), time.process_time()
            assert not any(session.call(**each).failed for play in plays for each in play.calls)
            return 1_000 * (time.process_time() - started) / len(plays)

    figure("CPU of its three calls alone, first time", f"{min(first_time_ms() for _ in range(3)):.2f} ms")


def compare(peer, note, each_ms, one_task_s, engine, target=""):
    ratios = f"{ratio(each_ms, engine.first_ms)} the engine's, {ratio(each_ms, engine.repeated_ms)} memoised"
    figure(f"CPU a trajectory, {peer} ({note})", f"{each_ms:.0f} ms: {ratios}", target)
    figure(
        f"One-task run, {peer}", f"{one_task_s:.1f} s: {ratio(one_task_s, engine.one_task_s)} the engine's"
    )


def test_upstream_s_runner(upstream, rest, shared, model, plays, engine, new_path):
    variables = {
        "OPENAI_BASE_URL": model.base_url("openai"),
        "OPENAI_API_KEY": "none",
        "FASTAPI_BASE_URL": rest.url,
        "CAPABILITY_2_DIR": shared / "suite" / ENDPOINT_TASKS,
    }
    flags = ["--capability_id", 2, "--domain", DOMAIN, "--provider", "openai", "--model", MODEL]
    wall_s = {}

    def run(tasks):
        folder, server_s, calls = new_path(), cpu_s(rest.process), rest.calls_answered()
        own = ["--max-samples-per-domain", tasks, "--output", folder, "--mcp-config", MCP_CONFIG]
        cost = upstream.measure("benchmark_runner.py", *flags, *own, **variables)
        predictions = json.loads((folder / f"{DOMAIN}.json").read_text())
        assert [each["output"][0]["answer"] for each in predictions] == [
            play.answer for play in plays[:tasks]
        ]
        assert rest.calls_answered() - calls == 3 * tasks
        wall_s[tasks] = cost.wall_s
        return cost.cpu_s + cpu_s(rest.process) - server_s

    run(1)  # compiles bytecode
    each_ms = marginal_ms(run, 1, len(plays))
    compare("upstream", "runner and both servers; not scored", each_ms, wall_s[1], engine, "100 times")


def test_inspect(inspect, session, model, plays, engine):
    replies = {tool.name: {} for tool in session.tools}
    for each in (each for play in plays for each in play.calls):
        replies[each["name"]][json.dumps(each["arguments"], sort_keys=True)] = session.call(**each).text
    tools = [
        {"name": t.name, "description": t.description, "parameters": t.input_schema} for t in session.tools
    ]
    work = {"tasks": [(play.question, play.answer) for play in plays], "tools": tools, "replies": replies}
    (inspect.folder / "work.json").write_text(json.dumps(work))
    wall_s = {}

    def run(tasks):
        before = model.stats()["requests"]
        cost = inspect.measure(PROGRAMS / "inspect_run.py", "work.json", model.base_url("openai"), tasks)
        assert model.stats()["requests"] - before == REQUESTS * tasks
        assert int(cost.stdout) == 3 * tasks
        wall_s[tasks] = cost.wall_s
        return cost.cpu_s

    run(1)  # compiles bytecode
    each_ms = marginal_ms(run, 1, INSPECT_TASKS)
    compare("Inspect", f"first {INSPECT_TASKS} tasks; prepared tool replies", each_ms, wall_s[1], engine)


def test_bare_requests(run_engine, model, plays, engine, tmp_path):
    with ModelServer(script_of(plays)) as recorder:
        run_engine(recorder, 1)
    assert len(recorder.received) == REQUESTS
    (tmp_path / "bodies.jsonl").write_bytes(b"\n".join(each.body for each in recorder.received))
    command = [
        sys.executable,
        PROGRAMS / "bare_requests.py",
        tmp_path / "bodies.jsonl",
        model.base_url("openai"),
    ]
    each_ms = marginal_ms(
        lambda count: measure_process([*command, count]).cpu_s, 1, size(1_000, 20), size(2, 1)
    )
    figure("CPU of its four requests alone, bare aiohttp", f"{each_ms:.2f} ms")
