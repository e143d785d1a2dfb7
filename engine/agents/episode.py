"""An episode on live tools. It records what the agent does, so a cut-off try loses nothing."""

import json
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NoReturn

import anyio
from msgspec import Struct

from vakra_engine._core.replay import coerce_arguments
from vakra_engine.agents.messages import Message
from vakra_engine.agents.offers import Offer
from vakra_engine.agents.prompts import Prompter
from vakra_engine.agents.rebuilt_tools import ArgumentsRefused, arguments_recorded, arguments_sent
from vakra_engine.agents.shortening import MAX_RESULT_CHARS, shorten
from vakra_engine.data.helpers.errors import TaskTooLarge, nearest
from vakra_engine.data.records import Task
from vakra_engine.data.rules import Rules
from vakra_engine.models import Conversation, Deadline, ModelFailure, ModelReply
from vakra_engine.store.records import ModelTurn, PromptMessage, Step, Usage
from vakra_engine.tool_runtime.protocol import Reply, Tool, refusal
from vakra_engine.tool_runtime.threads import in_thread_if_heavy
from vakra_engine.tool_runtime.toolbox import OpenTask

MAX_CALLS = 10_000
MAX_WHOLE_RESULT_CHARS = 1_000_000_000  # the largest published reply has 898 million


class Conditions(Struct, frozen=True):
    """What is the same for every episode of a run."""

    rules: Rules
    prompter: Prompter
    turn_limit: int
    timeout_s: float
    shortens_results: bool


class Timing(Struct, frozen=True):
    """When a task, a turn or a step took place, in nanoseconds since 1970."""

    kind: Literal["task", "turn", "step"]
    start_ns: int
    end_ns: int
    messages: tuple[Message, ...] | None = ()  # a turn's request; None for the prompt and all since


class StepLimitReached(Exception):
    """The agent asked for a turn or a call past its limit."""


class LiveEpisode:
    """Runs an agent's calls and keeps its turns. Only the engine's own agents are given it."""

    def __init__(
        self, task: Task, trial: int, conditions: Conditions, opened: OpenTask, offer: Offer
    ) -> None:
        self.task = task
        self.trial = trial
        self.tools = offer.shown
        self.offered = offer.names
        self.conditions = conditions
        self.opened = opened
        self.deadline = Deadline(conditions.timeout_s)
        self.scope = self.step_limit = anyio.CancelScope()  # around the agent, for `interrupt` to cancel
        self.is_stepped = False  # by a caller, which is not inside `scope`
        self.interruption: Exception | None = None
        self.steps: list[Step] = []
        self.replies: list[Reply | None] = []
        self.turns: list[ModelTurn] = []
        self.timings: list[Timing] = []
        self.notes: list[str] = []
        self.usage = Usage()
        self.shortens_above = MAX_RESULT_CHARS if conditions.shortens_results else None
        self._by_name = offer.by_name
        # Handles are numbered in the order of calls, so replay needs them run in the order recorded.
        self.calling = anyio.Lock(fast_acquire=True)
        self._replies_awaited = 0

    @cached_property
    def table(self) -> dict[str, Any] | None:
        return json.loads(self.opened.opening.text) if self.opened.opening else None

    @cached_property
    def prompt(self) -> tuple[PromptMessage, ...]:
        prompt = self.conditions.prompter.prompt(self.task, self.table)
        self.notes += prompt.notes
        return prompt.messages

    def record(self, turn: ModelTurn) -> None:
        """Keep a turn of a model that the agent asked by itself."""
        self._add_turn(turn, time.time_ns() - round(turn.latency_s * 1e9), ())
        self.usage += turn.usage

    async def ask(
        self, conversation: Conversation, messages: tuple[Message, ...] | None = None
    ) -> ModelReply:
        """Get the model's next reply as a turn of this episode. `messages` are kept only for traces."""
        if len(self.turns) + self._replies_awaited >= self.conditions.turn_limit:
            await self.interrupt(StepLimitReached())
        started, earlier = time.time_ns(), conversation.usage
        conversation.usage = Usage()  # to learn this request's, which counts attempts that gave no turn
        self._replies_awaited += 1
        try:
            reply = await conversation.reply()
            # Upstream's agent takes such a reply for an empty answer.
            if "dropped_call" in reply.turn.repairs and not self.conditions.rules.upstream_loop:
                raise ModelFailure("dropped_call", "The server dropped the model's call.", reply.turn)
            self._add_turn(reply.turn, started, messages)
            return reply
        except ModelFailure as failure:
            if failure.turn:
                self._add_turn(failure.turn, started, messages)
            raise
        finally:
            self._replies_awaited -= 1
            self.usage += conversation.usage
            conversation.usage += earlier

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Step:
        # How long a call takes depends on load and on the cache, so it has a budget of its own instead.
        with self.deadline.paused():
            async with self.calling:
                await self._check_room()
                started = time.time_ns()
                tool = self._by_name.get(name)
                reply = self._not_offered(name) if tool is None else await self._run(tool, arguments)
                shown = await in_thread_if_heavy(
                    self.task.key.domain, reply.weight(), lambda: self._shown(reply)
                )
                recorded = (
                    dict(arguments) if self.conditions.rules.true_schemas else arguments_recorded(arguments)
                )
                step = Step(
                    name,
                    recorded,
                    shown,
                    reply.failed,
                    self._turn,
                    fault=reply.fault,
                    over_budget=reply.over_budget,
                )
                return self._add_step(step, reply, started)

    async def reject_malformed(self, name: str, raw_arguments: str) -> Step:
        problem = f"The arguments of {name} are not a valid JSON object. Make the call again."
        async with self.calling:
            await self._check_room()
            step = Step(name, {}, problem, failed=True, turn=self._turn, malformed=raw_arguments)
            return self._add_step(step, None, time.time_ns())

    async def interrupt(self, reason: Exception) -> NoReturn:
        """End the episode. An agent is cancelled, since it could catch an exception and go on."""
        self.interruption = self.interruption or reason
        if not self.is_stepped:
            self.scope.cancel()
            await anyio.sleep_forever()
        raise reason

    @property
    def _turn(self) -> int:
        return max(0, len(self.turns) - 1)

    async def _check_room(self) -> None:
        turns = len(self.turns) or len(self.steps) + 1
        if turns > self.conditions.turn_limit or len(self.steps) >= MAX_CALLS:
            await self.interrupt(StepLimitReached())

    async def _run(self, tool: Tool, arguments: Mapping[str, Any]) -> Reply:
        if self.conditions.rules.true_schemas:
            sent = coerce_arguments(arguments, tool.input_schema)
            if converted := [name for name, value in arguments.items() if sent[name] != value]:
                self.notes.append(
                    f"Call {len(self.steps) + 1}: converted the type of {', '.join(converted)}."
                )
        else:
            try:
                sent = arguments_sent(tool, arguments)
            except ArgumentsRefused as error:
                return refusal(str(error))
        return await self.opened.session.acall(tool.name, sent)

    def _not_offered(self, name: str) -> Reply:
        if self.conditions.rules.upstream_loop:
            advice = f" The tools are: {', '.join(self._by_name)}."
        else:
            advice = f" Did you mean {close}?" if (close := nearest(name[:200], self._by_name)) else ""
        return refusal(f"There is no tool called {name}.{advice}")

    def _shown(self, reply: Reply) -> str:
        length = reply.length()
        if self.shortens_above is not None and length > self.shortens_above:
            self.notes.append(
                f"Call {len(self.steps) + 1}: the result of {length:,} characters was shortened."
            )
            return shorten(reply.head(MAX_RESULT_CHARS + 1), MAX_RESULT_CHARS, length)
        if length > MAX_WHOLE_RESULT_CHARS:
            raise TaskTooLarge(f"A result of {length:,} characters is too large to show whole.")
        return reply.head(length)

    def _add_turn(self, turn: ModelTurn, start_ns: int, messages: tuple[Message, ...] | None) -> None:
        self.turns.append(turn)
        self.timings.append(Timing("turn", start_ns, time.time_ns(), messages))

    def _add_step(self, step: Step, reply: Reply | None, start_ns: int) -> Step:
        self.timings.append(Timing("step", start_ns, time.time_ns()))
        self.steps.append(step)
        self.replies.append(reply)
        return step
