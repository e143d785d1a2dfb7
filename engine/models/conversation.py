"""A conversation with a model: its history, and asking for the next reply."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from vakra_engine.data.helpers.deadline import Deadline
from vakra_engine.models.failures import ModelFailure
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import Completion
from vakra_engine.models.protocol.replies import ModelReply, ParsedMessage, ToolCall
from vakra_engine.models.protocol.text_calls import written_calls
from vakra_engine.models.protocol.tool_block import safe_name, tokens_in, tool_block
from vakra_engine.models.scheduling.dispatch import Answer, Dispatcher, Request
from vakra_engine.store.records import ModelTurn, Usage
from vakra_engine.tool_runtime.protocol import Tool

MAX_CALLS_IN_A_REPLY = 256
_TOKENS_OF_AN_EMPTY_REPLY = 5  # its end, and perhaps a pair of thinking tags with line breaks


class Conversation:
    """Holds the messages so far, each encoded only once. Made by `Model.conversation`."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        tools: Sequence[Tool],
        trial: int,
        task: str,
        deadline: Deadline | None,
        schema: dict[str, Any] | None = None,
    ) -> None:
        self._dispatcher = dispatcher
        self._dialect = dispatcher.dialect
        self._deadline = deadline
        self._options = self._dialect.options(trial) | (self._dialect.constraint(schema) if schema else {})
        self._prefix = wire.encode(self._options)[:-1]  # without its closing brace
        self._messages: list[bytes] = []
        self._size = 0
        self._hash = hashlib.sha256(b"%b%b" % (self._prefix, wire.encode([trial, task])))
        self._calls: dict[str, ToolCall] = {}  # those made so far, by their ids
        self._has_replied = False
        self._request = Request()
        self.usage = Usage()
        """The tokens and cost of every attempt so far, failed ones included."""
        self.set_tools(tools)

    def set_tools(self, tools: Sequence[Tool]) -> None:
        self._block = tool_block(tuple(tools), for_ollama=self._dialect.is_ollama)

    @property
    def estimated_tokens(self) -> int:
        """An estimate of the tokens in the next request's prompt."""
        return tokens_in(self._block.size + self._size)

    def add_system(self, text: str) -> None:
        self._add({"role": "system", "content": text})

    def add_user(self, text: str) -> None:
        self._add({"role": "user", "content": text})

    def add_assistant(self, text: str) -> None:
        self._add({"role": "assistant", "content": text})

    def add_calls(self, text: str, calls: Sequence[ToolCall]) -> None:
        """Add an assistant's message with calls, from a history that was made elsewhere."""
        listed = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in calls]
        message = {"content": text, "tool_calls": listed}
        self._add(ParsedMessage(message, self._block, self._dialect, self._calls).history())
        self._has_replied = True

    def add_result(self, call: ToolCall, text: str) -> None:
        name = call.name if call.name in self._block.by_alias else safe_name(call.name)
        self._add(self._dialect.result(call.id, name, text))

    async def reply(self) -> ModelReply:
        """Ask the model, and add what it says to the history.

        Raises:
            ModelFailure: There is no usable reply. The history is as it was.
            ModelUnavailable: No request to this model can succeed.
        """
        request, deadline = self._next_request(), self._deadline
        if deadline:
            deadline.pause()
            request.budget_s = deadline.remaining_s
        try:
            answer = await self._dispatcher.send(request)
        finally:
            self.usage += request.usage
            if deadline:
                deadline.resume(request.charge_s)
        return await self._read(answer, request.usage)

    def _add(self, message: dict[str, Any]) -> None:
        encoded = (b"," if self._messages else b"") + wire.encode(message)
        self._messages.append(encoded)
        self._size += len(encoded)
        self._hash.update(encoded)

    def _next_request(self) -> Request:
        key = self._hash.copy()
        key.update(self._block.digest)
        self._request = Request(
            options=self._options,
            is_follow_up=self._has_replied,
            parts=((self._prefix,), self._block.parts, (b',"messages":[', *self._messages, b"]}")),
            key=key.hexdigest(),
            estimated_tokens=self.estimated_tokens,
            server=self._request.server,
            may_be_cached=self._request.may_be_cached,
        )
        return self._request

    async def _read(self, answer: Answer, usage: Usage) -> ModelReply:
        message = answer.completion.message or {}
        if isinstance(listed := message.get("tool_calls"), list) and len(listed) > MAX_CALLS_IN_A_REPLY:
            turn = ModelTurn("", "", answer.raw, (), usage, answer.latency_s, answer.cached)
            problem = f"The reply makes {len(listed):,} calls, and the limit is {MAX_CALLS_IN_A_REPLY}."
            raise ModelFailure("malformed_call", problem, turn)
        recover = self._dispatcher.settings.recover_text_calls
        finish = answer.completion.finish
        parsed = ParsedMessage(
            message, self._block, self._dialect, self._calls, recover=recover, is_cut=finish == "cut"
        )
        self._check_reasoning(parsed, usage)
        if self._block.size and finish != "cut" and not parsed.calls and "text_call" not in parsed.repairs:
            before = self.usage
            parsed.repairs += await self._dropped_call(answer.completion, parsed)
            usage = usage if self.usage is before else usage + self._request.usage
        turn = ModelTurn(
            parsed.text,
            parsed.reasoning,
            answer.raw,
            tuple(parsed.repairs),
            usage,
            answer.latency_s,
            answer.cached,
        )
        has_no_call = all(call.malformed is not None for call in parsed.calls)
        if finish == "malformed_call" and has_no_call:
            problem = f"The server could not parse its model's call ({answer.completion.reason!r})."
            raise ModelFailure("malformed_call", problem, turn)
        if finish == "cut" and has_no_call:
            raise ModelFailure("incomplete_reply", "The reply was cut off before the model finished.", turn)
        if parsed.reasoning_unclosed and not parsed.calls:
            raise ModelFailure("incomplete_reply", "The model never closed its reasoning.", turn)
        self._add(parsed.history())
        self._has_replied = True
        return ModelReply(turn, parsed.calls, parsed.text_calls)

    def _check_reasoning(self, parsed: ParsedMessage, usage: Usage) -> None:
        settings = self._dispatcher.settings
        if settings.reasoning in ("off", "none") and (parsed.reasoning.strip() or usage.reasoning_tokens):
            self._dispatcher.warnings.add(
                "reasoning",
                f"{settings.label} reasons in spite of --reasoning {settings.reasoning}. Some models "
                "cannot stop, and some servers want --extra-body "
                """'{"chat_template_kwargs": {"enable_thinking": false}}'.""",
            )

    async def _dropped_call(self, completion: Completion, parsed: ParsedMessage) -> list[str]:
        """Return the repairs that mark a reply without calls, if the server swallowed one.

        Ollama drops a call that it cannot match to an offered tool. Asked again for log probabilities, it
        lists the model's tokens, which show the call. That reply only explains the first, and is never run.
        """
        if parsed.text.strip() or completion.finish == "malformed_call":
            return []
        if not completion.from_ollama or completion.output_tokens <= _TOKENS_OF_AN_EMPTY_REPLY:
            return ["dropped_call"] if completion.finish == "calls" else []
        request = self._next_request()
        request.options = self._options | {"logprobs": True}
        request.parts = ((wire.encode(request.options)[:-1],), *request.parts[1:])
        request.key = hashlib.sha256(f"{request.key} logprobs".encode()).hexdigest()
        request.budget_s = (
            self._deadline.remaining_s + self._deadline.elapsed_s if self._deadline else math.inf
        )
        generated = ""
        with suppress(ModelFailure), self._deadline.paused() if self._deadline else nullcontext():
            generated = (await self._dispatcher.send(request)).completion.generated
        self.usage += request.usage
        names = [name for name, _ in written_calls(generated)]
        unknown = [f"unknown_tool:{safe_name(name)}" for name in names if name not in self._block.by_alias]
        # No token is shorter than a byte, so more tokens than the reasoning has bytes are something else.
        is_missing = completion.output_tokens > len(parsed.reasoning.encode()) + _TOKENS_OF_AN_EMPTY_REPLY
        return ["dropped_call", *unknown[:1]] if names or is_missing else []
