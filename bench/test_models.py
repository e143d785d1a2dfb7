"""What the model client costs, and how well it uses a server."""

import asyncio
import json
import time

import aiohttp
import pytest

from bench.measure import figure, size
from tests.support.fleet import fleet_script, stored, write_fleet
from tests.support.model_server import ModelServer, Script, call, say
from tests.support.ollama import ollama
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.models import Deadline, open_model
from vakra_engine.runs import RunSettings, run, schedule
from vakra_engine.tool_runtime.protocol import Tool

__all__ = ["ollama"]
SCHEMA = {"type": "object", "properties": {"name": {"type": "string", "description": "Which one. " * 5}}}
TOOLS = tuple(
    Tool(f"get_{n}", "Gets one thing from the database. " * 5, SCHEMA, "endpoint") for n in range(110)
)
THREE_CALLS = [call("get_0", name="a"), call("get_1", name="b"), call("get_2", name="c"), say("6")]
AT_ONCE = 64


async def cpu_s_for_each(trajectory, count):
    numbers = iter(range(count))

    async def work():
        for number in numbers:
            await trajectory(number)

    began = time.process_time()
    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return (time.process_time() - began) / count


async def through_the_client(settings, count):
    async def trajectory(number):
        with Deadline(300) as deadline:
            conversation = model.conversation(TOOLS, task=f"{began} {number}", deadline=deadline)
            conversation.add_user("How many?")
            while calls := (await conversation.reply()).calls:
                conversation.add_result(calls[0], '{"count": 6}')

    began = time.time()
    async with open_model(settings) as model:
        return await cpu_s_for_each(trajectory, count)


async def bare_requests(url, count):
    async def trajectory(_):
        for _ in range(4):
            async with session.post(url, data=body) as response:
                await response.read()

    body = json.dumps({"tools": [[tool.name, tool.description, SCHEMA] for tool in TOOLS]}).encode()
    async with aiohttp.ClientSession() as session:
        return await cpu_s_for_each(trajectory, count)


@pytest.mark.parametrize(("provider", "cache"), [("openai", False), ("openai", True), ("ollama", True)])
def test_client_cpu_for_a_trajectory(benchmark, provider, cache):
    count, client_s, bare_s = size(1000, 64), [], []
    with ModelServer(Script(turns=THREE_CALLS), process=True) as server:
        settings = server.settings(provider, cache=cache, concurrency=AT_ONCE)
        benchmark.pedantic(
            lambda: client_s.append(run_to_end(lambda: through_the_client(settings, count))),
            setup=lambda: bare_s.append(run_to_end(lambda: bare_requests(f"{server.url}/api/chat", count))),
            rounds=3,
        )
    figure(
        f"Model client CPU for four requests with 110 tools ({provider}, cache {'on' if cache else 'off'})",
        f"{min(client_s) * 1e3:.2f} ms, {min(client_s) / min(bare_s):.1f} times bare aiohttp",
    )


@pytest.mark.parametrize(
    ("provider", "capacity", "past_it"),
    [("ollama", 4, "wait"), ("openai", 8, "wait"), ("openai", 64, "wait"), ("openai", 16, "get 429")],
)
def test_share_of_a_fixed_capacity_reached_untuned(benchmark, tmp_path, provider, capacity, past_it):
    tasks = size(20 * capacity, 4)
    suite = write_fleet(tmp_path / "suite", tasks)
    script = fleet_script(
        tasks,
        latency_s=size(250, 5) / 1000,
        capacity=capacity,
        reject_past_capacity=past_it != "wait",
    )
    with ModelServer(script, process=True) as server:
        settings = RunSettings(suite=suite, model=server.settings(provider))
        assert benchmark.pedantic(run, (settings, tmp_path / "run")).complete
        stats = server.stats()
    used = stats["busy_s"] / capacity / (stats["last_reply_at"] - stats["first_request_at"])
    figure(f"Use of {capacity} slots ({provider}; more requests {past_it})", f"{used:.1%}", "90%")


def prompt_processing_s(settings, folder):
    run(settings, folder)
    replies = [json.loads(turn.raw) for trajectory, _ in stored(folder) for turn in trajectory.turns]
    return sum(reply["prompt_eval_duration"] for reply in replies) / 1e9


@pytest.mark.ollama
def test_prompt_processing_in_scheduled_and_shuffled_order(benchmark, ollama, tmp_path, monkeypatch):
    suite = write_fleet(tmp_path / "suite", tasks=size(8, 2), domains=4, tools=size(25, 3))
    settings = RunSettings(suite=suite, model=ollama.settings(model=ollama.second_model, max_output_tokens=1))

    scheduled_s = benchmark.pedantic(prompt_processing_s, (settings, tmp_path / "scheduled"))
    monkeypatch.setattr(
        schedule, "blocks", lambda order, *_: ([key] for key in schedule.random_order(order, 0))
    )
    shuffled_s = prompt_processing_s(settings, tmp_path / "shuffled")
    figure(
        "Ollama's prompt processing, scheduled over shuffled (4 domains, 25 tools and 8 tasks each)",
        f"{scheduled_s / shuffled_s:.2f} ({scheduled_s:.1f} s over {shuffled_s:.1f} s)",
        "a third or less",
    )
