"""Real LiteLLM against loopback servers that hold it to each provider's API reference."""

import json
import os
import re
import socket
import sys
from contextlib import asynccontextmanager
from importlib.util import find_spec

import anyio
import pytest
from aiohttp import web

from tests.support.asking import WEATHER, exchange, first_reply, in_order, message, start
from tests.support.model_server import ModelServer, Script, Turn, call, raw, say
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.models import ModelFailure, ModelSettings, ModelUnavailable, SettingRefused, open_model
from vakra_engine.tool_runtime.protocol import Tool

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not find_spec("litellm"), reason="needs the hosted extra"),
]
KEY = "sk-ant-0123456789abcdef"


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """LiteLLM must not fetch anything of its own accord: any such attempt is stopped, and fails the test."""
    elsewhere, resolve = [], socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            elsewhere.append(host)
            raise OSError("tests stay on loopback")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        os.environ.pop(name, None)
        os.environ.pop(name.upper(), None)
    os.environ["ANTHROPIC_API_KEY"] = KEY
    yield
    assert not elsewhere


@asynccontextmanager
async def serving(routes):
    application = web.Application()
    application.add_routes([web.post(path, handler) for path, handler in routes.items()])
    runner = web.AppRunner(application)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def claude(url, **more):
    return ModelSettings(provider="anthropic", model="claude-sonnet-4-5", base_urls=(url,), retries=1, **more)


def anthropic_error(status, kind, words, **headers):
    body = {"type": "error", "error": {"type": kind, "message": words}}
    return web.json_response(body, status=status, headers=headers)


async def anthropic_messages(request):
    body = await request.json()
    assert (request.headers["x-api-key"], request.headers["anthropic-version"]) == (KEY, "2023-06-01")
    assert (body["model"], body["max_tokens"] > 0) == ("claude-sonnet-4-5", True)
    (tool,) = body["tools"]
    assert re.fullmatch(r"[\w-]{1,64}", tool["name"])
    assert (tool["input_schema"]["required"], tool["cache_control"]) == (["city"], {"type": "ephemeral"})
    thinking = {"type": "thinking", "thinking": "Look it up.", "signature": "c2lnbmVk"}
    use = {"type": "tool_use", "id": "toolu_01", "name": "get_weather", "input": {"city": "Paris"}}
    if len(body["messages"]) == 1:
        content, reason = [thinking, use], "tool_use"
    else:
        _, asked, answered = body["messages"]
        (result,) = answered["content"]
        assert result["cache_control"] == {"type": "ephemeral"}
        assert (asked["role"], asked["content"]) == ("assistant", [thinking, use])
        assert (answered["role"], result["type"], result["tool_use_id"]) == (
            "user",
            "tool_result",
            "toolu_01",
        )
        content, reason = [{"type": "text", "text": f"Mild, by the {result['content']}"}], "end_turn"
    usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 20}
    reply = {"id": "msg_01", "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
    return web.json_response({**reply, "content": content, "stop_reason": reason, "stop_sequence": None})


async def test_anthropic_completes_a_tool_exchange_with_its_cost(capfd):
    async with serving({"/v1/messages": anthropic_messages}) as url:
        first, second = await exchange(claude(url))
        again, _ = await exchange(claude(url))
    assert (first.calls[0].name, first.calls[0].arguments) == ("get_weather", {"city": "Paris"})
    assert (first.turn.reasoning, second.text) == ("Look it up.", "Mild, by the result of toolu_01")
    assert (first.turn.usage.input_tokens, first.turn.usage.output_tokens) == (1100, 20)
    assert first.turn.usage.cached_tokens == 1000
    assert first.turn.usage.cost == pytest.approx((100 * 3 + 1000 * 0.3 + 20 * 15) / 1e6)
    assert again.turn.cached
    assert capfd.readouterr().out == ""


def anthropic_saying(seen, *reasons):
    """Answers with these stop reasons in turn. Like recent Claudes, it refuses a temperature."""

    async def answer(request):
        seen.append(body := await request.json())
        if "temperature" in body:
            return anthropic_error(
                400, "invalid_request_error", "`temperature` is deprecated for this model."
            )
        reply = {"id": "m", "type": "message", "role": "assistant", "model": body["model"]}
        reply |= {
            "content": [{"type": "text", "text": "9"}],
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
        return web.json_response(reply | {"stop_reason": reasons[min(len(seen), len(reasons)) - 1]})

    return {"/v1/messages": answer}


@pytest.mark.parametrize("name", ["claude-opus-4-7", "claude-sonnet-5", "a-later-claude"])
async def test_a_claude_that_refuses_a_temperature_can_judge(name):
    async with serving(anthropic_saying([], "end_turn")) as url:
        settings = {"provider": "anthropic", "model": name, "base_urls": (url,), "cache": False}
        async with open_model(ModelSettings(**settings), judge=True) as model:
            assert (await model.ask("?", schema={"type": "object"})).text == "9"
        with pytest.raises(SettingRefused, match="--temperature none"):
            await first_reply(ModelSettings(**settings, temperature=0))


@pytest.mark.usefixtures("quick_retries")
async def test_a_stop_reason_that_litellm_would_call_stop_is_asked_again():
    seen = []
    async with serving(anthropic_saying(seen, "something_new", "end_turn")) as url:
        await first_reply(claude(url, temperature=None, extra_body={"service_tier": "standard_only"}))
    assert [body["service_tier"] for body in seen] == ["standard_only"] * 2


async def test_anthropic_is_asked_to_cache_the_tools_that_tasks_share():
    seen, (one, two, three) = [], (Tool(name, "", {}, "endpoint") for name in ("one", "two", "three"))
    async with (
        serving(anthropic_saying(seen, "end_turn")) as url,
        open_model(claude(url, temperature=None)) as model,
    ):
        for tools in ((WEATHER, one, two), (WEATHER, one, three)):
            await start(model, tools=tools).reply()
    assert [tool["name"] for tool in seen[1]["tools"] if "cache_control" in tool] == ["one", "three"]


async def test_cerebras_gets_back_only_what_it_sent():
    os.environ["CEREBRAS_API_KEY"] = KEY
    asked = {"id": "a", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
    turns = in_order(
        message("openai", "tool_calls", reasoning="Look it up.", tool_calls=[asked]), say("Mild")
    )
    with ModelServer(respond=turns) as server:
        first, second = await exchange(server.settings("cerebras"))
    assert (first.turn.reasoning, second.text) == ("Look it up.", "Mild")
    assert set(server.requests[1]["messages"][1]) <= {"role", "content", "reasoning", "tool_calls"}


@pytest.mark.usefixtures("quick_retries")
async def test_openrouter_keeps_its_own_name_its_cost_and_its_finish_reason():
    os.environ["OPENROUTER_API_KEY"] = KEY
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "cost": 0.25}
    turns = [
        raw({"choices": [{"message": {"content": text}, "finish_reason": reason}], "usage": usage})
        for text, reason in (("35", "network_error"), ("358", "stop"))
    ]
    no_tools = raw({"error": {"message": "No endpoints found that support tool use.", "code": 404}}, 404)
    with ModelServer(respond=in_order(*turns, no_tools)) as server:
        settings = server.settings(
            "openrouter", model="openrouter/auto", extra_body={"provider": {"only": ["a"]}}
        )
        reply = await first_reply(settings)
        with pytest.raises(ModelUnavailable, match="cannot call tools"):
            await first_reply(settings)
    assert (reply.text, reply.turn.usage.cost) == ("358", 0.5)
    assert (server.requests[0]["model"], server.requests[0]["provider"]) == (
        "openrouter/auto",
        {"only": ["a"]},
    )


@pytest.mark.usefixtures("quick_retries")
async def test_gemini_counts_its_thinking_and_keeps_its_finish_reasons():
    os.environ["GEMINI_API_KEY"] = KEY
    said = {"role": "model", "parts": [{"text": "9"}]}
    candidates = [
        {"content": said, "finishReason": "RECITATION"},
        {"content": said, "finishReason": "STOP"},
        {"finishReason": "MALFORMED_FUNCTION_CALL"},
    ]
    usage = {
        "promptTokenCount": 10,
        "candidatesTokenCount": 1,
        "thoughtsTokenCount": 500,
        "totalTokenCount": 511,
    }

    async def generate(_):
        return web.json_response({"candidates": [candidates.pop(0)], "usageMetadata": usage})

    async with serving({"/{path:.*}": generate}) as url:
        settings = ModelSettings(provider="gemini", model="gemini-3.5-flash", base_urls=(url,), cache=False)
        reply = await first_reply(settings)
        with pytest.raises(ModelFailure) as failure:
            await first_reply(settings)
    assert (reply.turn.usage.output_tokens, reply.turn.usage.reasoning_tokens) == (1002, 1000)
    assert failure.value.ending == "malformed_call"


async def test_litellm_adds_no_retries_and_its_retry_after_is_kept():
    times = []

    async def limited(request):
        times.append(anyio.current_time())
        return anthropic_error(429, "rate_limit_error", "Slow down", **{"retry-after": "1"})

    async with serving({"/v1/messages": limited}) as url:
        with pytest.raises(ModelFailure, match=r"2 attempts \(HTTP 429: Slow down"):
            await first_reply(claude(url))
    assert len(times) == 2
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("status", "kind", "words", "says", "requests"),
    [
        (401, "authentication_error", f"invalid x-api-key {KEY}", r"refused the key.*\[redacted\]", 1),
        (404, "not_found_error", "model: claude-sonnet-4-5", "has no model", 1),
        (400, "invalid_request_error", "prompt is too long: 210000 tokens", "does not fit", 1),
        (400, "invalid_request_error", "messages.0: bad", "refused the request", 1),
        (529, "overloaded_error", "Overloaded", "HTTP 529", 2),
    ],
)
async def test_anthropics_errors_keep_their_meaning(status, kind, words, says, requests, capfd):
    seen = []

    async def refuse(request):
        seen.append(request)
        return anthropic_error(status, kind, words)

    async with serving({"/v1/messages": refuse}) as url:
        with pytest.raises((ModelFailure, ModelUnavailable), match=says):
            await first_reply(claude(url))
    assert len(seen) == requests
    assert capfd.readouterr() == ("", "")


async def test_a_dead_server_is_named():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(ModelUnavailable, match="Cannot reach"):
            await first_reply(claude(f"http://127.0.0.1:{held.getsockname()[1]}"))


async def iam_token(request):
    form = await request.post()
    assert form["grant_type"] == "urn:ibm:params:oauth:grant-type:apikey"
    if form["apikey"] != "watsonx-key-0123":
        refusal = {"errorCode": "BXNIM0415E", "errorMessage": "Provided API key could not be found."}
        return web.json_response(refusal, status=400)
    return web.json_response({"access_token": "iam-token", "token_type": "Bearer", "expires_in": 3600})


async def watsonx_chat(request):
    body = await request.json()
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", request.query["version"])
    assert request.headers["Authorization"] == "Bearer iam-token"
    assert (body["model_id"], body["max_tokens"]) == ("openai/gpt-oss-120b", 4096)
    assert body["tools"][0]["function"]["name"] == "get_weather"
    scope = body.get("project_id") or body["space_id"]
    asked = {
        "id": "tool-1",
        "type": "function",
        "function": {"name": "get_weather", "arguments": '{"city":"Paris"}'},
    }
    if len(body["messages"]) == 1:
        message, reason = {"tool_calls": [asked]}, "tool_calls"
    else:
        assert body["messages"][1]["tool_calls"] == [asked]
        assert body["messages"][2] == {
            "role": "tool",
            "tool_call_id": "tool-1",
            "content": "result of tool-1",
        }
        message, reason = {"content": f"Mild in {scope}"}, "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    usage = {"prompt_tokens": 90, "completion_tokens": 9, "total_tokens": 99}
    return web.json_response(
        {"id": "c", "model_id": body["model_id"], "created": 1, "choices": [choice], "usage": usage}
    )


@asynccontextmanager
async def watsonx(**environment):
    async with serving({"/identity/token": iam_token, "/ml/v1/text/chat": watsonx_chat}) as url:
        os.environ.update(WATSONX_IAM_URL=f"{url}/identity/token", WATSONX_URL=url, **environment)
        yield ModelSettings(provider="watsonx", retries=0, request_timeout_s=60)


@pytest.mark.parametrize("scope", ["WATSONX_PROJECT_ID", "WATSONX_SPACE_ID"])
async def test_watsonx_completes_a_tool_exchange_from_upstreams_variables(scope):
    async with watsonx(WATSONX_APIKEY="watsonx-key-0123", **{scope: "mine"}) as settings:
        first, second = await exchange(settings)
    assert (first.calls[0].arguments, second.text) == ({"city": "Paris"}, "Mild in mine")
    assert (second.turn.usage.input_tokens, second.turn.usage.cost > 0) == (90, True)


@pytest.mark.parametrize(
    ("environment", "says"), [({"WATSONX_PROJECT_ID": "mine"}, "refused the key"), ({}, "WATSONX_PROJECT_ID")]
)
async def test_watsonx_names_a_wrong_key_or_missing_project(environment, says):
    async with watsonx(WATSONX_APIKEY="some-other-key", **environment) as settings:
        with pytest.raises(VakraError, match=says):
            await first_reply(settings)


@pytest.mark.usefixtures("quick_retries")
async def test_any_other_provider_goes_through_litellm_by_name():
    os.environ["HOSTED_VLLM_API_KEY"] = KEY
    turns = in_order(raw({"choices": []}), call("get_weather", '{"city": "Os'), say(f"Mild {KEY}"))
    with ModelServer(Script(fault_rate=0.5, faults=("reset", "cut", "500")), respond=turns) as server:
        first, second = await exchange(server.settings("hosted_vllm"))
    assert (first.calls[0].malformed, second.text) == ('{"city": "Os', "Mild [redacted]")


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("name", ["hosted_vllm", "lm_studio"])  # by LiteLLM's own client, and by OpenAI's
async def test_a_servers_own_error_is_kept_whichever_client_litellm_uses(name):
    error = {"error": {"message": "Failed to parse tool call arguments"}}
    turns = in_order(Turn(fault="reset"), raw({}, 429, retry_after=0.3), raw(error, 500))
    with ModelServer(respond=turns) as server, pytest.raises(ModelFailure) as failure:
        await first_reply(server.settings(name))
    assert (failure.value.ending, json.loads(failure.value.turn.raw)) == ("malformed_call", error)
    _, refused, last = server.received
    assert last.at - refused.at >= 0.3


@pytest.mark.parametrize(
    ("name", "says"), [("antropic", "Did you mean 'anthropic'"), ("ollama_chat", "Use --provider ollama")]
)
async def test_other_names_are_refused(name, says):
    with ModelServer() as server, pytest.raises(VakraError, match=says):
        await first_reply(server.settings(name))


async def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    with ModelServer() as server, pytest.raises(VakraError, match=r"pip install .*\[hosted\]"):
        await first_reply(claude(server.url))
