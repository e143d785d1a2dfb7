"""Short ways to put one question to a model."""

import anyio

from tests.support.model_server import raw
from vakra_engine.models import open_model
from vakra_engine.tool_runtime.protocol import Tool

WEATHER = Tool(
    "get_weather",
    "Get the weather in a city",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    "endpoint",
)


def start(model, question="What is the weather in Paris?", tools=(WEATHER,), **options):
    conversation = model.conversation(tools, **options)
    conversation.add_user(question)
    return conversation


async def first_reply(settings, **options):
    async with open_model(settings) as model:
        return await start(model, **options).reply()


async def exchange(settings, **options):
    """A reply, and the one that follows once each of its calls has a result."""
    async with open_model(settings) as model:
        conversation = start(model, **options)
        first = await conversation.reply()
        for call in first.calls:
            conversation.add_result(call, f"result of {call.id}")
        return first, await conversation.reply()


async def ask_many(model, count):
    replies = [None] * count

    async def ask(index):
        replies[index] = await model.ask(f"question {index}")

    async with anyio.create_task_group() as group:
        for index in range(count):
            group.start_soon(ask, index)
    return replies


def message(provider, finish="stop", **fields):
    """A turn with exactly this message, in the provider's envelope."""
    fields = {"role": "assistant", **fields}
    if provider == "ollama":
        return raw({"message": fields, "done": True, "done_reason": finish})
    return raw({"choices": [{"message": fields, "finish_reason": finish}]})


def in_order(*turns):
    """A `respond` that gives each turn once, and then repeats the last."""
    left = list(turns)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


async def until(condition):
    with anyio.fail_after(300):
        while not condition():
            await anyio.sleep(0.01)
