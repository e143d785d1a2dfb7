"""Servers that refuse a setting, a field of the history or a request's size, each in its own words."""

import pytest

from tests.support.asking import ask_many, exchange, first_reply, message, start
from tests.support.model_server import ModelServer, Script, call, raw, say
from vakra_engine.models import ModelFailure, ModelUnavailable, SettingRefused, open_model

pytestmark = pytest.mark.anyio
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
QUOTA = (
    "Request too large for model `llama-3.3-70b-versatile` in organization `org_1` service tier `on_demand` "
    "on tokens per minute (TPM): Limit 12000, Requested 14137, please reduce your message size and try again."
)


def error(words, status=400):
    return raw({"error": {"message": words}}, status)


def refusing(field, words, status=400):
    return ModelServer(respond=lambda body: error(words, status) if field in body else say("9"))


@pytest.mark.parametrize(
    ("fields", "status", "words", "flags"),
    [
        ({}, 400, "invalid temperature: only 1 is allowed for this model", ["--temperature"]),
        ({"reasoning": "max"}, 400, "Invalid value: 'max' for reasoning_effort.", ["--reasoning"]),
        ({"reasoning": "max"}, 400, 'invalid think value: "max"', ["--reasoning"]),
        ({"reasoning": "max"}, 500, "Jinja Exception: Unexpected reasoning effort max", ["--reasoning"]),
        ({"seed": 1}, 422, "body.seed: Extra inputs are not permitted", ["--model-seed"]),
        (
            {"extra_body": {"top_k": 1}},
            400,
            "Unrecognized request argument supplied: top_k",
            ["--extra-body"],
        ),
        ({"extra_body": {"provider": {}}}, 404, "No allowed provider is available.", ["--extra-body"]),
        ({"max_output_tokens": 99_999}, 400, "max_tokens is too large: 99999.", ["--max-output-tokens"]),
        (
            {"max_output_tokens": 9000},
            400,
            "This model's maximum context length is 8192 tokens. However, you requested 9000 output tokens.",
            ["--max-output-tokens"],
        ),
        ({"reasoning": "max", "extra_body": {"a": 1}}, 400, "Bad request", ["--reasoning", "--extra-body"]),
    ],
)
async def test_a_refused_setting_is_found_by_the_first_request(provider, fields, status, words, flags):
    with refusing("model", words, status) as server, pytest.raises(SettingRefused) as refused:
        await first_reply(server.settings(provider, **fields))
    assert (list(refused.value.flags), len(server.received) <= 2) == (flags, True)
    assert all(part in str(refused.value) for part in (*flags, words.rstrip(".")))


async def test_a_first_request_that_is_refused_for_what_it_says_spoils_only_its_own_task():
    with ModelServer(Script(by_question={"rude": [error("Bad request")]})) as server:
        async with open_model(server.settings(extra_body={"top_p": 0.9})) as model:
            with pytest.raises(ModelFailure, match="refused the request"):
                await model.ask("rude")
            assert (await model.ask("polite")).text == "done"


async def test_the_output_limit_is_sent_under_the_name_that_the_server_takes():
    words = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    with refusing("max_tokens", words) as server:
        async with open_model(server.settings(max_output_tokens=50, retries=0)) as model:
            assert {reply.text for reply in await ask_many(model, 8)} == {"9"}
    assert server.requests[-1]["max_completion_tokens"] == 50
    assert len(server.received) <= 10


async def test_a_judge_does_without_a_refused_temperature_unless_it_was_given():
    with refusing(
        "temperature", "Unsupported value: 'temperature' does not support 0 with this model."
    ) as server:
        async with open_model(server.settings(), judge=True) as judge:
            assert (await judge.ask("?", schema=SCHEMA)).text == "9"
        assert "response_format" in server.requests[-1]
        assert "refuses temperature 0" in judge.warnings[0]
        async with open_model(server.settings(temperature=0), judge=True) as judge:
            with pytest.raises(SettingRefused, match="`--judge-temperature none`"):
                await judge.ask("?")


@pytest.mark.parametrize("words", ["This response_format type is unavailable now", "Bad request"])
async def test_a_refused_schema_is_left_out(provider, words):
    with refusing("format" if provider == "ollama" else "response_format", words) as server:
        async with open_model(server.settings(provider)) as model:
            assert [(await model.ask("?", schema=SCHEMA)).text for _ in range(2)] == ["9", "9"]
    assert (len(server.received), len(model.warnings)) == (3, 1)


async def test_the_extra_body_is_sent_and_keeps_cached_replies_apart(provider):
    with ModelServer() as server:
        for top_p in (0.5, 0.9, 0.5):
            await first_reply(server.settings(provider, cache=True, extra_body={"top_p": top_p}))
    assert [request.get("options", request)["top_p"] for request in server.requests] == [0.5, 0.9]


async def test_a_field_that_the_server_sends_but_refuses_is_not_sent_back():
    def respond(body):
        if len(body["messages"]) == 1:
            asked = {"id": "a", "function": {"name": "get_weather", "arguments": "{}"}}
            return message("openai", reasoning_content="Look it up.", tool_calls=[asked], signed="yes")
        words = "messages.1.assistant.reasoning_content: property 'reasoning_content' is unsupported"
        return raw({"message": words}, 400) if "reasoning_content" in body["messages"][1] else say("Mild")

    with ModelServer(respond=respond) as server:
        _, second = await exchange(server.settings())
    assert (second.text, server.requests[-1]["messages"][1]["signed"]) == ("Mild", "yes")


@pytest.mark.parametrize(("status", "tasks"), [(400, 3), (500, 25)])
async def test_a_server_that_fails_every_second_turn_stops_the_run(status, tasks):
    async def task(model):
        conversation = start(model)
        conversation.add_result((await conversation.reply()).calls[0], "Mild")
        await conversation.reply()

    with ModelServer(Script([call("get_weather"), error("No", status)])) as server:
        async with open_model(server.settings(retries=0)) as model:
            for _ in range(tasks - 1):
                with pytest.raises(ModelFailure):
                    await task(model)
            with pytest.raises(ModelUnavailable, match=f"results {tasks} times in a row"):
                await task(model)


@pytest.mark.parametrize("status", [413, 429])
async def test_a_request_over_a_quota_names_it_and_stops_a_run_in_which_none_fits(status):
    with refusing("model", QUOTA, status) as server:
        async with open_model(server.settings()) as model:
            for _ in range(2):
                with pytest.raises(ModelFailure, match="quota of tokens per minute") as failure:
                    await model.ask("?")
            with pytest.raises(ModelUnavailable, match="Have the quota raised"):
                await model.ask("?")
    assert (failure.value.ending, len(server.received)) == ("server_error", 3)
