"""A task's clock counts its own time, and not a suspension or other tasks' work."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time

import anyio
import pytest

from tests.support.asking import start, until
from tests.support.model_server import ModelServer, Script
from vakra_engine.data.helpers.deadline import Deadline, time_limit
from vakra_engine.models import open_model

pytestmark = pytest.mark.anyio


async def finishes(agent, seconds):
    with Deadline(seconds) as deadline:
        await deadline.run(agent())
        await anyio.lowlevel.checkpoint_if_cancelled()
        return True
    return False


async def blocks(seconds=0.3):
    time.sleep(seconds)


async def spins():
    while True:
        await asyncio.sleep(0)


async def blocks_in_a_subtask():
    await asyncio.gather(blocks())


async def spins_in_a_task_group():
    async with anyio.create_task_group() as group:
        group.start_soon(spins)


async def test_a_deadline_counts_the_tasks_own_time_but_not_its_pauses():
    with Deadline(0.2) as deadline:
        with deadline.paused():
            with deadline.paused():
                await anyio.sleep(0.01)
            await anyio.sleep(0.3)
        survived = True
        await anyio.sleep(60)
        survived = False
    assert survived and deadline.elapsed_s >= 0.2


@pytest.mark.parametrize(
    "agent", [blocks, spins, anyio.sleep_forever, blocks_in_a_subtask, spins_in_a_task_group]
)
async def test_an_agent_that_blocks_or_hangs_runs_out_of_time(agent):
    assert not await finishes(agent, 0.1)


async def test_blocking_during_a_pause_is_not_counted():
    async def calls_a_tool():
        with deadline.paused():
            await blocks(0.4)

    with Deadline(0.3) as deadline:
        await deadline.run(calls_a_tool())
    assert deadline.remaining_s > 0


async def test_agents_are_not_charged_for_each_other():
    async def works_a_little():
        for _ in range(20):
            time.sleep(0.001)
            await asyncio.sleep(0)

    agents = [*[works_a_little] * 40, lambda: blocks(0.7)]
    assert await asyncio.gather(*(finishes(agent, 0.5) for agent in agents)) == [True] * 40 + [False]


async def test_a_wait_is_not_charged_for_the_engines_work():
    done = asyncio.Event()
    waiting = asyncio.create_task(finishes(done.wait, 0.3))
    await asyncio.sleep(0)
    await blocks(0.4)
    await asyncio.sleep(0.01)
    done.set()
    assert await waiting


async def test_a_time_limit_raises_only_when_it_is_reached():
    with time_limit(60):
        await asyncio.sleep(0)
    with pytest.raises(TimeoutError), time_limit(0.01):
        await anyio.sleep_forever()


async def test_a_stall_does_not_lower_the_concurrency():
    with ModelServer(Script(latency_s=0.05)) as server:
        async with open_model(server.settings()) as model:
            await asyncio.gather(model.ask("?"), model.ask("?"))
            before = model.useful_concurrency
            asking = asyncio.gather(*(start(model).reply() for _ in range(before // 2)))
            await until(lambda: len(server.received) == 2 + before // 2)
            await blocks(0.6)
            await asking
            assert model.useful_concurrency >= before > 4


SUSPENDED = """
import asyncio, json, os, signal, sys
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.models import Deadline, ModelSettings, open_model

async def ask(model):
    with Deadline(1) as deadline:
        conversation = model.conversation(deadline=deadline)
        conversation.add_user("?")
        return (await conversation.reply()).text

async def suspended_in_its_own_code():
    os.kill(os.getpid(), signal.SIGSTOP)

async def main():
    settings = ModelSettings(provider="openai", base_urls=sys.argv[1], cache=False, request_timeout_s=1)
    async with open_model(settings) as model:
        asking = asyncio.create_task(ask(model))
        await asyncio.sleep(0.1)
        with Deadline(1) as deadline:
            await deadline.run(suspended_in_its_own_code())
        print(json.dumps([deadline.remaining_s > 0, await asking, model.spent.requests]))
run_to_end(main)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
def test_a_suspension_costs_no_time_and_no_reply():
    with ModelServer(Script(latency_s=0.3)) as server:
        command = [sys.executable, "-c", SUSPENDED, server.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            time.sleep(1.5)
            process.send_signal(signal.SIGCONT)
            assert json.loads(process.stdout.read()) == [True, "done", 1]
