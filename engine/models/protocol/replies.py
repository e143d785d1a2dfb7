"""Reads a model's message into text, reasoning and calls, and notes each repair that it needed."""

import re
from typing import Any

from msgspec import Struct

from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import Dialect
from vakra_engine.models.protocol.text_calls import has_call_tag, written_calls
from vakra_engine.models.protocol.tool_block import ToolBlock, safe_name
from vakra_engine.models.protocol.wire import mapping
from vakra_engine.store.records import ModelTurn

_REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning|thought)>|\[(/?)THINK\]")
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
    text_calls: tuple[ToolCall, ...] = ()  # calls that the model wrote as text, which are not to be run

    @property
    def text(self) -> str:
        """What the model said, without its reasoning."""
        return self.turn.content


class ParsedMessage:
    """A model's message, split up. Its call ids are added to `used_ids`, those of the conversation so far."""

    def __init__(
        self,
        message: dict[str, Any],
        block: ToolBlock,
        dialect: Dialect,
        used_ids: set[str],
        *,
        recover: bool,
    ) -> None:
        self._block = block
        self._dialect = dialect
        self._used_ids = used_ids
        self._sent_calls: list[dict[str, Any]] = []
        self._message = message
        self.repairs: list[str] = []
        self.reasoning_unclosed = False
        self.text_calls: tuple[ToolCall, ...] = ()
        self.reasoning = wire.text(
            message.get("thinking") or message.get("reasoning_content") or message.get("reasoning")
        )
        self.text = self._without_reasoning(_content(message))
        listed = message.get("tool_calls") or message.get("function_call") or []
        self.calls = tuple(
            self._read_call(mapping(each)) for each in (listed if isinstance(listed, list) else [listed])
        )
        self._sent_text = self.text
        if not self.calls and block.size:
            self._find_text_calls(recover)

    def history(self) -> dict[str, Any]:
        """Return the message as it is to be sent back in later requests."""
        message = {
            "role": "assistant",
            "content": self._sent_text,
            **_unknown_fields(self._message, _NOT_ECHOED),
        }
        if self._sent_calls:
            message["tool_calls"] = self._sent_calls
        return message

    def _without_reasoning(self, content: str) -> str:
        said: list[str] = []
        thought: list[str] = []
        position = 0
        for tag in _REASONING_TAG.finditer(content):
            closes = bool(tag[1] or tag[2])
            # A template may open the tag in the prompt, so that the reply only closes it.
            (thought if closes or self.reasoning_unclosed else said).append(content[position : tag.start()])
            self.reasoning_unclosed, position = not closes, tag.end()
        if not position:
            return content
        (thought if self.reasoning_unclosed else said).append(content[position:])
        self.repairs.append("reasoning_in_text")
        self.reasoning = "\n".join(filter(None, (part.strip() for part in (self.reasoning, *thought))))
        return "".join(said).strip()

    def _find_text_calls(self, recover: bool) -> None:
        written = list(written_calls(self.text))
        if not written and not has_call_tag(self.text):
            return
        self.repairs.append("text_call")
        offered = [(name, raw) for name, raw in written if recover and name in self._block.by_alias]
        if offered:
            self.repairs.append("text_call_recovered")
            self._sent_text = ""
            self.calls = tuple(
                self._read_call({"id": self._new_id(), "name": name, "arguments": raw})
                for name, raw in offered
            )
        else:
            self.text_calls = tuple(self._tool_call("", name, *_arguments(raw)) for name, raw in written)

    def _read_call(self, listed: dict[str, Any]) -> ToolCall:
        function = mapping(listed.get("function")) or listed
        name = self._clean_name(wire.text(function.get("name")))
        arguments, malformed = _arguments(function.get("arguments"))
        if malformed is not None:
            self.repairs.append("malformed_arguments")
        call_id = wire.text(listed.get("id"))
        if not call_id or call_id in self._used_ids:
            call_id = self._new_id()
            self.repairs.append("call_id")
        self._used_ids.add(call_id)
        sent = {
            "name": name if name in self._block.by_alias else safe_name(name),
            "arguments": self._dialect.arguments(arguments),
            **_unknown_fields(function, _CALL_FIELDS),
        }
        self._sent_calls.append(
            {"id": call_id, "type": "function", "function": sent, **_unknown_fields(listed, _CALL_FIELDS)}
        )
        return self._tool_call(call_id, name, arguments, malformed)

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
        number = len(self._used_ids)
        while (call_id := f"call{number:05d}") in self._used_ids:
            number += 1
        return call_id


def _content(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(
            part if isinstance(part, str) else wire.text(mapping(part).get("text")) for part in content
        )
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
