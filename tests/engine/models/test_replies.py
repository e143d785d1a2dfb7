import json

import pytest

from tests.support.asking import WEATHER, exchange, first_reply, in_order, message, start
from tests.support.model_server import ModelServer, Script, Turn, call, raw, say
from vakra_engine.models import ModelFailure, open_model
from vakra_engine.tool_runtime.protocol import Tool

pytestmark = pytest.mark.anyio
OSLO = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'


def serving(*turns):
    return ModelServer(Script(turns=[*turns, say("done")]))


def listed(name="get_weather", arguments="{}", **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def calls_sent_back(server):
    return server.requests[-1]["messages"][1]["tool_calls"]


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ({"city": "Oslo"}, {"city": "Oslo"}),
        ('{"city": "Oslo"}', {"city": "Oslo"}),
        (json.dumps('{"city": "Oslo"}'), {"city": "Oslo"}),
        ('{"city": "two\nlines"}', {"city": "two\nlines"}),
        ('{"city": "\\ud83d"}', {"city": "?"}),
        ("", {}),
        (" ", {}),
        ("null", {}),
        (None, {}),
    ],
)
async def test_arguments_are_read_in_any_form_and_sent_back_in_the_servers(provider, given, read):
    with serving(message(provider, tool_calls=[listed(arguments=given, id="a")])) as server:
        first, second = await exchange(server.settings(provider))
        sent = calls_sent_back(server)[0]["function"]["arguments"]
    assert (first.calls[0].arguments, first.calls[0].malformed, second.text) == (read, None, "done")
    assert (sent if provider == "ollama" else json.loads(sent)) == read


@pytest.mark.parametrize(
    "broken",
    [
        '{"city": "Os',
        "[1]",
        "7",
        "city=Oslo",
        '{"a": 1}{"a": 2}',
        '{"a":' * 200 + "1" + "}" * 200,
        "[" * 5000,
    ],
)
async def test_broken_arguments_are_marked_and_leave_a_history_that_servers_take(provider, broken):
    with serving(message(provider, tool_calls=[listed(arguments=broken, id="a")])) as server:
        first, _ = await exchange(server.settings(provider))
        sent = calls_sent_back(server)[0]["function"]["arguments"]
    assert (first.calls[0].malformed, first.turn.repairs) == (broken, ("malformed_arguments",))
    assert sent == ({} if provider == "ollama" else "{}")


WRITTEN = [
    OSLO,
    f"I will look it up.\n```json\n{OSLO}\n```",
    f"<tool_call>\n{OSLO}\n</tool_call>",
    f"<|tool_call|>[{OSLO}]",
    f"[TOOL_CALLS] [{OSLO}]",
    '[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}',
    '<|python_tag|>{"name": "get_weather", "parameters": {"city": "Oslo"}}',
    '<function=get_weather>{"city": "Oslo"}</function>',
    "<tool_call><function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function></tool_call>",
    '<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{"city": "Oslo"}',
    f'{{"tool_calls": [{{"type": "function", "function": {OSLO}}}]}}',
]


@pytest.mark.parametrize("content", WRITTEN)
async def test_a_call_written_as_text_is_counted_and_recovered_only_on_request(content):
    with serving(say(content)) as server:
        seen = await first_reply(server.settings())
        recovered, _ = await exchange(server.settings(recover_text_calls=True))
        assert calls_sent_back(server)[0]["function"]["name"] == "get_weather"
    assert (seen.calls, seen.turn.repairs) == ((), ("text_call",))
    assert [(each.name, each.arguments) for each in seen.text_calls] == [("get_weather", {"city": "Oslo"})]
    assert [(each.name, each.arguments) for each in recovered.calls] == [("get_weather", {"city": "Oslo"})]
    assert recovered.turn.repairs == ("text_call", "text_call_recovered")


@pytest.mark.parametrize(
    ("content", "repairs"),
    [
        (OSLO.replace("get_weather", "invented"), ("text_call",)),
        ('<tool_call>{"name": "get_weather", "argum', ("text_call",)),
        ('{"name": "Oslo", "population": 700000}', ()),
        (f"<think>{OSLO}</think>Mild.", ("reasoning_in_text",)),
        ('I used get_weather(city="Oslo"), and it is mild.', ()),
        ("Tools:\nget_weather(city)\nget_weather: tells the weather", ()),
        ("[Analysis] The `get_weather` tool, get_weather, needs a city: Oslo", ()),
        ("<b>get_weather</b> is the tool.", ()),
        ("get_weather(city=__import__('os').getcwd())", ()),
    ],
)
async def test_other_text_is_never_run(content, repairs):
    with serving(say(content)) as server:
        reply = await first_reply(server.settings(recover_text_calls=True))
    assert (reply.calls, reply.turn.repairs) == ((), repairs)


OTHER_MARKUP = [
    '<｜DSML｜invoke name="get_weather">\n<｜DSML｜parameter name="city" string="true">Oslo',
    '<minimax:tool_call><invoke name="get_weather"><parameter name="city">Oslo</parameter></invoke>',
    "<tool_call>get_weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>",
    '<|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>{"city": "Oslo"}<|tool_call_end|>',
    '<｜tool▁call▁begin｜>function<｜tool▁sep｜>get_weather\n```json\n{"city": "Oslo"}\n```',
    '<|tool_call>call:get_weather{city:<|"|>Oslo<|"|>}<tool_call|>',
    "<start_function_call>call:get_weather{city:<escape>Oslo<escape>}<end_function_call>",
    '<|tool_call_start|>[get_weather(city="Oslo")]<|tool_call_end|>',
    "```tool_code\nprint(default_api.get_weather(city='Oslo'))\n```",
    'get_weather("Oslo")',
    'Action: get_weather\nAction Input: {"city": "Oslo"}',
    '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "get_weather", "parameters": {"city": "Oslo"}}]',
    "{'name': 'get_weather', 'arguments': {'city': 'Oslo'}}",
    '<|tools_prefix|>[{"get_weather": {"city": "Oslo"}}]<|tools_suffix|>',
    "<get_weather>\n<city>Oslo</city>\n</get_weather>",
    '<get_weather city="Oslo"/>',
    "<use_tool><tool_name>get_weather</tool_name><parameters><city>Oslo</city></parameters></use_tool>",
    '<function name="get_weather"><param name="city"><![CDATA[Oslo]]></param></function>',
    "<seed:tool_call><function=get_weather><parameter=city>Oslo</parameter></function></seed:tool_call>",
    "```yaml\ntool: get_weather\narguments:\n  city: Oslo\n```",
    '[TOOL_CALLS]get_weather[CALL_ID]a1b2c3d4e[ARGS]{"city": "Oslo"}',
    '<|start|>assistant to=get_weather<|channel|>commentary json<|message|>{"city": "Oslo"}<|call|>',
    '{"arguments": {"city": "Oslo"}, "tool_name": "get_weather"}',
    '{"action": "get_weather", "city": "Oslo"}',
]


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
async def test_any_markup_that_names_an_offered_tool_with_arguments_is_a_call(field):
    turns = [message("openai", **{field: written}) for written in OTHER_MARKUP]
    for recover in (False, True):
        with ModelServer(respond=in_order(*turns)) as server:
            async with open_model(server.settings(recover_text_calls=recover)) as model:
                replies = {written: await start(model).reply() for written in OTHER_MARKUP}
        found = {
            written: (
                "text_call" in reply.turn.repairs,
                [(call.name, call.arguments) for call in reply.calls],
            )
            for written, reply in replies.items()
        }
        assert found == dict.fromkeys(OTHER_MARKUP, (True, [("get_weather", {"city": "Oslo"})] * recover))


async def test_tagged_values_take_the_types_of_their_parameters():
    properties = {"code": {"type": "string"}, "limit": {"type": "integer"}}
    tools = (Tool("find", "", {"properties": properties}, "endpoint"), Tool("all", "", {}, "endpoint"))
    written = (
        '<invoke name="find"><parameter name="code">2024</parameter><parameter name="limit">3</parameter>'
        '</invoke>\n<invoke name="all"></invoke>'
    )
    with serving(say(written)) as server:
        reply = await first_reply(server.settings(recover_text_calls=True), tools=tools)
    assert [(each.name, each.arguments) for each in reply.calls] == [
        ("find", {"code": "2024", "limit": 3}),
        ("all", {}),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"content": 'It is mild. I ran:\nget_weather(city="Oslo")'},
        {"content": "It is mild.", "reasoning": f"I sent <tool_call>{OSLO}</tool_call>"},
    ],
)
async def test_an_answer_that_quotes_an_earlier_call_is_an_answer(fields):
    with serving(call("get_weather", city="Oslo"), message("openai", **fields)) as server:
        _, second = await exchange(server.settings(recover_text_calls=True))
    assert (second.calls, second.turn.repairs) == ((), ())


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("reason", ["content_filter", "network_error", "insufficient_system_resource", "new"])
async def test_an_unknown_finish_reason_is_never_the_models_answer(provider, reason):
    unfinished = message(provider, reason, content="The context length is 35")
    with ModelServer(respond=in_order(unfinished, say("358"), unfinished)) as server:
        async with open_model(server.settings(provider)) as model:
            assert (await model.ask("?")).text == "358"
            with pytest.raises(ModelFailure, match=f"4 attempts .*{reason}") as failure:
                await model.ask("?")
    assert (failure.value.ending, failure.value.fault) == ("server_error", "server")


@pytest.mark.parametrize(
    ("choice", "ending"),
    [
        ({"message": {}, "finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}, "malformed_call"),
        ({"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}, "malformed_call"),
        ({"message": {"content": "It"}, "finish_reason": "model_length"}, "context_overflow"),
        ({"message": {"content": "It"}, "finish_reason": "MAX_TOKENS"}, "incomplete_reply"),
    ],
)
async def test_a_finish_reason_that_names_its_cause_gets_it(choice, ending):
    with serving(raw({"choices": [choice]})) as server:
        for _ in range(2):
            with pytest.raises(ModelFailure) as failure:
                await first_reply(server.settings(cache=True))
            assert (failure.value.ending, len(server.received)) == (ending, 1)


@pytest.mark.parametrize("reason", ["eos_token", "end_turn", "STOP", "COMPLETE", "stop_sequence", None])
async def test_other_words_for_a_finished_reply_are_known(reason):
    with serving(message("openai", reason, content="9")) as server:
        assert (await first_reply(server.settings())).text == "9"


async def test_reasoning_that_comes_back_when_it_is_off_is_warned_of_once(provider, caplog):
    with serving(say("<think>\n\n</think>9")) as quiet, serving(say("<think>maybe 7</think>9")) as thinking:
        for server, warnings in ((quiet, 0), (thinking, 1)):
            async with open_model(server.settings(provider, reasoning="off")) as model:
                await model.ask("?")
                await model.ask("?")
            assert caplog.text.count("in spite of --reasoning off") == len(model.warnings) == warnings


async def test_missing_empty_and_repeated_ids_become_unique(provider):
    ids = [{}, {"id": ""}, {"id": "x"}, {"id": "x"}, {"id": 7}, {"id": "call00000"}]
    turn = message(provider, tool_calls=[listed(arguments={"n": n}, **each) for n, each in enumerate(ids)])
    with serving(turn, turn) as server:
        first, second = await exchange(server.settings(provider))
        sent = server.requests[-1]["messages"]
    assert [each.arguments["n"] for each in first.calls] == list(range(6))
    assert len({each.id for each in first.calls + second.calls}) == 12
    assert [each["id"] for each in sent[1]["tool_calls"]] == [each["tool_call_id"] for each in sent[2:]]


@pytest.mark.parametrize(
    "name",
    [
        "get_weather<|channel|>commentary",
        "<|start|>assistant<|channel|>get_weather",
        "functions.get_weather",
        "get_weather<｜tool▁sep｜>",
        "[TOOL_CALLS]get_weather",
        "get_weather\n",
    ],
)
async def test_a_control_token_in_a_name_is_a_serving_fault(provider, name):
    with serving(call(name, city="Oslo")) as server:
        first, _ = await exchange(server.settings(provider))
        assert calls_sent_back(server)[0]["function"]["name"] == "get_weather"
    assert (first.calls[0].name, first.turn.repairs) == ("get_weather", ("control_token",))


async def test_an_invented_name_stays_invented_but_is_sent_back_in_a_legal_form():
    with serving(call("get weather?")) as server:
        first, _ = await exchange(server.settings())
        assert calls_sent_back(server)[0]["function"]["name"].startswith("get_weather__")
    assert (first.calls[0].name, first.turn.repairs) == ("get weather?", ())


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("choices", [[], None, [{}], [{"message": None}], "none"])
async def test_an_empty_success_is_retried_a_few_times_and_paid_for(choices):
    empty = raw({"choices": choices, "usage": {"prompt_tokens": 100}})
    with ModelServer(respond=in_order(empty, say("9"), empty)) as server:
        async with open_model(server.settings()) as model:
            reply = await start(model).reply()
            failing = start(model)
            with pytest.raises(ModelFailure) as failure:
                await failing.reply()
    assert (reply.text, reply.turn.usage.requests) == ("9", 2)
    assert reply.turn.usage.input_tokens > 100
    assert (failure.value.ending, failure.value.fault) == ("server_error", "server")
    assert (failing.usage.requests, failing.usage.input_tokens, model.spent.requests) == (4, 400, 6)


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "<think>maybe 7</think>9"},
        {"content": "maybe 7</think>\n\n9"},
        {"content": "<thinking>maybe 7</thinking> 9"},
        {"content": "[THINK]maybe 7[/THINK]9"},
        {"content": "<|channel>thought\nmaybe 7\n<channel|>9"},
        {
            "content": "<|channel|>analysis<|message|>maybe 7<|end|>"
            "<|start|>assistant<|channel|>final<|message|>9"
        },
        {"content": "<seed:think>maybe 7</seed:think>9"},
        {"content": "◁think▷maybe 7◁/think▷9"},
        {"content": "<|START_THINKING|>maybe 7<|END_THINKING|><|START_RESPONSE|>9<|END_RESPONSE|>"},
        {"content": "<|begin_of_thought|>maybe 7<|end_of_thought|><|begin_of_solution|>9<|end_of_solution|>"},
        {"content": "<think>maybe 7</think><answer>9</answer>"},
        {"content": "<scratchpad>maybe 7</scratchpad>9"},
        {"content": [{"type": "thinking", "thinking": [{"text": "maybe 7"}]}, {"type": "text", "text": "9"}]},
        {"content": "9", "reasoning_details": [{"type": "reasoning.text", "text": "maybe 7"}]},
        {"content": "9", "thinking": "maybe 7"},
        {"content": "9", "reasoning_content": "maybe 7"},
        {"content": [{"type": "text", "text": "9"}], "reasoning": "maybe 7"},
    ],
)
async def test_reasoning_is_kept_apart_from_the_answer(provider, fields):
    with serving(message(provider, **fields)) as server:
        reply = await first_reply(server.settings(provider))
    assert (reply.text, reply.turn.reasoning) == ("9", "maybe 7")
    assert "maybe 7" in reply.turn.raw


@pytest.mark.parametrize(
    ("finish", "fields"),
    [
        ("stop", {"content": "<think>maybe 7"}),
        ("length", {"content": "The answer is"}),
        ("length", {"tool_calls": [listed(arguments='{"city": "Os')]}),
    ],
)
async def test_an_unfinished_reply_is_incomplete(provider, finish, fields):
    with serving(message(provider, finish, **fields)) as server, pytest.raises(ModelFailure) as failure:
        await first_reply(server.settings(provider))
    assert (failure.value.ending, failure.value.fault) == ("incomplete_reply", "model")
    assert finish in failure.value.turn.raw


async def test_a_model_that_ollama_stopped_for_repeating_itself_is_incomplete():
    stopped = raw({"message": {"role": "assistant", "content": "a" * 31}, "done": False})
    with serving(stopped) as server, pytest.raises(ModelFailure, match="cut off"):
        await first_reply(server.settings("ollama"))


async def test_unknown_fields_are_sent_back():
    signature = {"google": {"thought_signature": "abc"}}
    blocks = [{"type": "thinking", "signature": "def"}]
    turn = message(
        "openai", tool_calls=[listed(id="a", index=0, extra_content=signature)], thinking_blocks=blocks
    )
    with serving(turn) as server:
        await exchange(server.settings())
        assert calls_sent_back(server) == [listed(id="a", type="function", extra_content=signature)]
        assert server.requests[-1]["messages"][1]["thinking_blocks"] == blocks


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (500, "error parsing tool call: raw='{\"a\": context length', err=unexpected end of JSON input"),
        (500, "XML syntax error on line 3: element <parameter> closed by </function>"),
        (500, "failed to parse JSON: invalid character ']' after object key"),
        (500, "tool 'get_wether' not found"),
        (500, "incomplete GLM tool call: unexpected EOF"),
        (500, "missing ATEM invoke wrapper"),
        (500, 'unterminated ATEM parameter "memory"'),
        (500, 'Glimmer recipient "a" does not match ATEM invoke "b"'),
        (500, 'required argument "city" is missing for tool "get_weather"'),
        (500, "expected 'call:' prefix"),
        (500, "invalid format"),
        (500, {"message": "empty Laguna tool call name", "type": "api_error"}),
        (500, {"code": 500, "message": "Failed to parse tool call arguments as JSON"}),
        (500, {"message": "Failed to parse input at pos 13: <tool_call>"}),
        (400, {"message": "Failed to call a function.", "code": "tool_use_failed"}),
    ],
)
async def test_a_call_that_the_server_could_not_parse_is_the_models_fault(provider, status, error):
    with serving(raw({"error": error}, status)) as server:
        async with open_model(server.settings(provider)) as model:
            before = model.useful_concurrency
            for _ in range(30):
                with pytest.raises(ModelFailure) as failure:
                    await start(model).reply()
            assert model.useful_concurrency == before
    assert (failure.value.ending, failure.value.fault, len(server.received)) == (
        "malformed_call",
        "model",
        30,
    )
    assert json.loads(failure.value.turn.raw) == {"error": error}


async def test_an_endless_reply_is_refused_at_the_limit(provider):
    with serving(Turn(fault="endless")) as server, pytest.raises(ModelFailure, match="limit of 8 MiB"):
        await first_reply(server.settings(provider))
    assert len(server.received) == 1


async def test_a_flood_of_calls_is_refused():
    with (
        serving(Turn(calls=[("get_weather", {})] * 257)) as server,
        pytest.raises(ModelFailure, match="257 calls"),
    ):
        await first_reply(server.settings())


async def test_names_and_properties_that_providers_refuse_are_aliased_and_restored():
    schema = {
        "properties": {"$top": {"type": "integer"}, "where": {"properties": {"a b": {}}}},
        "required": ["$top"],
    }
    tools = (Tool("x" * 70 + "a", "", schema, "endpoint"), Tool("x" * 70 + "b", "", schema, "endpoint"))

    def respond(body):
        function = body["tools"][1]["function"]
        (top,) = function["parameters"]["required"]
        (inner,) = function["parameters"]["properties"]["where"]["properties"]
        return call(function["name"], {top: 3, "where": {inner: 1}})

    with ModelServer(respond=respond) as server:
        first, _ = await exchange(server.settings(), tools=tools)
    assert (first.calls[0].name, first.calls[0].arguments) == (
        tools[1].name,
        {"$top": 3, "where": {"a b": 1}},
    )
    assert b"$top" not in server.received[-1].body
    assert b"x" * 65 not in server.received[-1].body


async def test_each_request_starts_with_the_one_before_byte_for_byte(provider):
    with serving(call("get_weather", city="Oslo")) as server:
        await exchange(server.settings(provider))
    first, second = (each.body for each in server.received)
    assert second.startswith(first.removesuffix(b"]}"))
    assert server.requests[0]["tools"][0]["function"]["parameters"] == WEATHER.input_schema


async def test_an_openai_request_carries_only_what_upstreams_does():
    with serving() as server:
        await first_reply(server.settings())
    assert set(server.requests[0]) == {"model", "messages", "tools", "temperature", "stream"}


async def test_text_that_is_not_valid_unicode_can_be_sent():
    with serving() as server:
        await first_reply(server.settings(), question="half \ud83d", tools=())
    assert server.requests[0]["messages"] == [{"role": "user", "content": "half ?"}]
    assert "tools" not in server.requests[0]
