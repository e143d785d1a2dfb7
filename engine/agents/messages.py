"""Reads the messages and tools that a user's agent sends to the model, which are in OpenAI's form."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from vakra_engine.agents.protocol import Messages, Tools
from vakra_engine.models import Conversation, ModelReply, ToolCall
from vakra_engine.models.protocol import wire
from vakra_engine.store.records import PromptMessage
from vakra_engine.tool_runtime.protocol import Tool


class Message(Struct, frozen=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    calls: tuple[ToolCall, ...] = ()  # those that the assistant makes, or the one that a tool answers


class _TextPart(Struct):
    type: Literal["text"]
    text: str


class _CalledFunction(Struct):
    name: str
    arguments: str | dict[str, Any] = ""


class _SentCall(Struct):
    id: str
    function: _CalledFunction


class _SentMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_TextPart] | None = None
    tool_calls: list[_SentCall] | None = None
    tool_call_id: str = ""


class _OfferedFunction(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _SentTool(Struct):
    function: _OfferedFunction


def read_messages(given: Messages) -> tuple[Message, ...]:
    """Raises `ValueError`, which names the message at fault."""
    if isinstance(given, str):
        return (Message("user", given),)
    if not isinstance(given, Sequence) or not given:
        raise ValueError("the messages must be a text, or a list that is not empty")
    messages, calls = [], dict[str, ToolCall]()
    for place, each in enumerate(given):
        try:
            messages.append(message := _read_message(each, calls))
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"messages[{place}]: {error}") from None
        calls |= {call.id: call for call in message.calls}
    return tuple(messages)


def message_of(reply: ModelReply) -> Message:
    # The history holds `{}` for malformed arguments, since servers refuse them.
    calls = tuple(ToolCall(call.id, call.name, call.arguments) for call in reply.calls)
    return Message("assistant", reply.text, calls)


def read_tools(given: Tools) -> tuple[Tool, ...]:
    """Raises `ValueError`, which names the tool at fault."""
    tools = []
    for place, each in enumerate(given):
        try:
            tools.append(each if isinstance(each, Tool) else _read_tool(wire.encode(each)))
        except (TypeError, msgspec.MsgspecError) as error:
            raise ValueError(f"tools[{place}]: {error}") from None
    return tuple(tools)


def add_message(conversation: Conversation, message: Message) -> None:
    if message.role == "tool":
        conversation.add_result(message.calls[0], message.content)
    elif message.calls:
        conversation.add_calls(message.content, message.calls)
    else:
        add_text(conversation, message.role, message.content)


def add_text(conversation: Conversation, role: str, text: str) -> None:
    if role == "system":
        conversation.add_system(text)
    elif role == "user":
        conversation.add_user(text)
    else:
        conversation.add_assistant(text)


def _read_message(given: object, calls: Mapping[str, ToolCall]) -> Message:
    if isinstance(given, PromptMessage):
        return Message(given.role, given.content)
    if isinstance(given, ModelReply):
        return message_of(given)
    sent = msgspec.convert(given, _SentMessage)
    text = "\n".join(part.text for part in sent.content) if isinstance(sent.content, list) else sent.content
    if sent.role == "assistant":
        return Message("assistant", text or "", tuple(map(_read_call, sent.tool_calls or ())))
    if sent.role != "tool":
        return Message("user" if sent.role == "user" else "system", text or "")
    if sent.tool_call_id not in calls:
        raise ValueError(f"no earlier message makes a call with the id {sent.tool_call_id!r}")
    return Message("tool", text or "", (calls[sent.tool_call_id],))


def _read_call(sent: _SentCall) -> ToolCall:
    arguments = sent.function.arguments
    try:
        arguments = wire.decode(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        arguments = {}
    return ToolCall(sent.id, sent.function.name, wire.mapping(arguments))


@lru_cache(maxsize=4_096)  # encodings are memoised by a tool's identity
def _read_tool(encoded: bytes) -> Tool:
    function = msgspec.convert(json.loads(encoded), _SentTool).function
    return Tool(function.name, function.description or "", function.parameters or {}, "external")
