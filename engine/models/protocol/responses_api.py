"""Translates between Chat Completions, in which conversations are kept, and OpenAI's Responses API."""

from collections.abc import Iterator
from typing import Any

from vakra_engine.models.protocol.wire import mapping, text

# A message keeps the reply's own items under this field, since they must be sent back as they came.
OUTPUT_ITEMS = "output_items"


def from_chat_request(chat: dict[str, Any]) -> dict[str, Any]:
    # The server is not to store the conversation, so it must hand over the reasoning to be sent back.
    request = {"store": False, "include": ["reasoning.encrypted_content"], **chat}
    request["input"] = [item for message in request.pop("messages") for item in _input_items(message)]
    if "tools" in request:
        # Here tools are strict by default, which would make every optional argument required.
        request["tools"] = [
            {"type": "function", **tool["function"], "strict": False} for tool in request["tools"]
        ]
    for name in ("max_tokens", "max_completion_tokens"):
        if name in request:
            request["max_output_tokens"] = request.pop(name)
    if "reasoning_effort" in request:
        request["reasoning"] = {"effort": request.pop("reasoning_effort")} | mapping(request.get("reasoning"))
    if form := mapping(request.pop("response_format", None)):
        form = {"type": form.get("type"), **mapping(form.get("json_schema"))}
        request["text"] = {"format": form} | mapping(request.get("text"))
    return request


def _input_items(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if message["role"] == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": message["content"],
        }
        return
    # The calls are sent in their repaired form, each in the place of the item that it came from.
    calls = (
        {"type": "function_call", "call_id": call["id"]}
        | {name: call["function"][name] for name in ("name", "arguments")}
        for call in message.get("tool_calls", ())
    )
    items = message.get(OUTPUT_ITEMS, ())
    for item in items:
        yield item | next(calls, {}) if item.get("type") == "function_call" else item
    if not items and (message["content"] or "tool_calls" not in message):
        yield {"role": message["role"], "content": message["content"]}
    yield from calls


def as_chat_reply(reply: dict[str, Any]) -> dict[str, Any]:
    items = [item for item in reply["output"] if isinstance(item, dict)]
    said = [item for item in items if item.get("type") == "message"]
    thought = [item for item in items if item.get("type") == "reasoning"]
    final = [item for item in said if item.get("phase") != "commentary"]
    message = {
        "content": "\n".join("".join(_texts(item.get("content"))) for item in final or said),
        "reasoning": "\n".join(
            part for item in thought for field in ("summary", "content") for part in _texts(item.get(field))
        ),
        "tool_calls": [
            {"id": item.get("call_id"), "name": item.get("name"), "arguments": item.get("arguments")}
            for item in items
            if item.get("type") == "function_call"
        ],
        OUTPUT_ITEMS: items,
    }
    usage = mapping(reply.get("usage"))
    reason = mapping(reply.get("incomplete_details")).get("reason") or reply.get("status")
    return {
        "choices": [{"message": message if items else None, "finish_reason": reason}],
        "usage": usage
        | {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
            "completion_tokens_details": usage.get("output_tokens_details"),
        },
    }


def _texts(parts: Any) -> Iterator[str]:
    for part in map(mapping, parts if isinstance(parts, list) else ()):
        yield text(part.get("text") or part.get("refusal"))
