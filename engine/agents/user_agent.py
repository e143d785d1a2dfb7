"""Finds a user's own agent from `module:name`."""

import asyncio
import inspect
import json
import reprlib
from collections.abc import Mapping
from typing import Any, cast

import anyio
import msgspec

from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.protocol import Agent, PromptMessage
from vakra_engine.data.helpers.errors import VakraError, nearest
from vakra_engine.data.helpers.user_code import load_named
from vakra_engine.models.protocol import wire
from vakra_engine.store.records import ModelTurn, Step

_MAX_AMOUNT = 10**12


async def own_agent(agent: Agent, episode: LiveEpisode) -> str:
    try:
        answer: object = await episode.deadline.run(agent(_CheckedEpisode(episode)))
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # Left alone, it would cancel the whole run.
        raise RuntimeError("it awaited something that was cancelled").with_traceback(
            error.__traceback__
        ) from None
    await anyio.lowlevel.checkpoint_if_cancelled()  # a bare `except` does not lift a limit
    return "" if answer is None else str(answer)


class _CheckedEpisode:
    """Implements `Episode`, and no more."""

    def __init__(self, episode: LiveEpisode) -> None:
        self.task = episode.task
        self.trial = episode.trial
        self.tools = episode.tools
        self._episode = episode

    @property
    def prompt(self) -> tuple[PromptMessage, ...]:
        return self._episode.prompt

    @property
    def table(self) -> dict[str, Any] | None:
        return self._episode.table

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Step:
        # Most calls never wait, so a loop of them would hold up every other task and its own deadline.
        with self._episode.deadline.paused():
            await anyio.lowlevel.checkpoint()
        if (as_json := _as_json_object(arguments)) is None:
            return await self._episode.reject_malformed(str(name), _shown(arguments))
        return await self._episode.call(str(name), as_json)

    def record(self, turn: ModelTurn) -> None:
        self._episode.record(_checked(turn))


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


def load_agent(reference: str) -> Agent:
    if ":" not in reference:
        close = nearest(reference, BASELINES)
        raise VakraError(
            f"There is no agent called '{reference}'.",
            f"Did you mean '{close}'?"
            if close
            else "Choose oracle or lexical, or give your own as module:name.",
        )
    agent = load_named(reference, "agent")
    if not (inspect.iscoroutinefunction(agent) or inspect.iscoroutinefunction(type(agent).__call__)):
        raise VakraError(
            f"'{reference}' is not an async function.",
            "An agent is `async def agent(episode) -> str`, or a class or object with such a `__call__`.",
        )
    return cast(Agent, agent)
