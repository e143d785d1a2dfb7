import json

import pytest

from tests.support.asking import WEATHER, first_reply, start
from tests.support.command import vakra
from tests.support.ollama import ollama
from vakra_engine.models import ModelFailure, ModelUnavailable, open_model
from vakra_engine.store.reader import RunReader
from vakra_engine.tool_runtime.protocol import Tool

__all__ = ["ollama"]
pytestmark = [pytest.mark.ollama, pytest.mark.anyio]


def loaded(ollama):
    return [model["name"] for model in json.loads(ollama.get("/api/ps"))["models"]]


async def next_turn(conversation):
    try:
        return (await conversation.reply()).turn
    except ModelFailure as failure:  # this model often rambles on to its token limit
        return failure.turn


def few_tasks(shared, ollama):
    chosen = ["--suite", shared / "suite", "--capability_id", 1, "--domain", "superhero"]
    limits = ["--max-samples-per-domain", 2, "--max-iterations", 2, "--context-size", 4096]
    return [*chosen, *limits, "--provider", "ollama", "--base-url", ollama.url, "--json"]


async def test_a_real_tool_call_is_read_and_its_result_is_taken_back(ollama):
    async with open_model(ollama.settings(context_size=1_000_000, max_output_tokens=40)) as model:
        conversation = start(model)
        (call,) = (await conversation.reply()).calls
        conversation.add_result(call, "18 degrees")
        turn = await next_turn(conversation)
        (running,) = json.loads(ollama.get("/api/ps"))["models"]
        await model.unload()
    assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"})
    assert turn.usage.output_tokens > 0
    assert (model.info.digest, model.info.context_size) == (running["digest"], running["context_length"])
    assert (model.info.quantisation, model.info.supports_tools) == ("F16", True)


async def test_the_openai_client_works_against_ollamas_compatible_api(ollama):
    settings = ollama.settings(provider="openai", base_urls=(f"{ollama.url}/v1",), max_output_tokens=40)
    async with open_model(settings) as model:
        conversation = start(model)
        (call,) = (await conversation.reply()).calls
        conversation.add_result(call, "18 degrees")
        assert (await next_turn(conversation)).usage.output_tokens > 0
    assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"})


async def test_ollama_takes_every_schema_that_it_is_sent(ollama):
    schema = {"properties": {"a": {"anyOf": [{"type": "string"}, {"type": "integer"}]}, "b": True}}
    tools = (WEATHER, Tool("odd", "", schema, "external"), Tool("bare", "", {"properties": []}, "external"))
    assert (await first_reply(ollama.settings(), tools=tools)).calls


async def test_an_oversized_prompt_is_an_overflow(ollama):
    with pytest.raises(ModelFailure) as failure:
        await first_reply(ollama.settings(), question="What is the weather? " * 1000)
    assert failure.value.ending == "context_overflow"


async def test_a_prompt_that_leaves_no_room_for_the_reply_is_an_overflow(ollama):
    question = "Count on: " + " ".join(["one two three"] * 50)
    settings = ollama.settings(model=ollama.second_model, context_size=256, max_output_tokens=1)
    with pytest.raises(ModelFailure, match="cut off") as measured:
        await first_reply(settings, question=question, tools=())
    padding = " a" * (256 - 3 - measured.value.turn.usage.input_tokens)
    settings = ollama.settings(model=ollama.second_model, context_size=256)
    with pytest.raises(ModelFailure, match="took 253 of the context's 256 tokens"):
        await first_reply(settings, question=question + padding, tools=())


async def test_an_unknown_model_is_named(ollama):
    with pytest.raises(ModelUnavailable, match="Did you mean 'smol-tools:latest'"):
        await first_reply(ollama.settings(model="smol-tools:lates"))


def test_a_real_model_drives_suite_tasks_and_its_call_is_executed(ollama, shared, tmp_path):
    questions = ("How many heroes are there?", "Who is the tallest hero?", "List the powers of Storm.")
    name = ollama.create("smol-data", [(each, '{"name": "get_data", "arguments": {}}') for each in questions])
    vakra("run", *few_tasks(shared, ollama), "--model", name, "--output", tmp_path / "run")
    with RunReader(tmp_path / "run") as run:
        steps = [step for trajectory in run.trajectories() for step in trajectory.steps]
    assert any(
        step.name == "get_data" and not step.failed and "num_records" in step.response for step in steps
    )


def test_a_run_records_an_overflow(ollama, shared, tmp_path):
    small = ["--model", ollama.model, "--context-size", 256, "--output", tmp_path / "run"]
    results = json.loads(vakra("run", *few_tasks(shared, ollama), *small, expect=1).stdout)["results"]
    assert [(each["verdict"], each["cause"]) for each in results] == [("error", "context_overflow")] * 2


def test_a_sweep_of_two_models_ends_with_their_comparison(ollama, shared, tmp_path):
    models = ["--model", ollama.model, "--model", ollama.second_model]
    done = vakra("sweep", *few_tasks(shared, ollama), *models, "--output", tmp_path / "sweep", timeout=900)
    result = json.loads(done.stdout)
    (difference,) = result["comparison"]["differences"]
    assert (difference["title"], difference["paired_tasks"]) == (f"ollama/{ollama.second_model}", 2)
    assert not {f"{ollama.model}:latest", f"{ollama.second_model}:latest"} & set(loaded(ollama))


def test_the_doctor_passes_a_model_that_calls_tools(ollama, shared):
    flags = ["--suite", shared / "suite", "--capability_id", 1, "--domain", "superhero", "--json"]
    report = json.loads(vakra("doctor", *flags, "--base-url", ollama.url, "--model", ollama.model).stdout)
    assert report["ok"]
