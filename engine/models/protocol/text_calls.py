"""Finds tool calls that a model wrote in its text, where the server should have parsed them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from vakra_engine.models.protocol import wire

WrittenCall = tuple[str, Any]  # a tool's name and its unparsed arguments
# These limits keep the search fast in a reply that starts thousands of calls and finishes none.
_MAX_SEARCHED = 100_000
_MAX_CANDIDATES = 64
_CALL_START = re.compile(
    r"<function=(?P<tagged>[^\s<>]{1,200})>"  # Llama, Qwen
    r"|\[TOOL_CALLS\]\s?(?P<mistral>[\w.-]{1,200})(?:\[ARGS\])?(?=\{)"
    r"|to=functions\.(?P<harmony>[\w.-]{1,200})[^{]{0,100}(?=\{)"
    r"|\{(?=\s{0,100}\")"
)
_PARAMETER = re.compile(r"<parameter=([^\s<>]{1,200})>")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_CALL_TAGS = ("<tool_call>", "<|tool_call|>", "[TOOL_CALLS]", "<|python_tag|>", "<function_call>")
_decoder = json.JSONDecoder(strict=False)


def has_call_tag(text: str) -> bool:
    """Whether the text has a tag that starts a call, even if no call can be read after it."""
    return any(tag in text for tag in _CALL_TAGS)


def written_calls(text: str) -> Iterator[WrittenCall]:
    text = text[:_MAX_SEARCHED]
    position = 0
    for _ in range(_MAX_CANDIDATES):
        if not (match := _CALL_START.search(text, position)):
            return
        position = match.end()
        if name := match["tagged"]:
            body = text[position:].partition("</function>")[0]
            position += len(body)
            yield name, _tagged_arguments(body)
            continue
        name = match["mistral"] or match["harmony"]
        try:
            value, end = _decoder.raw_decode(text, position if name else match.start())
            value = wire.tidy(value)
        except (ValueError, RecursionError):
            continue
        # An object that is not a call may contain calls, so the search goes on inside it.
        if call := (name, value) if name else _as_call(value):
            position = end
            yield call


def _as_call(value: dict[str, Any]) -> WrittenCall | None:
    name = value.get("name") or value.get("tool") or value.get("function")
    if isinstance(name, str):
        return next(((name, value[key]) for key in _ARGUMENT_KEYS if key in value), None)
    return None


def _tagged_arguments(body: str) -> Any:
    _, *pieces = _PARAMETER.split(body)
    if not pieces:
        return body.strip()
    values = (piece.partition("</parameter>")[0].strip("\n") for piece in pieces[1::2])
    return {name: _typed(value) for name, value in zip(pieces[::2], values, strict=True)}


def _typed(value: str) -> Any:
    try:
        return wire.decode(value)
    except ValueError:
        return value
