"""Reads a model's message into text, reasoning and calls, and notes each repair that it needed."""

import re
from typing import Any

from msgspec import Struct

from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import Dialect
from vakra_engine.models.protocol.reasoning import split_reasoning
from vakra_engine.models.protocol.responses_api import OUTPUT_ITEMS
from vakra_engine.models.protocol.text_calls import (
    WrittenCall,
    calls_to_offered_tools,
    has_call_tag,
    written_calls,
)
from vakra_engine.models.protocol.tool_block import ToolBlock, safe_name
from vakra_engine.models.protocol.wire import mapping
from vakra_engine.store.records import ModelTurn

_CONTROL_TOKEN = re.compile(
    r"<[|｜][^<>]{0,40}[|｜]>|</?(?:tool_call|s|end_of_turn)>|\[(?:TOOL_CALLS|ARGS)\]"
)
# Other fields are sent back unchanged: some servers refuse a history that lacks the signatures they added.
_NOT_ECHOED = frozenset(("role", "content", "tool_calls", "function_call", "annotations", "refusal", "audio"))
_CALL_FIELDS = frozenset(("id", "type", "function", "index", "name", "arguments"))


class ToolCall(Struct, frozen=True):
    id: str  # unique in its conversation
    name: str  # the tool's own name, whatever alias the server saw
    arguments: dict[str, Any]
    malformed: str | None = None  # the raw arguments, where they could not be read


class ModelReply(Struct, frozen=True):
    turn: ModelTurn
    calls: tuple[ToolCall, ...] = ()
    text_calls: tuple[ToolCall, ...] = ()  # calls in its text, in the forms that upstream's fallback runs

    @property
    def text(self) -> str:
        """What the model said, without its reasoning."""
        return self.turn.content


class ParsedMessage:
    """A model's message, split up. Its calls are added to `made`, those of the conversation by their ids."""

    def __init__(
        self,
        message: dict[str, Any],
        block: ToolBlock,
        dialect: Dialect,
        made: dict[str, ToolCall],
        *,
        recover: bool = False,
        is_cut: bool = False,
    ) -> None:
        self._block = block
        self._dialect = dialect
        self._made = made
        self._sent_calls: list[dict[str, Any]] = []
        self._message = message
        self.repairs: list[str] = []
        self.text_calls: tuple[ToolCall, ...] = ()
        split = split_reasoning(_content(message))
        if split.marked:
            self.repairs.append("reasoning_in_text")
        self.text, self.reasoning_unclosed = split.answer, split.unclosed
        self.reasoning = "\n".join(filter(None, (_reasoning(message), split.reasoning)))
        listed = message.get("tool_calls") or message.get("function_call") or []
        self.calls = tuple(
            self._read_call(mapping(each)) for each in (listed if isinstance(listed, list) else [listed])
        )
        self._sent_text = self.text
        if not self.calls and block.size:
            self._find_text_calls(recover, is_cut)

    def history(self) -> dict[str, Any]:
        """Return the message as it is to be sent back in later requests."""
        message = {
            "role": "assistant",
            "content": self._sent_text,
            **_unknown_fields(self._message, _NOT_ECHOED),
        }
        if OUTPUT_ITEMS in message:
            message.pop("reasoning", None)  # the items hold it
        if self._sent_calls:
            message["tool_calls"] = self._sent_calls
        return message

    def _find_text_calls(self, recover: bool, is_cut: bool) -> None:
        in_text = list(written_calls(self.text))
        offered = calls_to_offered_tools(self.text, self._block)
        has_tag = has_call_tag(self.text)
        is_prose = not has_tag and self.text.lstrip()[:1].isalnum()
        if is_prose and offered and all(map(self._was_made, offered)):
            return  # an answer that says which calls it rests on
        if not (in_text or offered or has_tag or is_cut):
            # A model rehearses calls as it thinks. One is meant if it has a call's tag, or nothing follows.
            if not self.text.strip() or has_call_tag(self.reasoning):
                offered = calls_to_offered_tools(self.reasoning, self._block)
            if self.text.strip():
                offered = [call for call in offered if not self._was_made(call)]
            else:
                has_tag = has_call_tag(self.reasoning)
        if not (in_text or offered or has_tag):
            return
        self.repairs.append("text_call")
        if recover and offered:
            self.repairs.append("text_call_recovered")
            self._sent_text = ""
            self.calls = tuple(
                self._read_call({"id": self._new_id(), "name": name, "arguments": raw})
                for name, raw in offered
            )
        else:
            self.text_calls = tuple(self._tool_call("", name, *_arguments(raw)) for name, raw in in_text)

    def _was_made(self, written: WrittenCall) -> bool:
        call = self._tool_call("", written[0], *_arguments(written[1]))
        return any((made.name, made.arguments) == (call.name, call.arguments) for made in self._made.values())

    def _read_call(self, listed: dict[str, Any]) -> ToolCall:
        function = mapping(listed.get("function")) or listed
        name = self._clean_name(wire.text(function.get("name")))
        arguments, malformed = _arguments(function.get("arguments"))
        if malformed is not None:
            self.repairs.append("malformed_arguments")
        call_id = wire.text(listed.get("id"))
        if not call_id or call_id in self._made:
            call_id = self._new_id()
            self.repairs.append("call_id")
        sent = {
            "name": name if name in self._block.by_alias else safe_name(name),
            "arguments": self._dialect.arguments(arguments),
            **_unknown_fields(function, _CALL_FIELDS),
        }
        self._sent_calls.append(
            {"id": call_id, "type": "function", "function": sent, **_unknown_fields(listed, _CALL_FIELDS)}
        )
        call = self._made[call_id] = self._tool_call(call_id, name, arguments, malformed)
        return call

    def _tool_call(
        self, call_id: str, name: str, arguments: dict[str, Any], malformed: str | None
    ) -> ToolCall:
        """Build the call with the tool's real names in place of their aliases."""
        if offered := self._block.by_alias.get(name):
            return ToolCall(call_id, offered.tool.name, offered.restore_names(arguments), malformed)
        return ToolCall(call_id, name, arguments, malformed)

    def _clean_name(self, name: str) -> str:
        if name in self._block.by_alias:
            return name
        pieces = [
            piece.strip().removeprefix("to=").removeprefix("functions.")
            for piece in _CONTROL_TOKEN.split(name)
        ]
        clean = next((piece for piece in pieces if piece in self._block.by_alias), None)
        if clean is None and len(pieces) > 1:
            clean = next(filter(None, pieces), "")
        if clean is None:
            return name
        self.repairs.append("control_token")
        return clean

    def _new_id(self) -> str:
        # Not random, so that a rerun sends the same request. Mistral requires nine letters or digits.
        number = len(self._made)
        while (call_id := f"call{number:05d}") in self._made:
            number += 1
        return call_id


def _reasoning(message: dict[str, Any]) -> str:
    """Return the reasoning that the server has set apart, in a field or as parts of the content."""
    for field in ("thinking", "reasoning_content", "reasoning", "reasoning_text", "reasoning_details"):
        if field in message and (reasoning := _text_of(message[field])):
            return reasoning
    content = message.get("content")
    return _text_of(list(filter(_is_thought, content))) if isinstance(content, list) else ""


def _is_thought(part: Any) -> bool:
    kind = wire.text(mapping(part).get("type"))
    return "think" in kind or "reasoning" in kind or bool(mapping(part).get("thought"))


def _text_of(value: Any, levels: int = 4) -> str:
    """Join the text of a string, a part, or a list of parts, which Mistral nests."""
    if not levels or not isinstance(value, list | dict):
        return wire.text(value)
    if isinstance(value, dict):
        return _text_of(value.get("text") or value.get("thinking") or value.get("summary"), levels - 1)
    return "".join(_text_of(part, levels - 1) for part in value)


def _content(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return _text_of([part for part in content if not _is_thought(part)])
    if content is None:
        return wire.text(message.get("refusal"))
    return content if isinstance(content, str) else _as_text(content)


def _arguments(raw: Any) -> tuple[dict[str, Any], str | None]:
    """Parse a call's arguments. If they are not a JSON object, return `{}` and their text."""
    value = raw
    try:
        for _ in range(2):  # some servers encode the string twice
            if isinstance(value, str):
                value = wire.decode(value) if value.strip() else None
    except ValueError:
        return {}, raw
    if value is None or value == []:
        return {}, None
    if isinstance(value, dict) and not wire.too_deep(value):
        return value, None
    return {}, raw if isinstance(raw, str) else _as_text(raw)


def _as_text(value: Any) -> str:
    return "(nested too deeply)" if wire.too_deep(value) else wire.encode(value).decode()


def _unknown_fields(fields: dict[str, Any], known: frozenset[str]) -> dict[str, Any]:
    if known.issuperset(fields):
        return {}
    return {
        name: value
        for name, value in fields.items()
        if name not in known and value and not wire.too_deep(value)
    }
