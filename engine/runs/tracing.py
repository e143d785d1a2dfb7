"""Sends a trace of each task to an OTLP/HTTP address, in OpenInference's conventions.

Spans are made from finished results, in the process that stores them. OpenTelemetry's SDK is not used: it
takes addresses, headers and proxies from the environment, and drops spans when a run is fast.
"""

import json
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import chain
from typing import Any

import aiohttp
import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from yarl import URL

from vakra_engine.agents.episode import Timing
from vakra_engine.agents.messages import Message
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.models import ToolCall
from vakra_engine.models.credentials import read_key
from vakra_engine.reports.wording import counted
from vakra_engine.runs.task_runner import TaskResult
from vakra_engine.store.info import RunInfo
from vakra_engine.store.records import ModelTurn, Step
from vakra_engine.store.shown import Shown, Unpacker
from vakra_engine.tool_runtime.protocol import Tool

MAX_TEXT_CHARS = 32_000  # of one attribute
MAX_MESSAGES = 64  # of one turn's request
_BATCH_BYTES = 2**20
_MAX_WAITING = 256  # results; past that the run waits for the collector
_RETRY_WAITS_S = (0.5, 2.0)
_RETRIED = (429, 502, 503, 504)
_TIMEOUT_S = 10
_PAUSE_S = 60  # after a failure, so that a collector that is down does not slow the run
_LAST_SEND_S = 1  # after Ctrl-C
_log = logging.getLogger(__name__)

_Attributes = dict[str, Any]


def check_endpoint(endpoint: str) -> None:
    """Refuse an address that is not one, or that holds a key: a run's options are stored with it."""
    try:
        url = URL(endpoint)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password or url.query:
        raise VakraError(
            "--phoenix-endpoint must be an http or https address, without a password or a query.",
            "Write it like http://localhost:6006/v1/traces, and put any key in PHOENIX_API_KEY.",
        )


@asynccontextmanager
async def open_tracer(
    endpoint: str, project: str, info: RunInfo
) -> AsyncIterator[Callable[[TaskResult], Awaitable[None]]]:
    """Give a function that queues a result's trace. A collector that fails never fails the run."""
    headers = {"Content-Type": "application/x-protobuf"}
    if key := read_key("PHOENIX_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    queue, waiting = anyio.create_memory_object_stream[TaskResult](_MAX_WAITING)
    timeout = aiohttp.ClientTimeout(_TIMEOUT_S)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session, task_group() as group:
        exporter = _Exporter(session, URL(endpoint), project, info)
        group.start_soon(exporter.send_all, waiting)
        try:
            with queue:
                yield queue.send
        except BaseException:
            exporter.scope.deadline = anyio.current_time() + _LAST_SEND_S
            raise


class _Exporter:
    def __init__(self, session: aiohttp.ClientSession, url: URL, project: str, info: RunInfo) -> None:
        self.scope = anyio.CancelScope(shield=True)
        self._session = session
        self._url = url
        self._resource = {"service.name": "vakra-engine", "openinference.project.name": project}
        self._info = info
        self._paused_until = 0.0
        self._unsent = 0

    async def send_all(self, waiting: MemoryObjectReceiveStream[TaskResult]) -> None:
        """Send whatever has gathered during the last request, until the queue closes."""
        with self.scope, waiting:
            async for first in waiting:
                if time.monotonic() < self._paused_until:
                    self._unsent += 1
                    continue
                results = [first, *(waiting.receive_nowait() for _ in range(_ready(waiting)))]
                for request in self._requests(results):
                    if problem := await self._post(request):
                        self._pause(problem)
                        self._unsent += len(results)
                        break
        if self._unsent:
            _log.warning("The traces of %s did not reach %s.", counted(self._unsent, "task"), self._url)

    def _requests(self, results: Sequence[TaskResult]) -> Iterator[bytes]:
        spans = (span for result in results for span in _spans(result, self._info))
        for first in spans:
            request, size = ExportTraceServiceRequest(), 0
            of_run = request.resource_spans.add(resource={"attributes": _key_values(self._resource)})
            batch = of_run.scope_spans.add(scope={"name": "vakra_engine"}).spans
            for span in chain([first], spans):
                batch.append(span)
                if (size := size + span.ByteSize()) > _BATCH_BYTES:
                    break
            yield request.SerializeToString()

    def _pause(self, problem: str) -> None:
        if not self._unsent:
            _log.warning(
                "Traces cannot be sent to %s: %s. The run goes on. Check that the collector is running, "
                "and that --phoenix-endpoint is its whole address, which usually ends in /v1/traces.",
                self._url,
                problem,
            )
        self._paused_until = time.monotonic() + _PAUSE_S

    async def _post(self, body: bytes) -> str:
        """Send one request, and return what went wrong, if anything."""
        for wait_s in (0, *_RETRY_WAITS_S):
            await anyio.sleep(wait_s)
            try:
                async with self._session.post(self._url, data=body, allow_redirects=False) as response:
                    problem = "" if 200 <= response.status < 300 else f"it answers {response.status}"
                    if response.status not in _RETRIED:
                        break
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = "it does not answer" if isinstance(error, TimeoutError) else "it cannot be reached"
        return problem


def _ready(waiting: MemoryObjectReceiveStream[TaskResult]) -> int:
    return waiting.statistics().current_buffer_used


def _spans(result: TaskResult, info: RunInfo) -> Iterator[Span]:
    """A span for the task, and within it one for each turn and each call."""
    trajectory, verdict, now = result.trajectory, result.verdict, time.time_ns()
    key, timings, shown = trajectory.key, result.timings, _shown(result)
    trace, root = os.urandom(16), os.urandom(8)

    def span(name: str, timing: Timing, attributes: _Attributes, error: str = "") -> Span:
        is_root = timing.kind == "task"
        return Span(
            trace_id=trace,
            span_id=root if is_root else os.urandom(8),
            parent_span_id=b"" if is_root else root,
            name=_text(name[:200]),
            kind=Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=timing.start_ns,
            end_time_unix_nano=timing.end_ns,
            attributes=_key_values(attributes),
            status=Status(
                code=Status.STATUS_CODE_ERROR if error else Status.STATUS_CODE_OK, message=_text(error)
            ),
        )

    metadata = {
        "run": info.label,
        "capability_id": key.capability_id,
        "domain": key.domain,
        "uuid": key.uuid,
        "trial": trajectory.trial,
        "verdict": verdict.outcome,
        "cause": verdict.cause,
        "evidence": verdict.evidence.summary if verdict.evidence else None,
    }
    of_task = {
        "openinference.span.kind": "AGENT",
        "agent.name": info.label,
        "input.value": trajectory.query,
        "output.value": trajectory.answer,
        "metadata": json.dumps(metadata),
    }
    whole = next(chain(_of_kind(timings, "task"), [Timing("task", now, now)]))
    yield span(f"{key.domain} {key.uuid}", whole, of_task, trajectory.error)

    history = [Message(message.role, message.content) for message in shown.prompt]
    steps_by_turn: dict[int, list[Message]] = {}
    for at, step in enumerate(trajectory.steps):
        call = ToolCall(f"call{at:05d}", step.name, step.arguments, step.malformed)
        steps_by_turn.setdefault(step.turn, []).append(Message("tool", step.response, (call,)))
    for at, (turn, timing) in enumerate(zip(trajectory.turns, _of_kind(timings, "turn"), strict=False)):
        results = steps_by_turn.get(at, [])
        said = Message("assistant", turn.content, tuple(each.calls[0] for each in results))
        asked = history if timing.messages is None else timing.messages
        # Every turn has the same tools, and a long list of them would be most of the trace.
        yield span(
            info.model or "model", timing, _of_turn(turn, asked, said, () if at else shown.tools, info)
        )
        history += [said, *results]

    tools = {tool.name: tool for tool in shown.tools}
    for step, timing in zip(trajectory.steps, _of_kind(timings, "step"), strict=False):
        yield span(
            step.name, timing, _of_step(step, tools.get(step.name)), step.response if step.failed else ""
        )


def _of_kind(timings: Sequence[Timing], kind: str) -> Iterator[Timing]:
    return (timing for timing in timings if timing.kind == kind)


def _shown(result: TaskResult) -> Shown:
    if (packed := result.shown) is None:
        return Shown("", (), ())
    parts = dict((*packed.texts, packed.tool_list, *packed.tools))
    return Unpacker(parts.__getitem__).unpack(packed.body)


def _of_turn(
    turn: ModelTurn, asked: Sequence[Message], said: Message, tools: Sequence[Tool], info: RunInfo
) -> _Attributes:
    usage = turn.usage
    attributes: _Attributes = {
        "openinference.span.kind": "LLM",
        "llm.model_name": info.model,
        "llm.provider": info.provider,
        "llm.token_count.prompt": usage.input_tokens,
        "llm.token_count.completion": usage.output_tokens,
        "llm.token_count.total": usage.input_tokens + usage.output_tokens,
        "llm.token_count.prompt_details.cache_read": usage.cached_tokens or None,
        "llm.token_count.completion_details.reasoning": usage.reasoning_tokens or None,
        "llm.cost.total": usage.cost,
        "input.value": asked[-1].content if asked else None,
        "output.value": turn.content,
        "metadata": json.dumps({"cached": turn.cached, "reasoning": turn.reasoning[: MAX_TEXT_CHARS // 8]}),
        **_of_message("llm.output_messages.0", said),
    }
    for at, message in enumerate(asked[-MAX_MESSAGES:]):
        attributes |= _of_message(f"llm.input_messages.{at}", message)
    for at, tool in enumerate(tools):
        function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        attributes[f"llm.tools.{at}.tool.json_schema"] = json.dumps(
            {"type": "function", "function": function}
        )
    return attributes


def _of_message(prefix: str, message: Message) -> _Attributes:
    fields: _Attributes = {"role": message.role, "content": message.content}
    for at, call in enumerate(message.calls):
        if message.role == "tool":
            fields["tool_call_id"] = call.id
        else:
            fields[f"tool_calls.{at}.tool_call.id"] = call.id
            fields[f"tool_calls.{at}.tool_call.function.name"] = call.name
            fields[f"tool_calls.{at}.tool_call.function.arguments"] = call.malformed or json.dumps(
                call.arguments
            )
    return {f"{prefix}.message.{name}": value for name, value in fields.items()}


def _of_step(step: Step, tool: Tool | None) -> _Attributes:
    return {
        "openinference.span.kind": "TOOL",
        "tool.name": step.name,
        "tool.description": tool.description if tool else None,
        "tool.parameters": json.dumps(tool.input_schema) if tool else None,
        "input.value": step.malformed or json.dumps(step.arguments),
        "input.mime_type": "text/plain" if step.malformed else "application/json",
        "output.value": step.response,
    }


def _key_values(attributes: _Attributes) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(value)) for key, value in attributes.items() if value is not None]


def _value(value: str | float) -> AnyValue:
    if isinstance(value, str):
        return AnyValue(string_value=_text(value))
    return AnyValue(int_value=value) if isinstance(value, int) else AnyValue(double_value=value)


def _text(text: str) -> str:
    """Fit text to an attribute. Protobuf refuses half a surrogate pair."""
    cut = text if len(text) <= MAX_TEXT_CHARS else f"{text[:MAX_TEXT_CHARS]} [cut]"
    return cut.encode(errors="replace").decode()
