"""A scripted model server whose slots each cache one prompt, as llama.cpp's and Ollama's do."""

import json
import time

import numpy as np

from tests.support.model_server import ModelServer, Script, Turn

SECONDS_FOR_A_CHARACTER = 1e-7


def rendered(request):
    """A request as most chat templates lay it out: system text, then tools, then the conversation."""
    messages = request["messages"]
    system = [message["content"] for message in messages if message["role"] == "system"]
    rest = [
        [each["role"], each.get("content"), [call["function"] for call in each.get("tool_calls", ())]]
        for each in messages
        if each["role"] != "system"
    ]
    parts = [*system, *(json.dumps(each, separators=",:") for each in (*request.get("tools", ()), *rest))]
    return np.frombuffer("\n".join(parts).encode("ascii", "replace"), np.uint8)


def shared_length(one, other):
    length = min(len(one), len(other))
    differs = one[:length] != other[:length]
    return int(differs.argmax()) if differs.any() else length


class CachingServer(ModelServer):
    """Counts the characters that it had not cached. It speaks OpenAI's protocol.

    `script` is a `Script` with `by_question`. A request takes the idle slot that has most of it, or waits
    for the first to be free. With `timings`, replies say how long they took, as llama.cpp's do.
    """

    def __init__(self, script, slots=1, latency_s=0.0, timings=True):
        super().__init__(Script(), respond=self._respond)
        self._service.log = None
        self._turns, self._latency_s, self._timings = script.by_question, latency_s, timings
        self._prompts = [np.empty(0, np.uint8)] * slots
        self._free_at = [0.0] * slots
        self.unseen = []  # for each request

    def _respond(self, request):
        now, prompt = time.monotonic(), rendered(request)
        cached = [shared_length(prompt, held) for held in self._prompts]
        slot = min(range(len(cached)), key=lambda at: (max(self._free_at[at], now), -cached[at]))
        unseen = len(prompt) - cached[slot]
        work_s = self._latency_s and self._latency_s + unseen * SECONDS_FOR_A_CHARACTER
        self._prompts[slot], self._free_at[slot] = prompt, max(self._free_at[slot], now) + work_s
        self.unseen.append(unseen)
        body = self._reply(request["messages"], len(prompt))
        if self._timings and work_s:
            body["timings"] = {
                "cache_n": cached[slot] // 4,
                "prompt_ms": 1000 * (work_s - self._latency_s),
                "predicted_ms": 1000 * self._latency_s,
            }
        return Turn(body=body, latency_s=self._free_at[slot] - now)

    def _reply(self, messages, characters):
        asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
        text = messages[asked]["content"]
        # A starting table or a policy may come before the question.
        turns = self._turns.get(text) or self._turns.get(text.rpartition("\n\n")[2])
        turns = turns or next(each for question, each in self._turns.items() if text.endswith(question))
        turn = turns[sum(message["role"] == "assistant" for message in messages[asked:])]
        calls = [
            {
                "id": f"call_{len(messages)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for name, given in turn.calls
        ]
        message = {"role": "assistant", "content": turn.content} | ({"tool_calls": calls} if calls else {})
        return {
            "choices": [{"message": message, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {"prompt_tokens": characters // 4, "completion_tokens": 10},
        }
