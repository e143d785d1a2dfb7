import time

import anyio
import pytest

from tests.support.asking import ask_many, first_reply, start, until
from tests.support.model_server import MODEL, ModelServer, Script, Turn, raw
from vakra_engine.models import Deadline, ModelFailure, ModelUnavailable, open_model
from vakra_engine.models.backends import ollama
from vakra_engine.models.scheduling.pool import ServerQueue
from vakra_engine.tool_runtime.protocol import Tool

pytestmark = pytest.mark.anyio


async def test_ollama_is_told_not_to_cut_anything_even_at_a_v1_address():
    with ModelServer() as server:
        await first_reply(server.settings("ollama", base_urls=(server.url + "/v1/",), seed=5), trial=2)
    sent = server.requests[0]
    assert (server.received[0].path, sent["truncate"], sent["shift"]) == ("/api/chat", False, False)
    assert sent["options"] == {"temperature": 0, "num_ctx": 65_536, "seed": 7}


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "the input length exceeds the context length"),
        (
            400,
            {
                "message": "This model's maximum context length is 8192 tokens.",
                "code": "context_length_exceeded",
            },
        ),
        (
            400,
            {
                "message": "the request exceeds the available context size",
                "type": "exceed_context_size_error",
            },
        ),
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}),
        (413, "Payload Too Large"),
        (400, {"message": "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens)."}),
    ],
)
async def test_a_prompt_that_does_not_fit_is_an_overflow_and_not_retried(provider, status, error):
    with (
        ModelServer(Script(turns=[raw({"error": error}, status)])) as server,
        pytest.raises(ModelFailure) as failure,
    ):
        await first_reply(server.settings(provider))
    assert (failure.value.ending, failure.value.fault, len(server.received)) == (
        "context_overflow",
        "setup",
        1,
    )


@pytest.mark.parametrize("concurrency", [None, 24])
async def test_waiting_for_the_one_slot_is_not_a_tasks_time(concurrency):
    worked = Turn(body={"message": {"content": "9"}, "prompt_eval_duration": 10**6, "eval_duration": 10**6})
    with ModelServer(Script([worked], capacity=1, latency_s=0.01)) as server:
        async with open_model(server.settings("ollama", concurrency=concurrency)) as model:
            replies = await ask_many(model, 24)
    assert {reply.turn.latency_s for reply in replies} == {0.002}


async def test_a_task_does_not_run_out_of_time_behind_a_long_reply():
    failures = []

    async def behind(model):
        with Deadline(0.2) as deadline, pytest.raises(ModelFailure) as failure:
            await start(model, deadline=deadline).reply()
        failures.append((failure.value.ending, time.monotonic()))

    with ModelServer(Script(capacity=1, latency_s=3600)) as server:
        async with (
            open_model(server.settings("ollama")) as model,
            anyio.create_task_group() as outer,
            anyio.create_task_group() as long_reply,
        ):
            long_reply.start_soon(model.ask, "?")
            await until(lambda: server.received)
            outer.start_soon(behind, model)
            await anyio.sleep(0.6)
            slot_freed = time.monotonic()
            long_reply.cancel_scope.cancel()
    ((ending, at),) = failures
    assert (ending, at > slot_freed) == ("timeout", True)


def test_a_request_has_begun_once_those_before_it_end_or_a_later_one_is_answered():
    queue = ServerQueue()
    first, second, third, fourth, fifth = (queue.join(now) for now in range(5))
    queue.leave(fourth, 5, answered=False)
    assert [entry.began for entry in (first, second, third, fifth)] == [0, None, None, None]
    queue.leave(third, 6, answered=True)
    queue.leave(first, 7, answered=False)
    assert (second.began, fifth.began) == (6, None)
    queue.leave(second, 8, answered=True)
    assert fifth.began == 8


@pytest.mark.parametrize(
    ("prompt", "reply", "ending"),
    [(4000, 96, "context_overflow"), (96, 4000, "incomplete_reply"), (3000, 96, "incomplete_reply")],
)
async def test_a_cut_reply_is_an_overflow_if_its_prompt_left_little_room(prompt, reply, ending):
    cut = {
        "message": {"content": "It"},
        "done_reason": "length",
        "prompt_eval_count": prompt,
        "eval_count": reply,
    }
    with ModelServer(Script([raw(cut)])) as server:
        for cached in (False, True):
            with pytest.raises(ModelFailure) as failure:
                await first_reply(server.settings("ollama", context_size=4096, cache=True))
            assert (failure.value.ending, failure.value.turn.cached) == (ending, cached)


async def test_a_cold_model_loads_once_outside_any_deadline():
    with ModelServer(Script(load_s=0.4)) as server:
        async with open_model(server.settings("ollama", request_timeout_s=0.2, retries=1000)) as model:
            began = time.monotonic()
            with Deadline(600) as deadline:
                await start(model, deadline=deadline).reply()
                await start(model, deadline=deadline).reply()
            assert deadline.elapsed_s <= time.monotonic() - began - 0.39
            await model.unload()
        assert server.stats()["events"] == [["load", MODEL], ["unload", MODEL]]


async def test_models_on_one_server_load_one_at_a_time():
    with ModelServer(Script(load_s=0.2)) as server:
        began = time.monotonic()
        async with anyio.create_task_group() as group:
            for name in ("one", "two"):
                group.start_soon(first_reply, server.settings("ollama", model=name))
    assert time.monotonic() - began >= 0.39


async def test_a_load_that_never_ends_stops_the_run(monkeypatch):
    monkeypatch.setattr(ollama, "LOAD_TIMEOUT_S", 0.05)
    with ModelServer(Script(load_s=60)) as server, pytest.raises(ModelUnavailable, match="did not load"):
        await first_reply(server.settings("ollama"))


async def test_schemas_are_sent_plain_and_the_original_is_untouched():
    schema = {
        "$defs": {
            "Order": {"enum": ["asc", "desc"], "type": "string"},
            "Tree": {"items": {"$ref": "#/$defs/Tree"}},
        },
        "properties": {
            "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "How many"},
            "value": {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "number"}}]},
            "order": {"$ref": "#/$defs/Order"},
            "tree": {"$ref": "#/$defs/Tree"},
            "anything": True,
        },
    }
    tools = (Tool("sort", "", schema, "chaining"), Tool("bare", "", {"properties": []}, "endpoint"))
    with ModelServer() as server:
        await first_reply(server.settings("ollama"), tools=tools)
    sort, bare = (tool["function"]["parameters"] for tool in server.requests[0]["tools"])
    assert sort["properties"] == {
        "limit": {"type": "integer", "description": "How many"},
        "value": {"type": ["string", "array"], "items": {"type": "number"}},
        "order": {"enum": ["asc", "desc"], "type": "string"},
        "tree": {"items": {}},
        "anything": {},
    }
    assert bare == {"type": "object", "properties": {}}
    assert "anyOf" in schema["properties"]["limit"]


async def test_the_model_is_described_with_the_context_that_it_really_gets():
    with ModelServer(Script(context_length=8192)) as server:
        async with open_model(server.settings("ollama")) as model:
            info = model.info
    assert (info.quantisation, info.context_size, info.supports_tools) == ("Q4_K_M", 8192, True)
    assert info.digest.startswith("5c71")


async def test_an_unknown_model_is_named_with_the_nearest():
    with ModelServer(Script(models=("qwen3:8b",), any_model=False)) as server:
        with pytest.raises(ModelUnavailable, match=r"Did you mean 'qwen3:8b'\? .*ollama pull qwen3:8"):
            await first_reply(server.settings("ollama", model="qwen3:8"))
        assert not server.received


async def test_servers_with_different_weights_are_not_mixed():
    with (
        ModelServer() as one,
        ModelServer(Script(digest="other")) as two,
        pytest.raises(ModelUnavailable, match="different versions"),
    ):
        await first_reply(one.settings("ollama", base_urls=(one.url, two.url)))


@pytest.mark.usefixtures("quick_retries")
async def test_faults_while_a_model_is_described_and_loaded_are_survived():
    script = Script(control_fault_rate=0.4, faults=("500", "429", "reset", "cut"))
    with ModelServer(script) as server:
        for _ in range(8):
            assert (await first_reply(server.settings("ollama"))).text == "done"


@pytest.mark.usefixtures("quick_retries")
async def test_a_model_that_crashes_each_time_it_loads_stops_the_run():
    with ModelServer(Script(faults=("500",))) as server:
        async with open_model(server.settings("ollama")) as model:
            server.script.control_fault_rate = 1
            with pytest.raises(ModelUnavailable, match=r"did not load 'scripted' \(HTTP 500"):
                await model.ask("?")
