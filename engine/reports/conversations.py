"""Rebuilds a stored result as the conversation that its model saw, in OpenAI's chat format."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.tool_block import tool_block
from vakra_engine.reports.results import StoredResult
from vakra_engine.store.info import RunInfo
from vakra_engine.store.records import ModelTurn, Step, Trajectory
from vakra_engine.tool_runtime.protocol import Tool

Message = dict[str, Any]
_CUT_BY_THE_STORE = re.compile(r" \[[\d,]+ more characters not stored\]\Z")
_CUT_MARK_CHARS = 80


class NotWhole(Exception):
    """The run does not hold all of a conversation. The message says why, to follow "because"."""


class Chat(NamedTuple):
    prompt: list[Message]
    replies: list[Message]  # the agent's turns, each followed by the results of its calls
    tools: list[dict[str, Any]]


class _Offer(NamedTuple):
    """Tools as a server was sent them. Names that OpenAI's protocol refuses go under an alias."""

    listed: list[dict[str, Any]]
    names: dict[str, str]
    parameters: dict[str, dict[str, str]]  # for each tool


def chat_of(result: StoredResult, info: RunInfo, *, object_arguments: bool = False) -> Chat:
    """Raises `NotWhole` rather than give a conversation that the model did not have."""
    trajectory = result.trajectory
    if result.prompt is None or result.tools is None:
        started = trajectory.ending not in ("not_run", "too_large", "missing")
        raise NotWhole("they were stored without their prompts" if started else "they never started")
    texts = [*(message.content for message in result.prompt), *(step.response for step in trajectory.steps)]
    if any(_CUT_BY_THE_STORE.search(text[-_CUT_MARK_CHARS:]) for text in texts):
        raise NotWhole("a prompt or result was too long to be stored whole")
    if any(note.endswith("were discarded.") for note in trajectory.notes):
        raise NotWhole("the official rules discard the calls of a task that has no answer")
    offer = _offer(result.tools, info.provider)
    replies = list(_replies(trajectory, offer, info.agent == "react", object_arguments))
    if not replies:
        raise NotWhole("the agent never replied")
    prompt = [{"role": message.role, "content": message.content} for message in result.prompt]
    return Chat(prompt, replies, offer.listed)


def _replies(trajectory: Trajectory, offer: _Offer, built_in: bool, as_objects: bool) -> Iterator[Message]:
    made = 0
    for turn, steps in _turns(trajectory, built_in):
        # A call that was recovered from text goes back to the model as a call, without that text.
        message: Message = {
            "role": "assistant",
            "content": "" if "text_call_recovered" in turn.repairs else turn.content,
        }
        if turn.reasoning:
            message["reasoning_content"] = turn.reasoning
        calls = {f"call{made + index:05d}": step for index, step in enumerate(steps)}
        made += len(calls)
        if calls:
            message["tool_calls"] = [
                {"id": call_id, "type": "function", "function": _function(step, offer, as_objects)}
                for call_id, step in calls.items()
            ]
        yield message
        for call_id, step in calls.items():
            yield {"role": "tool", "tool_call_id": call_id, "content": step.response}


def _turns(trajectory: Trajectory, built_in: bool) -> list[tuple[ModelTurn, Sequence[Step]]]:
    """Each reply with the calls that it made. An agent without a model makes one call in each."""
    by_turn = defaultdict(list)
    for step in trajectory.steps:
        by_turn[step.turn].append(step)
    turns: list[tuple[ModelTurn, Sequence[Step]]] = [
        (turn, by_turn[index]) for index, turn in enumerate(trajectory.turns)
    ]
    if built_in:
        # Upstream's loop runs a call that was written as text, but never shows the model its result.
        return [(turn, () if _only_wrote_a_call(turn) else steps) for turn, steps in turns]
    turns = turns or [(ModelTurn(), [step]) for step in trajectory.steps]
    if trajectory.ending == "answered":
        # The verdict is of what the agent returned, which need not be its model's last words.
        reasoning = turns.pop()[0].reasoning if turns and not turns[-1][1] else ""
        turns.append((ModelTurn(trajectory.answer, reasoning), ()))
    return turns


def _only_wrote_a_call(turn: ModelTurn) -> bool:
    return "text_call" in turn.repairs and "text_call_recovered" not in turn.repairs


def _function(step: Step, offer: _Offer, as_object: bool) -> dict[str, Any]:
    aliases = offer.parameters.get(step.name, {})
    arguments = {aliases.get(name, name): value for name, value in step.arguments.items()}
    return {
        "name": offer.names.get(step.name, step.name),
        "arguments": arguments if as_object else wire.encode(arguments).decode(),
    }


@lru_cache(maxsize=64)
def _offer(tools: tuple[Tool, ...], provider: str | None) -> _Offer:
    if provider is None:
        functions = (
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for tool in tools
        )
        return _Offer([{"type": "function", "function": function} for function in functions], {}, {})
    sent = tool_block(tools, for_ollama=provider == "ollama").by_alias.values()
    return _Offer(
        [wire.decode(each.encoded.removeprefix(b",")) for each in sent],
        {each.tool.name: each.alias for each in sent},
        {each.tool.name: {name: alias for alias, name in each.originals.items()} for each in sent},
    )
