"""The base class of faults, with the hooks by which one changes a session."""

import json
from collections.abc import Mapping
from random import Random
from typing import Any, ClassVar

from vakra_engine.tool_runtime.protocol import Reply, Tool, refusal


class SimulatedClock:
    """Counts a trajectory's simulated seconds. Nothing ever really waits."""

    now = 0.0


class Fault:
    """One kind of fault, for one trajectory.

    A subclass in this package is a profile: it needs a `name` and an `order`, and overrides the hooks that it
    uses. A stored run replays only while each profile keeps its behaviour.
    """

    kinds: ClassVar[list[type["Fault"]]] = []
    name: ClassVar[str]
    order: ClassVar[int]  # combined faults act in ascending order
    cuts_results: ClassVar[bool] = False  # an answer given before recovering rests on partial data
    remedy: ClassVar[Tool | None] = None  # a tool that the agent is given to get past the fault

    def __init_subclass__(cls) -> None:
        Fault.kinds.append(cls)

    def __init__(self, random: Random, clock: SimulatedClock) -> None:
        # Only `random()` is promised to give the same numbers in every version of Python.
        self.draw = random.random
        self.clock = clock

    @staticmethod
    def describe(tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        """The tools as the agent is shown them."""
        return tools

    def before(self, name: str, arguments: Mapping[str, Any]) -> Reply | None:
        """A reply to give in place of running the call."""
        return None

    def after(self, name: str, arguments: Mapping[str, Any], reply: Reply) -> Reply:
        """The reply to give for a call that succeeded."""
        return reply

    def use_remedy(self, arguments: Mapping[str, Any]) -> Reply:
        raise NotImplementedError

    def failure(self, status: int, message: str, **details: Any) -> Reply:
        text = json.dumps({"error": message, "status": status, **details})
        return Reply(text, is_error=True, failed=True, fault=self.name)


def control_tool(name: str, description: str, **parameters: tuple[str, str]) -> Tool:
    """Defines a remedy's tool. `parameters` gives each one's JSON type and description; all are required."""
    properties = {key: {"type": kind, "description": text} for key, (kind, text) in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(name, description, schema, "control")


def misuse(message: str) -> Reply:
    """The reply to a remedy that was called wrongly. It is the agent's error, so not marked as a fault."""
    return refusal(json.dumps({"error": message}))


def call_identity(name: str, arguments: Mapping[str, Any]) -> str:
    return repr((name, sorted(arguments.items(), key=lambda item: str(item[0]))))
