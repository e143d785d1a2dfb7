"""A stand-in for OpenAI's reasoning models, which holds requests to the Responses API's reference."""

import pytest

from tests.support.asking import exchange, first_reply
from tests.support.model_server import ModelServer, raw
from vakra_engine.models import ModelFailure, SettingRefused, open_model

pytestmark = pytest.mark.anyio
TOOLS_WITH_REASONING = (
    400,
    "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
)
RESPONSES_ONLY = (404, "This model is only supported in v1/responses and not in v1/chat/completions.")
NOT_A_CHAT_MODEL = (
    404,
    "This is not a chat model and thus not supported in the v1/chat/completions endpoint.",
)
FIELDS = {"model", "input", "tools", "stream", "store", "include", "reasoning", "max_output_tokens", "text"}
THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Look it up."}],
    "encrypted_content": "c2VhbGVk",
}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "get_weather"}
CALL["arguments"] = '{"city":"Paris"}'
USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 64},
    "output_tokens": 50,
    "output_tokens_details": {"reasoning_tokens": 40},
    "total_tokens": 150,
}


def error(status, words, parameter=None):
    return raw({"error": {"message": words, "type": "invalid_request_error", "param": parameter}}, status)


def said(text, **more):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
        **more,
    }


def openai(refusal=TOOLS_WITH_REASONING, **reply):
    def respond(body):
        if "messages" in body:
            return error(*refusal)
        if unknown := min(set(body) - FIELDS, default=None):
            return error(
                400, f"Unsupported parameter: '{unknown}' is not supported with this model.", unknown
            )
        asks = "tools" in body and len(body["input"]) == 1
        output = [THOUGHT, CALL] if asks else [said("Let me see.", phase="commentary"), said("Mild")]
        return raw({"status": "completed", "error": None, "output": output, "usage": USAGE} | reply)

    return ModelServer(respond=respond)


@pytest.mark.parametrize("refusal", [TOOLS_WITH_REASONING, RESPONSES_ONLY, NOT_A_CHAT_MODEL])
async def test_a_model_that_needs_the_responses_api_gets_it_with_its_reasoning_back(refusal):
    with openai(refusal) as server:
        first, second = await exchange(
            server.settings(model="gpt-5.6", reasoning="xhigh", max_output_tokens=900)
        )
    assert [each.path for each in server.received] == ["/v1/chat/completions", *["/v1/responses"] * 2]
    assert (first.calls[0].arguments, first.turn.reasoning, second.text) == (
        {"city": "Paris"},
        "Look it up.",
        "Mild",
    )
    usage, sent = second.turn.usage, server.requests[-1]
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens) == (
        100,
        64,
        50,
        40,
    )
    result = {"type": "function_call_output", "call_id": "call_1", "output": "result of call_1"}
    assert sent["input"][1:] == [THOUGHT, CALL, result]
    assert (sent["reasoning"], sent["max_output_tokens"], sent["store"]) == ({"effort": "xhigh"}, 900, False)
    assert (sent["tools"][0]["name"], sent["tools"][0]["strict"]) == ("get_weather", False)


async def test_a_conversation_that_began_in_the_cache_goes_on_in_the_same_api():
    with openai() as server:
        settings = server.settings(model="gpt-5.6", cache=True)
        await first_reply(settings)
        first, second = await exchange(settings)
    assert (first.turn.cached, second.text, len(server.received)) == (True, "Mild", 3)


async def test_an_address_that_ends_in_responses_is_asked_there_with_a_schema():
    with openai() as server:
        settings = server.settings(model="gpt-5.6", base_urls=(f"{server.url}/v1/responses",))
        async with open_model(settings) as model:
            await model.ask("?", system="Judge.", schema={"type": "object"})
    (sent,) = server.requests
    assert sent["text"] == {
        "format": {"type": "json_schema", "name": "reply", "strict": True, "schema": {"type": "object"}}
    }
    assert [item["role"] for item in sent["input"]] == ["system", "user"]


async def test_a_setting_that_the_responses_api_lacks_is_named():
    with openai() as server, pytest.raises(SettingRefused, match="--model-seed"):
        await first_reply(server.settings(model="gpt-5.6", seed=1))


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "incomplete_reply"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "server_error"),
        ({"status": "failed", "error": {"code": "server_error", "message": "Try again"}}, "server_error"),
    ],
)
async def test_an_unfinished_response_has_its_cause(reply, ending):
    with openai(output=[THOUGHT], **reply) as server, pytest.raises(ModelFailure) as failure:
        await first_reply(server.settings(model="gpt-5.6", retries=1))
    assert failure.value.ending == ending
