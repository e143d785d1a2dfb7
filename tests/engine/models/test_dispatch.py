import socket
import subprocess
import sys
import time
from email.utils import formatdate
from itertools import pairwise

import anyio
import pytest

from tests.support.asking import ask_many, first_reply, in_order, start, until
from tests.support.model_server import ModelServer, Script, Turn, raw, say
from vakra_engine.models import Deadline, ModelFailure, ModelSettings, ModelUnavailable, open_model
from vakra_engine.models.backends.http import retry_after
from vakra_engine.models.scheduling import attempts

pytestmark = pytest.mark.anyio


@pytest.fixture
def dead_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.usefixtures("quick_retries")
async def test_every_request_gets_through_a_server_that_fails_three_in_ten(provider):
    with ModelServer(Script(fault_rate=0.3, seed=1)) as server:
        async with open_model(
            server.settings(provider, request_timeout_s=0.2, retries=1000, concurrency=50)
        ) as model:
            replies = await ask_many(model, 200)
        assert server.stats()["faults"] > 50
    assert {reply.text for reply in replies} == {"done"}


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("answered_first", [0, 1])
async def test_hangs_are_noticed_untuned_even_if_they_fill_every_slot(monkeypatch, provider, answered_first):
    monkeypatch.setattr(attempts, "MIN_TIMEOUT_S", 0.1)
    turns = in_order(*[say("9")] * answered_first, Turn(fault="hang"), Turn(fault="hang"), say("9"))
    with ModelServer(respond=turns) as server:
        async with open_model(server.settings(provider)) as model:
            replies = await ask_many(model, 40)
    assert {reply.text for reply in replies} == {"9"}


async def test_a_slow_model_runs_a_task_out_of_time_and_is_not_asked_again(provider):
    with ModelServer(Script(latency_s=3600)) as server:
        async with open_model(server.settings(provider)) as model:
            with Deadline(0.3) as deadline, pytest.raises(ModelFailure) as failure:
                await start(model, deadline=deadline).reply()
    assert (failure.value.ending, model.spent.requests) == ("timeout", 1)
    assert deadline.elapsed_s >= 0.299


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": formatdate(1e9 + 7, usegmt=True), "date": formatdate(1e9, usegmt=True)}, 7),
        ({"retry-after": formatdate(1e9, usegmt=True)}, 0),
        ({"retry-after": "-5"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, seconds):
    assert retry_after(headers) == seconds


async def test_retry_after_holds_for_the_whole_server_and_is_not_a_tasks_time():
    with ModelServer(respond=in_order(raw({}, 429, retry_after=0.6), say("9"))) as server:
        async with open_model(server.settings(concurrency=4)) as model, anyio.create_task_group() as group:
            group.start_soon(model.ask, "first")
            await until(lambda: model.spent.requests)
            charged_s = (await start(model).reply()).turn.latency_s
            answered = time.monotonic()
    refused, *later = (each.at for each in server.received)
    assert (min(later) - refused >= 0.6, len(later)) == (True, 2)
    assert charged_s <= answered - refused - 0.6


async def test_the_newest_retry_after_replaces_a_longer_one():
    turns = in_order(raw({}, 429, retry_after=600), raw({}, 429, retry_after=0), say("9"))

    def once_the_first_is_read(body):
        while len(server.received) == 2 and not model.spent.requests:
            time.sleep(0.01)
        return turns(body)

    with ModelServer(respond=once_the_first_is_read) as server:
        async with open_model(server.settings()) as model:
            with anyio.fail_after(300):
                assert [reply.text for reply in await ask_many(model, 2)] == ["9", "9"]


@pytest.mark.parametrize(
    ("turn", "says"),
    [
        (raw({"error": {"message": "Incorrect API key provided"}}, 401), "refused the key.*OPENAI_API_KEY"),
        (raw({"error": {"message": "The model `gpt-9` does not exist"}}, 404), "has no model"),
        (raw({"error": {"message": "Invalid model name passed in model=x"}}, 400), "has no model"),
        (raw({"error": {"code": "insufficient_quota"}}, 429), "no credit"),
        (raw({"error": "gemma3:1b does not support tools"}, 400), "cannot call tools"),
        (raw({"error": {"message": "Invalid 'tools': array too long."}}, 400), "--top-k-tools 128"),
        (raw({"error": {"message": "Unsupported value: 'temperature'"}}, 400), "--temperature none"),
        (
            raw({"error": {"message": "`temperature` may only be set to 1 when thinking"}}, 400),
            "--temperature none",
        ),
        (raw({"error": "model requires more system memory (40 GiB)"}, 500), "--context-size"),
        (raw("404 page not found", 404), "--base-url"),
        (raw("<!DOCTYPE html><title>Chat</title>"), "--base-url"),
        (raw("", 307, location="/elsewhere"), "--base-url"),
        (raw({}, 429, retry_after=86_400), "1,440 minutes"),
    ],
)
async def test_an_error_that_every_request_would_get_stops_them_all_at_once(turn, says):
    stopped = []

    async def ask(model):
        with pytest.raises(ModelUnavailable, match=says) as error:
            await model.ask("?")
        stopped.append(error)

    with ModelServer(Script(turns=[turn])) as server:
        async with open_model(server.settings()) as model, anyio.create_task_group() as group:
            for _ in range(50):
                group.start_soon(ask, model)
    assert len(stopped) == 50
    assert len(server.received) <= 2


async def test_a_400_is_never_retried_and_spoils_only_its_own_task():
    with ModelServer(
        respond=in_order(say("9"), raw({"error": {"message": "Bad \x1b[31mschema"}}, 400))
    ) as server:
        async with open_model(server.settings()) as model:
            await model.ask("?")
            for _ in range(30):
                with pytest.raises(ModelFailure, match="HTTP 400: Bad") as failure:
                    await model.ask("?")
    assert len(server.received) == 31
    assert "\x1b" not in str(failure.value)


@pytest.mark.usefixtures("quick_retries")
async def test_a_server_that_only_fails_costs_some_tasks_and_then_stops_the_run():
    with ModelServer(Script(turns=[raw("busy", 503)])) as server:
        async with open_model(server.settings(retries=2)) as model:
            for _ in range(24):
                with pytest.raises(ModelFailure, match="3 attempts"):
                    await model.ask("?")
            with pytest.raises(ModelUnavailable, match="25 requests in a row"):
                await model.ask("?")


async def test_a_dead_server_gives_one_message(provider, dead_url):
    with pytest.raises(
        ModelUnavailable, match=f"Cannot reach the model server at {dead_url} .connection refused"
    ):
        await first_reply(ModelSettings(provider=provider, base_urls=(dead_url,)))


@pytest.mark.usefixtures("quick_retries")
async def test_a_server_that_dies_stops_the_run(provider):
    with ModelServer() as server:
        async with open_model(server.settings(provider)) as model:
            await model.ask("?")
            server.stop()
            with pytest.raises(ModelUnavailable, match="Cannot reach"):
                await model.ask("?")


async def test_servers_share_the_work_and_the_rest_carry_on_when_one_dies(provider, dead_url, caplog):
    with ModelServer(Script(latency_s=0.01)) as one, ModelServer(Script(latency_s=0.01)) as two:
        urls = (dead_url, one.base_url(provider), two.base_url(provider))
        async with open_model(one.settings(provider, base_urls=urls)) as model:
            await ask_many(model, 60)
            assert min(len(one.received), len(two.received)) >= 2
            one.stop()
            assert {reply.text for reply in await ask_many(model, 60)} == {"done"}
    assert f"Cannot reach {dead_url}" in caplog.text


async def test_a_server_that_fails_quickly_does_not_get_most_of_the_work():
    with ModelServer(Script(turns=[raw("oops", 500)])) as broken, ModelServer(Script(latency_s=0.01)) as good:
        async with open_model(good.settings(base_urls=(broken.url, good.url))) as model:
            await ask_many(model, 200)
    assert len(broken.received) < 50


async def test_a_conversation_stays_on_the_server_that_has_its_prompt():
    with ModelServer(Script(turns=[raw("oops", 500)])) as one, ModelServer() as two:
        async with open_model(one.settings(base_urls=(one.url, two.url))) as model:
            conversation = start(model)
            for _ in range(4):
                await conversation.reply()
    assert (len(one.received), len(two.received)) == (1, 4)


@pytest.mark.parametrize("rate", [{"requests_per_minute": 1200}, {"tokens_per_minute": 1200 * 1000}])
async def test_requests_keep_within_a_rate(rate):
    turn = raw({"choices": [{"message": {"content": "9"}}], "usage": {"prompt_tokens": 1000}})
    with ModelServer(Script(turns=[turn])) as server:
        async with open_model(server.settings(concurrency=1, **rate)) as model:
            began = time.monotonic()
            await ask_many(model, 9)
    assert server.received[-1].at - began >= 8 * 0.05


async def test_a_given_concurrency_is_reached_and_never_passed():
    with ModelServer(Script(latency_s=3600)) as server:
        async with open_model(server.settings(concurrency=30)) as model, anyio.create_task_group() as group:
            group.start_soon(ask_many, model, 70)
            await until(lambda: len(server.received) >= 30)
            await anyio.sleep(0.1)
            group.cancel_scope.cancel()
    assert len(server.received) == 30


async def test_cancelled_requests_give_their_slots_back():
    with ModelServer(Script(by_question={"question": [Turn(fault="hang")]})) as server:
        async with open_model(server.settings(concurrency=2)) as model:
            with anyio.move_on_after(0.1):
                await ask_many(model, 10)
            with anyio.fail_after(300):
                assert (await model.ask("?")).text == "done"


async def test_retries_wait_longer_each_time():
    with ModelServer(Script(turns=[raw("oops", 500)])) as server, pytest.raises(ModelFailure):
        await first_reply(server.settings(retries=5))
    gaps = [later.at - earlier.at for earlier, later in pairwise(server.received)]
    assert all(gap >= 0.02 * 1.5**index for index, gap in enumerate(gaps))
    assert len(gaps) == 5


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on open files")
@pytest.mark.parametrize(("hard", "warns"), [(2048, False), (128, True)])
def test_a_low_limit_on_open_files_is_raised_or_respected(hard, warns):
    program = f"""
import asyncio, resource, sys
from vakra_engine.models import ModelSettings
from vakra_engine.models import open_model
resource.setrlimit(resource.RLIMIT_NOFILE, (128, {hard}))
async def main():
    urls = (sys.argv[1],)
    settings = ModelSettings(provider="openai", base_urls=urls, concurrency=300, retries=0, cache=False)
    async with open_model(settings) as model:
        print(len(await asyncio.gather(*(model.ask("?") for _ in range(300)))))
asyncio.run(main())
"""
    with ModelServer(Script(latency_s=0.1)) as server:
        done = subprocess.run([sys.executable, "-c", program, server.url], capture_output=True, text=True)
    assert (done.stdout, "ulimit -n" in done.stderr) == ("300\n", warns), done.stderr
