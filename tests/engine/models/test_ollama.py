import os
import time

import anyio
import pytest

from tests.support.asking import ask_many, first_reply, start, until
from tests.support.model_server import MODEL, ModelServer, Script, Turn, raw, say
from vakra_engine.models import Deadline, ModelFailure, ModelUnavailable, fit_context, open_model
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


def empty_reply(tokens, **more):
    return raw(
        {"message": {"content": ""}, "done": True, "done_reason": "stop", "eval_count": tokens, **more}
    )


@pytest.mark.parametrize(
    ("tokens", "generated", "repairs"),
    [
        (25, '<tool_call>{"name": "book", "arguments": {}}', ("dropped_call", "unknown_tool:book")),
        (25, "", ("dropped_call",)),
        (1, "", ()),
    ],
)
async def test_output_tokens_without_text_or_a_call_are_a_dropped_call(tokens, generated, repairs):
    def respond(body):
        return empty_reply(tokens, logprobs=[{"token": each} for each in generated if body.get("logprobs")])

    with ModelServer(respond=respond) as server:
        for _ in range(2):
            reply = await first_reply(server.settings("ollama", cache=True))
            assert (reply.calls, reply.turn.repairs, len(server.received)) == ((), repairs, 1 + bool(repairs))
            assert reply.turn.usage.output_tokens == tokens * len(server.received)


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize(
    "error",
    [
        "llama runner process has terminated: invalid argument",
        "an error was encountered while running the model: unexpected EOF",
        "CUDA error: invalid argument",
        'template: :3: function "json" not found',
    ],
)
async def test_ollamas_own_faults_are_not_blamed_on_the_model(error):
    with ModelServer(Script([raw({"error": error}, 500)])) as server, pytest.raises(ModelFailure) as failure:
        await first_reply(server.settings("ollama", retries=1))
    assert failure.value.fault == "server"


def needing(tokens):
    """Answers as Ollama does when the prompt, or its reply, outgrows the request's context."""

    def respond(body):
        size = body["options"]["num_ctx"]
        if size < tokens / 2:
            return raw({"error": "the input length exceeds the context length"}, 400)
        cut = {"done_reason": "length", "prompt_eval_count": tokens // 2, "eval_count": size - tokens // 2}
        return say("9") if size >= tokens else raw({"message": {"content": "It"}, **cut})

    return respond


def sizes(server):
    return [request["options"]["num_ctx"] for request in server.requests]


async def test_the_context_starts_at_the_need_and_grows_to_the_same_result():
    with ModelServer(respond=needing(30_000)) as server:
        settings = server.settings("ollama", cache=True, retries=0)
        async with open_model(fit_context(settings, 1_000)) as model:
            assert (model.info.context_size, (await model.ask("?")).text) == (8192, "9")
        assert (sizes(server), model.info.context_size) == ([8192, 16_384, 32_768], 32_768)
        assert server.stats()["events"] == [["load", MODEL]] * 3
        async with open_model(settings) as unfitted:
            assert (await unfitted.ask("?")).turn.cached


@pytest.mark.parametrize(
    ("fields", "trained", "tried"),
    [({}, 131_072, [40_960, 65_536]), ({}, 32_768, [40_960]), ({"context_size": 65_536}, 131_072, [65_536])],
)
async def test_the_context_grows_no_further_than_the_setting_or_the_model(fields, trained, tried):
    with ModelServer(Script(context_length=trained), respond=needing(10**6)) as server:
        with pytest.raises(ModelFailure, match="does not fit"):
            await first_reply(fit_context(server.settings("ollama", **fields), 30_000))
        assert sizes(server) == tried


async def test_a_judge_has_its_own_context_unless_the_agent_has_its_model_open():
    with ModelServer() as server:
        async with open_model(server.settings("ollama"), judge=True) as judge:
            await judge.ask("?")
            async with open_model(fit_context(server.settings("ollama"), 20_000)) as agent:
                await agent.ask("?")
                await judge.ask("?")
    assert sizes(server) == [8192, 28_672, 28_672]


@pytest.mark.parametrize(("on_gpu", "warnings"), [(6 * 2**30, 1), (8 * 2**30, 0), (0, 0)])
async def test_memory_and_times_are_recorded_and_a_spill_is_warned_of(on_gpu, warnings, caplog):
    listed = {"name": f"{MODEL}:latest", "size": 8 * 2**30, "size_vram": on_gpu}
    times = {"load_duration": 7 * 10**7, "prompt_eval_duration": 2 * 10**9, "eval_duration": 10**9}
    routes = {"/api/ps": [raw({"models": [listed]})], "/api/generate": [raw({"load_duration": 4 * 10**9})]}
    with ModelServer(Script([raw({"message": {"content": "9"}, **times})], routes=routes)) as server:
        async with open_model(server.settings("ollama")) as model:
            await ask_many(model, 2)
    assert (model.info.memory_bytes, model.info.gpu_bytes) == (8 * 2**30, on_gpu)
    assert (model.spent.load_s, model.spent.prompt_s, model.spent.generation_s) == (4, 4, 2)
    assert caplog.text.count("only 75% of its 8.0 GiB") == len(model.warnings) == warnings


@pytest.mark.parametrize(
    ("provider", "advice"), [("ollama", "0.12.6 or later"), ("openai", "--provider ollama")]
)
async def test_an_ollama_that_cuts_prompts_is_warned_of_and_stops_the_run_when_it_does(
    provider, advice, caplog
):
    def respond(body):
        read, said = min(len(body["messages"][0]["content"]) // 4, 4096), {"content": "9"}
        compatible = {"choices": [{"message": said}], "usage": {"prompt_tokens": read}}
        return raw(
            {"message": said, "prompt_eval_count": read, "system_fingerprint": "fp_ollama", **compatible}
        )

    script = Script(context_length=4096, routes={"/api/version": [raw({"version": "0.11.10"})]})
    with ModelServer(script, respond=respond) as server:
        async with open_model(server.settings(provider)) as model:
            await model.ask("word" * 4000)
            assert advice in caplog.text
            with pytest.raises(ModelUnavailable, match=f"cut a prompt .*{advice}"):
                await model.ask("word" * 5000)


async def test_a_cloud_model_gets_the_key_and_names_where_to_sign_in():
    os.environ["OLLAMA_API_KEY"] = "key-0123456789"
    refusal = raw(
        '{"error":"unauthorized","signin_url":"https://ollama.com/connect?name=a\\u0026key=b"}', 401
    )
    with ModelServer(Script([refusal])) as server:
        with pytest.raises(ModelUnavailable, match=r"ollama signin.*connect\?name=a&key=b"):
            await first_reply(server.settings("ollama", model="big:cloud"))
        assert server.stats()["events"] == []
    assert server.received[0].headers["authorization"] == "Bearer key-0123456789"


async def test_a_copy_of_a_cloud_model_is_not_free():
    with ModelServer(
        Script(routes={"/api/show": [raw({"remote_host": "https://ollama.com:443"})]})
    ) as server:
        assert (await first_reply(server.settings("ollama"))).turn.usage.cost is None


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
