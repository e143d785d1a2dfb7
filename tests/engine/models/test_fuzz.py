"""Seeded fuzzing of everything that reads what a server sends. VAKRA_FUZZ_SECONDS makes it run longer."""

import json
import os
import random
import time
from contextlib import suppress
from itertools import count

import msgspec
import orjson
import pytest

from tests.support.asking import WEATHER
from vakra_engine.models import ModelSettings
from vakra_engine.models.backends.http import retry_after
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import OllamaDialect, OpenAIDialect
from vakra_engine.models.protocol.replies import ParsedMessage
from vakra_engine.models.protocol.server_errors import classify, summary
from vakra_engine.models.protocol.tool_block import tool_block
from vakra_engine.tool_runtime.protocol import Tool

PIECES = [
    *'{}[]":,\\ \n\0\x1b\ud800é',
    *(
        "<think>",
        "</think>",
        "[THINK]",
        "<tool_call>",
        "<|channel|>",
        "[TOOL_CALLS]",
        "[ARGS]",
        "to=functions.",
    ),
    *(
        "<function=",
        "<function=get_weather>",
        "</function>",
        "<parameter=city>",
        "</parameter>",
        "get_weather",
    ),
    *(
        '{"name": "get_weather", "arguments": ',
        '{"city": "Oslo"}',
        '{"a":',
        "NaN",
        "1e999",
        "9" * 30,
        "\\ud83d",
    ),
    *(
        "Tue, 15 Nov 1994 08:12:31 GMT",
        "Tue, 15 Nov 99999 08:12:31 +9999",
        "-1",
        "model",
        "not found",
        "#/$defs/a",
    ),
]
SCHEMA_KEYS = [
    "type",
    "properties",
    "items",
    "anyOf",
    "allOf",
    "enum",
    "const",
    "$ref",
    "$defs",
    "required",
    "a",
]
DIALECTS = [OllamaDialect(ModelSettings()), OpenAIDialect(ModelSettings(provider="openai"))]


def seeds():
    until = time.monotonic() + float(os.environ.get("VAKRA_FUZZ_SECONDS", 0))
    for seed in count():
        if seed >= 3000 and time.monotonic() > until:
            return
        yield seed


def text(rng):
    return "".join(rng.choice(PIECES) * rng.choice([1] * 30 + [300]) for _ in range(rng.randrange(8)))


def junk(rng, keys=("text", "name", "message", "x"), depth=3):
    kind = rng.randrange(4 if depth else 2)
    if kind == 0:
        return rng.choice([None, True, 0, -1, 1.5, 2**70, float("nan"), float("inf"), ""])
    if kind == 1:
        return text(rng)
    children = [junk(rng, keys, depth - 1) for _ in range(rng.randrange(4))]
    return children if kind == 2 else {rng.choice(keys): child for child in children}


def mutated(rng, value):
    if rng.random() < 0.06:
        return junk(rng)
    if isinstance(value, dict):
        return {key: mutated(rng, item) for key, item in value.items() if rng.random() > 0.06}
    return [mutated(rng, item) for item in value] if isinstance(value, list) else value


def reply_body(rng):
    calls = [
        {
            "id": rng.choice(["a", ""]),
            "function": {"name": rng.choice([text(rng), "get_weather"]), "arguments": junk(rng)},
        }
        for _ in range(rng.randrange(3))
    ]
    message = {"content": text(rng), "tool_calls": calls, "thinking": "hm", "extra": junk(rng)}
    usage = {"prompt_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1}}
    document = {"message": message, "eval_count": 1, "choices": [{"message": message}], "usage": usage}
    body = bytearray(json.dumps(mutated(rng, document)).encode())
    if rng.random() < 0.1:
        body[rng.randrange(len(body))] = rng.randrange(256)
    return bytes(body)


def read(message, dialect):
    return ParsedMessage(
        message, tool_block((WEATHER,), for_ollama=dialect.is_ollama), dialect, {}, recover=True
    )


def test_any_reply_is_read_into_something_that_can_be_stored_and_sent_back():
    with_calls = 0
    for seed in seeds():
        rng = random.Random(seed)
        dialect, document = rng.choice(DIALECTS), {}
        with suppress(ValueError):
            document = wire.mapping(wire.decode(reply_body(rng)))
        completion = dialect.completion(document)
        reading = read(completion.message or {}, dialect)
        stored = (reading.text, reading.reasoning, reading.calls, reading.text_calls, completion.input_tokens)
        msgspec.msgpack.encode(stored)
        sent = orjson.loads(wire.encode(reading.history())).get("tool_calls", [])
        assert [each["id"] for each in sent] == [each.id for each in reading.calls], seed
        assert len({each.id for each in reading.calls}) == len(sent), seed
        for arguments in (each["function"]["arguments"] for each in sent):
            assert isinstance(arguments if dialect.is_ollama else json.loads(arguments), dict), seed
        with_calls += bool(sent)
    assert with_calls > 1000


def test_any_error_is_classified_and_safe_to_print():
    for seed in seeds():
        rng = random.Random(seed)
        body = (
            wire.encode({"error": junk(rng)}).decode()
            if seed % 2
            else text(rng).encode(errors="replace").decode()
        )
        status = rng.choice([200, 302, 400, 403, 404, 429, 500])
        classify(status, body)
        assert summary(status, body).isprintable(), seed
        assert (retry_after({"retry-after": text(rng), "date": text(rng)}) or 0) >= 0, seed


def test_any_schema_from_an_attached_server_can_be_offered():
    for seed in seeds():
        rng = random.Random(seed)
        schema = {key: junk(rng, SCHEMA_KEYS, 4) for key in rng.sample(SCHEMA_KEYS, 3)}
        tool = Tool(text(rng), "", wire.tidy(schema), "external")
        block = tool_block((tool,), for_ollama=bool(seed % 2))
        (offered,) = json.loads(b'{"model":""' + b"".join(block.parts) + b"}")["tools"]
        assert isinstance(offered["function"]["parameters"]["properties"], dict), seed


def test_a_choice_whose_values_are_not_a_list_is_offered_without_them():
    choices = {"anyOf": [{"type": "string", "enum": None}, {"type": "integer", "enum": [1]}]}
    block = tool_block((Tool("pick", "", {"properties": {"a": choices}}, "external"),), for_ollama=True)
    assert b'{"type":["string","integer"]}' in b"".join(block.parts)


@pytest.mark.parametrize(
    "piece",
    [
        '{"a":',
        '{"',
        "<function=a>",
        "<think>",
        "<parameter=",
        "<|",
        "to=functions.a",
        "\nget_weather('",
        "<get_weather><city>",
        "[get_weather{",
    ],
)
def test_a_reply_made_of_openings_is_read(piece):
    flood = piece * (500_000 // len(piece))  # a quadratic search would take hours
    assert len(read({"content": flood}, DIALECTS[1]).calls) <= 64 * ("get_weather" in piece)
    listed = read({"tool_calls": [{"function": {"name": flood, "arguments": flood}}]}, DIALECTS[1])
    assert [call.malformed for call in listed.calls] == [flood]
