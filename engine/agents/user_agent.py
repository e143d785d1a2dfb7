"""Loads and runs a user's own agent, on an episode that checks what it is given."""

import asyncio
import inspect
import json
import reprlib
from collections.abc import Mapping
from typing import Any, cast

import anyio
import msgspec

from vakra_engine.agents.conversations import Conversations
from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.messages import read_messages, read_tools
from vakra_engine.agents.protocol import Agent, Messages, PromptMessage, Tools
from vakra_engine.data.helpers.errors import VakraError, nearest
from vakra_engine.data.helpers.user_code import load_named
from vakra_engine.models import ModelReply
from vakra_engine.models.protocol import wire
from vakra_engine.store.records import ModelTurn, Step

_MAX_AMOUNT = 10**12


async def own_agent(agent: Agent, episode: "CheckedEpisode") -> str:
    """Run a user's agent, charging its deadline for the time that it holds the event loop."""
    try:
        answer: object = await episode._live.deadline.run(agent(episode))
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # Left alone, it would cancel the whole run.
        raise RuntimeError("it awaited something that was cancelled").with_traceback(
            error.__traceback__
        ) from None
    await anyio.lowlevel.checkpoint_if_cancelled()  # a bare `except` does not lift a limit
    return "" if answer is None else str(answer)


class CheckedEpisode:
    """Implements `Episode` and no more. It checks what an agent hands over."""

    def __init__(self, live: LiveEpisode, conversations: Conversations) -> None:
        self.task = live.task
        self.trial = live.trial
        self.tools = live.tools
        self._live = live
        self._conversations = conversations

    @property
    def prompt(self) -> tuple[PromptMessage, ...]:
        return self._live.prompt

    @property
    def table(self) -> dict[str, Any] | None:
        return self._live.table

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Step:
        await self._let_others_run()
        try:
            if (as_json := _as_json_object(arguments)) is None:
                return await self._live.reject_malformed(str(name), _shown(arguments))
            return await self._live.call(str(name), as_json)
        except (VakraError, MemoryError) as error:  # not the agent's doing, so not for it to catch
            await self._live.interrupt(error)

    async def ask(self, messages: Messages, tools: Tools | None = None) -> ModelReply:
        history, offered = read_messages(messages), self.tools if tools is None else read_tools(tools)
        await self._let_others_run()
        return await self._conversations.ask(history, offered)

    def record(self, turn: ModelTurn) -> None:
        self._live.record(_checked(turn))

    async def _let_others_run(self) -> None:
        # Most calls never wait, so a loop of them would hold up every other task and its own deadline.
        with self._live.deadline.paused():
            await anyio.lowlevel.checkpoint()


def _as_json_object(arguments: object) -> dict[str, Any] | None:
    """A copy as a replay will read it, which the agent cannot change afterwards."""
    try:
        copy = json.loads(json.dumps(arguments, default=_plain))
    except (TypeError, ValueError, RecursionError):
        return None
    return copy if isinstance(copy, dict) and not wire.too_deep(copy) else None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return value.tolist()
    raise TypeError


def _shown(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else reprlib.repr(arguments)


def _checked(turn: ModelTurn) -> ModelTurn:
    if not isinstance(turn, ModelTurn):
        raise TypeError(f"record takes a ModelTurn, not {type(turn).__name__}")
    try:
        fields = _without_nulls(msgspec.to_builtins(turn, enc_hook=_plain))
        checked = msgspec.convert(fields, ModelTurn)
    except (TypeError, msgspec.ValidationError) as error:
        raise TypeError(f"record was given a bad ModelTurn: {error}") from None
    usage = checked.usage
    amounts = (usage.input_tokens, usage.output_tokens, usage.requests, usage.cost or 0, checked.latency_s)
    if not all(0 <= amount < _MAX_AMOUNT for amount in amounts):
        raise ValueError(f"record was given an impossible amount: {usage}, {checked.latency_s} s")
    return checked


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """Client libraries give None for a reply without text, and for counts that they lack."""
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in fields.items()
        if value is not None
    }


BASELINES = ("oracle", "lexical")


def load_agent(given: str | Agent) -> Agent:
    """Find the agent that `module:name` stands for, or take the one given, and check that it is async."""
    if isinstance(given, str) and ":" not in given:
        close = nearest(given, BASELINES)
        raise VakraError(
            f"There is no agent called '{given}'.",
            f"Did you mean '{close}'?"
            if close
            else "Choose oracle or lexical, or give your own as module:name.",
        )
    if isinstance(given, str):
        agent = load_named(given, "agent")
    else:
        agent = given() if inspect.isclass(given) else given
    if not (inspect.iscoroutinefunction(agent) or inspect.iscoroutinefunction(type(agent).__call__)):
        raise VakraError(
            f"'{getattr(given, '__name__', given)}' is not an async function.",
            "An agent is `async def agent(episode) -> str`, or a class or object with such a `__call__`.",
        )
    return cast(Agent, agent)
