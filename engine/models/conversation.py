"""A conversation with a model: its history, and asking for the next reply."""

import hashlib
from collections.abc import Sequence
from typing import Any

from vakra_engine.data.helpers.deadline import Deadline
from vakra_engine.models.failures import ModelFailure
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.replies import ModelReply, ParsedMessage, ToolCall
from vakra_engine.models.protocol.tool_block import safe_name, tokens_in, tool_block
from vakra_engine.models.scheduling.dispatch import Answer, Dispatcher, Request
from vakra_engine.store.records import ModelTurn, Usage
from vakra_engine.tool_runtime.protocol import Tool

MAX_CALLS_IN_A_REPLY = 256


class Conversation:
    """Holds the messages so far, each encoded only once. Made by `Model.conversation`."""

    def __init__(
        self, dispatcher: Dispatcher, tools: Sequence[Tool], trial: int, task: str, deadline: Deadline | None
    ) -> None:
        self._dispatcher = dispatcher
        self._dialect = dispatcher.dialect
        self._deadline = deadline
        self._prefix = wire.encode(self._dialect.options(trial))[:-1]  # without its closing brace
        self._messages: list[bytes] = []
        self._size = 0
        self._hash = hashlib.sha256(b"%b%b" % (self._prefix, wire.encode([trial, task])))
        self._call_ids: set[str] = set()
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
        return self._read(answer, request.usage)

    def _add(self, message: dict[str, Any]) -> None:
        encoded = (b"," if self._messages else b"") + wire.encode(message)
        self._messages.append(encoded)
        self._size += len(encoded)
        self._hash.update(encoded)

    def _next_request(self) -> Request:
        key = self._hash.copy()
        key.update(self._block.digest)
        self._request = Request(
            parts=((self._prefix,), self._block.parts, (b',"messages":[', *self._messages, b"]}")),
            key=key.hexdigest(),
            estimated_tokens=self.estimated_tokens,
            server=self._request.server,
            may_be_cached=self._request.may_be_cached,
        )
        return self._request

    def _read(self, answer: Answer, usage: Usage) -> ModelReply:
        message = answer.completion.message or {}
        if isinstance(listed := message.get("tool_calls"), list) and len(listed) > MAX_CALLS_IN_A_REPLY:
            turn = ModelTurn("", "", answer.raw, (), usage, answer.latency_s, answer.cached)
            problem = f"The reply makes {len(listed):,} calls, and the limit is {MAX_CALLS_IN_A_REPLY}."
            raise ModelFailure("malformed_call", problem, turn)
        recover = self._dispatcher.settings.recover_text_calls
        parsed = ParsedMessage(message, self._block, self._dialect, self._call_ids, recover=recover)
        turn = ModelTurn(
            parsed.text,
            parsed.reasoning,
            answer.raw,
            tuple(parsed.repairs),
            usage,
            answer.latency_s,
            answer.cached,
        )
        if answer.completion.cut and all(call.malformed is not None for call in parsed.calls):
            raise ModelFailure("incomplete_reply", "The reply was cut off before the model finished.", turn)
        if parsed.reasoning_unclosed and not parsed.calls:
            raise ModelFailure("incomplete_reply", "The model never closed its reasoning.", turn)
        self._add(parsed.history())
        return ModelReply(turn, parsed.calls, parsed.text_calls)
