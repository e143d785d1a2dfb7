"""A scripted model server on loopback, for faults and load. It speaks Ollama's protocol and OpenAI's.

with ModelServer(Script(turns=[call("get_city", name="Oslo"), say("Norway")])) as server:
    vakra("run", "--provider", "openai", "--base-url", server.url + "/v1", ...)
"""

import asyncio
import json
import random
import socket
import struct
import subprocess
import sys
import threading
import time
import urllib.request
from collections import Counter, deque
from pathlib import Path

import msgspec
from msgspec import Struct

FAULTS = ("429", "500", "reset", "hang", "cut")
MODEL = "scripted"


class Turn(Struct):
    """One reply: a message in either protocol, an exact body, or a fault."""

    content: str = ""
    calls: list[tuple[str, object]] = []
    status: int = 200
    body: object = None
    headers: dict[str, str] = {}
    fault: str | None = None  # one of FAULTS, or "endless"
    latency_s: float | None = None


def say(content):
    return Turn(content)


def call(tool, arguments=None, /, **named):
    return Turn(calls=[(tool, named if arguments is None else arguments)])


def raw(body, status=200, **headers):
    """Exactly this body: text, or a value to send as JSON."""
    return Turn(
        status=status, body=body, headers={name.replace("_", "-"): str(v) for name, v in headers.items()}
    )


class Script(Struct):
    """A request gets the turn after as many as it already holds. The last turn repeats."""

    turns: list[Turn] = msgspec.field(default_factory=lambda: [say("done")])
    by_question: dict[str, list[Turn]] = {}  # the last user message, or a part of it
    latency_s: float = 0.0
    capacity: int | None = None  # requests past it wait, or get 429 with `reject_past_capacity`
    reject_past_capacity: bool = False
    retry_after: str | None = None
    fault_rate: float = 0.0
    faults: tuple[str, ...] = FAULTS
    seed: int = 0
    models: tuple[str, ...] = (MODEL,)  # what Ollama lists
    any_model: bool = True  # whether it also answers to other names
    digest: str = "5c71"
    load_s: float = 0.0
    control_fault_rate: float = 0.0  # of the requests that describe, load and unload the model
    context_length: int = 131_072
    routes: dict[str, list[Turn]] = {}  # exact replies on other routes than chat, in order; the last repeats


class _Message(Struct):
    role: str = ""
    content: object = None


class _Chat(Struct):
    model: str = ""
    messages: list[_Message] = []


class _Connection(asyncio.Protocol):
    """Bare HTTP/1.1, since a framework would cost more than the client under test."""

    def __init__(self, service):
        self.service = service
        self.buffer = b""
        self.head = None

    def connection_made(self, transport):
        self.transport = transport
        self.service.connections.add(self)

    def connection_lost(self, error):
        self.service.connections.discard(self)

    def data_received(self, data):
        self.buffer += data
        if self.head is None:
            head, ended, rest = self.buffer.partition(b"\r\n\r\n")
            if not ended:
                return
            first, *lines = head.decode("latin-1").split("\r\n")
            headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
            self.head, self.buffer = (first.split()[1], headers), rest
        path, headers = self.head
        if len(self.buffer) >= int(headers.get("content-length", 0)):
            body, self.buffer, self.head = self.buffer, b"", None
            self.service.handle(self, path, headers, body)

    def send(self, status, body, headers=None, *, cut=False):
        if not isinstance(body, bytes):
            body = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
        extra = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
        extra += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        head = f"HTTP/1.1 {status} X\r\n{extra}\r\n"
        if not self.transport.is_closing():
            self.transport.write(head.encode() + (body[: len(body) // 2] if cut else body))
        if cut:
            self.transport.close()

    def reset(self):
        if not self.transport.is_closing():
            linger = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.transport.abort()

    def stream_for_ever(self, start=b'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{"content": "'):
        if not self.transport.is_closing():
            self.transport.write(start + b"la " * 200_000)
            asyncio.get_running_loop().call_later(0.005, self.stream_for_ever, b"")


class _Service:
    def __init__(self, script, respond=None, log=None):
        self.script = script
        self.respond = respond
        self.log = log
        self.random = random.Random(script.seed)
        self.connections = set()
        self.queue = deque()
        self.working = 0
        self.counts = Counter(requests=0, answered=0, faults=0, rejected=0, peak_in_flight=0, busy_s=0.0)
        self.events = []

    async def listen(self, port):
        loop = asyncio.get_running_loop()
        self.listener = await loop.create_server(lambda: _Connection(self), "127.0.0.1", port, backlog=16_384)
        return self.listener.sockets[0].getsockname()[1]

    async def stop(self):
        self.listener.close()
        for connection in list(self.connections):
            connection.transport.abort()
        await asyncio.sleep(0)

    def handle(self, connection, path, headers, body):
        route = path.partition("?")[0]
        if not route.endswith(("/api/chat", "/chat/completions", "/responses")):
            self.control(connection, route, json.loads(body or "{}"))
            return
        self.counts["requests"] += 1
        self.counts.setdefault("first_request_at", time.time())
        if self.log is not None:
            self.log.append(Received(path, headers, body, time.monotonic()))
        script = self.script
        if script.reject_past_capacity and self.working >= script.capacity:
            self.counts["rejected"] += 1
            self.fail(connection, "429")
        elif self.random.random() < script.fault_rate:
            self.counts["faults"] += 1
            self.fail(connection, self.random.choice(script.faults))
        else:
            self.queue.append((connection, route.endswith("/api/chat"), self.choose(body), len(body)))
            in_flight = self.working + len(self.queue)
            self.counts["peak_in_flight"] = max(self.counts["peak_in_flight"], in_flight)
            self.start_work()

    def choose(self, body):
        if self.respond:
            return self.respond(json.loads(body))
        chat = msgspec.json.decode(body, type=_Chat)
        if not self.knows(chat.model):
            return raw({"error": f"model '{chat.model}' not found"}, 404)
        asked = max((i for i, message in enumerate(chat.messages) if message.role == "user"), default=0)
        question = str(chat.messages[asked].content) if chat.messages else ""
        scripts = self.script.by_question
        turns = scripts.get(question) or next(
            (each for part, each in scripts.items() if part in question), None
        )
        turns = turns or self.script.turns
        return turns[
            min(sum(message.role == "assistant" for message in chat.messages[asked:]), len(turns) - 1)
        ]

    def knows(self, model):
        return self.script.any_model or model in self.script.models

    def start_work(self):
        while self.queue and self.working < (self.script.capacity or sys.maxsize):
            connection, ollama, turn, size = self.queue.popleft()
            if connection.transport.is_closing():
                continue
            latency = self.script.latency_s if turn.latency_s is None else turn.latency_s
            if latency:
                self.working += 1
                work = (connection, ollama, turn, size, time.monotonic())
                asyncio.get_running_loop().call_later(latency, self.finish_work, *work)
            else:
                self.answer(connection, ollama, turn, size, 0.0)

    def finish_work(self, connection, ollama, turn, size, started):
        self.working -= 1
        self.answer(connection, ollama, turn, size, time.monotonic() - started)
        self.start_work()

    def answer(self, connection, ollama, turn, size, work_s):
        self.counts["answered"] += 1
        self.counts["busy_s"] += work_s
        self.counts["last_reply_at"] = time.time()
        if turn.fault:
            self.fail(connection, turn.fault)
        elif turn.body is not None:
            connection.send(turn.status, turn.body, turn.headers)
        else:
            ids = (f"call_{self.counts['answered']}_{index}" for index in range(len(turn.calls)))
            connection.send(200, (_ollama_reply if ollama else _openai_reply)(turn, ids, size // 4, work_s))

    def fail(self, connection, fault):
        if fault == "429":
            headers = {"Retry-After": self.script.retry_after} if self.script.retry_after else {}
            connection.send(429, {"error": {"message": "Rate limit reached"}}, headers)
        elif fault == "500":
            connection.send(500, {"error": {"message": "Internal error"}})
        elif fault == "cut":
            connection.send(200, _openai_reply(say("never seen whole"), [], 0, 0), cut=True)
        elif fault == "reset":
            connection.reset()
        elif fault == "endless":
            connection.stream_for_ever()

    def control(self, connection, route, body):
        script = self.script
        details = {"quantization_level": "Q4_K_M", "parameter_size": "8.0B"}
        if (
            script.control_fault_rate
            and route != "/stats"
            and self.random.random() < script.control_fault_rate
        ):
            self.fail(connection, self.random.choice(script.faults))
        elif turns := script.routes.get(route):
            turn = turns.pop(0) if len(turns) > 1 else turns[0]
            connection.send(turn.status, turn.body, turn.headers)
        elif "model" in body and not self.knows(body["model"]):
            connection.send(404, {"error": f"model '{body['model']}' not found"})
        elif route == "/api/generate":
            unloads = body.get("keep_alive") == 0
            self.events.append(["unload" if unloads else "load", body["model"]])
            delay = 0 if unloads else script.load_s
            asyncio.get_running_loop().call_later(delay, connection.send, 200, {"done": True})
        else:
            replies = {
                "/stats": {**self.counts, "events": self.events},
                "/api/version": {"version": "0.24.0"},
                "/api/tags": {
                    "models": [{"name": name, "digest": self.digest(name)} for name in script.models]
                },
                "/api/show": {
                    "details": details,
                    "capabilities": ["completion", "tools"],
                    "model_info": {
                        "general.architecture": "llama",
                        "llama.context_length": script.context_length,
                    },
                },
                "/v1/models": {"data": [{"id": name} for name in script.models]},
            }
            connection.send(*((200, replies[route]) if route in replies else (404, "404 page not found")))

    def digest(self, name):
        return f"{self.script.digest}{name.encode().hex()}"


def _ollama_reply(turn, ids, prompt_tokens, work_s):
    message = {"role": "assistant", "content": turn.content}
    if turn.calls:
        message["tool_calls"] = [
            {"id": call_id, "function": {"name": name, "arguments": arguments}}
            for call_id, (name, arguments) in zip(ids, turn.calls, strict=True)
        ]
    usage = {"prompt_eval_count": prompt_tokens, "eval_count": 10, "eval_duration": int(work_s * 1e9)}
    return {"message": message, "done": True, "done_reason": "stop", **usage}


def _openai_reply(turn, ids, prompt_tokens, work_s):
    message = {"role": "assistant", "content": turn.content}
    if turn.calls:
        message["tool_calls"] = [
            {
                "id": call_id,
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": given if isinstance(given, str) else json.dumps(given),
                },
            }
            for call_id, (name, given) in zip(ids, turn.calls, strict=True)
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if turn.calls else "stop"}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 10, "total_tokens": prompt_tokens + 10}
    return {"model": MODEL, "choices": [choice], "usage": usage}


class Received(Struct):
    path: str
    headers: dict[str, str]
    body: bytes
    at: float


class ModelServer:
    """Serves a script from a thread, or from another process where the client's CPU is measured."""

    def __init__(self, script=None, *, respond=None, process=False, port=0):
        self.script = script or Script()
        self.port = port
        self.received = []
        self._service = None if process else _Service(self.script, respond, self.received)

    def __enter__(self):
        if self._service:
            self._loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            self._thread.start()
            self.port = asyncio.run_coroutine_threadsafe(self._service.listen(self.port), self._loop).result()
        else:
            command = [sys.executable, "-P", str(Path(__file__)), str(self.port)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self._process.stdin.write(msgspec.json.encode(self.script) + b"\n")
            self._process.stdin.flush()
            self.port = int(self._process.stdout.readline())
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if not self._service:
            self._process.kill()
            self._process.__exit__(None, None, None)
        elif not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._service.stop(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    @property
    def requests(self):
        """The body of every chat request so far. Not kept by a server in another process."""
        return [json.loads(each.body) for each in self.received]

    def stats(self):
        """Counts of chat requests, seconds spent working, and Ollama's loads and unloads as `events`."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/stats") as reply:
            return json.load(reply)

    def base_url(self, provider):
        return self.url if provider == "ollama" else f"{self.url}/v1"

    def settings(self, provider="openai", **overrides):
        from vakra_engine.models import ModelSettings

        defaults = {"model": MODEL, "base_urls": (self.base_url(provider),), "cache": False}
        return ModelSettings(provider=provider, **defaults | overrides)

    def flags(self, provider="openai"):
        return ["--provider", provider, "--model", MODEL, "--base-url", self.base_url(provider)]


async def _serve_until_parent_leaves(script, port):
    print(await _Service(script).listen(port), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    import gc
    import resource

    import uvloop

    gc.set_threshold(8_000, 1, 10_000)  # after a long pause it would answer thousands of requests at once
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65_536),) * 2
    )
    uvloop.run(
        _serve_until_parent_leaves(msgspec.json.decode(sys.stdin.readline(), type=Script), int(sys.argv[1]))
    )
