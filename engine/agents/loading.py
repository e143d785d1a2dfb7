"""Finds a user's own agent from `module:name`."""

import inspect
from typing import cast

from vakra_engine.agents.protocol import Agent
from vakra_engine.data.errors import VakraError, nearest
from vakra_engine.data.user_code import load_named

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
