"""Speaks OpenAI's chat protocol to an agent's command, so that any framework can ask the run's model."""

import time
from typing import Any

from starlette.responses import Response

from vakra_engine.models import ModelFailure, ModelReply
from vakra_engine.models.protocol import wire

# Any value of these is served, and the one given here of the others.
_SERVED = ("messages", "tools", "model", "stream", "stream_options")
_USUAL = {"tool_choice": "auto", "n": 1, "parallel_tool_calls": True}


def unused_fields(request: dict[str, Any]) -> list[str]:
    """The fields of a request that do not reach the model, whose settings are the run's."""
    given = (name for name, value in request.items() if value is not None and value != _USUAL.get(name))
    return sorted(name[:100] for name in given if name not in _SERVED)


def completion(reply: ModelReply, model: str, *, stream: bool) -> Response:
    """The response to a request. A stream has the whole reply in one chunk."""
    calls = [
        {
            **({"index": index} if stream else {}),
            "id": call.id,
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": wire.encode(call.arguments).decode()
                if call.malformed is None
                else call.malformed,
            },
        }
        for index, call in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.text, **({"tool_calls": calls} if calls else {})}
    choice = {"delta" if stream else "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    used = reply.turn.usage
    body = wire.encode(
        {
            "id": f"chatcmpl-{time.time_ns()}",  # some frameworks merge messages that share an id
            "object": "chat.completion.chunk" if stream else "chat.completion",
            "created": int(time.time()),
            "model": model,
            "choices": [{"index": 0, **choice}],
            "usage": {
                "prompt_tokens": used.input_tokens,
                "completion_tokens": used.output_tokens,
                "total_tokens": used.input_tokens + used.output_tokens,
            },
        }
    )
    if stream:
        return Response(b"data: %b\n\ndata: [DONE]\n\n" % body, media_type="text/event-stream")
    return Response(body, media_type="application/json")


def refusal(error: Exception | str, status: int = 400) -> Response:
    """An error that clients do not retry: the engine has already retried what is worth it."""
    code = error.ending if isinstance(error, ModelFailure) else None
    fields = {
        "message": str(error),
        "type": "invalid_request_error",
        "code": "context_length_exceeded" if code == "context_overflow" else code,
    }
    return Response(wire.encode({"error": fields}), status, media_type="application/json")
