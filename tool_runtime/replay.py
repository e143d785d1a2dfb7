"""Replays recorded calls of any capability, each line of them in a fresh session."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from vakra_engine._core.replay import Replay
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.helpers.text import MAX_NESTING, parse_json, read_lines
from vakra_engine.data.published import convert
from vakra_engine.tool_runtime.endpoints.source import MAX_REPLY_CHARACTERS
from vakra_engine.tool_runtime.protocol import Reply, refusal
from vakra_engine.tool_runtime.toolbox import Toolbox


class _RecordedCall(Struct):
    name: str
    arguments: dict[str, Any] | None = None


class _Line(Struct):
    capability_id: int
    domain: str
    calls: list[_RecordedCall]


_OUT_OF_MEMORY = "The call ran out of memory."
_DECODER = msgspec.json.Decoder(_Line)


def replay_file(toolbox: Toolbox, path: Path) -> Iterator[list[Reply]]:
    """The replies to each line of `{"capability_id", "domain", "calls": [{"name", "arguments"}]}`."""
    for number, text in read_lines(path):
        line = _parse(text, path, number)
        try:
            session = toolbox.session(line.capability_id, line.domain)
        except VakraError as error:
            raise VakraError(f"{path}, line {number}: {error.problem}", error.next_step) from error
        replay: Replay[_RecordedCall, Reply] = Replay(line.calls)
        try:
            replies = replay.run(session.call).replies
        except (TaskTooLarge, MemoryError) as error:  # it costs only the rest of its line
            stop = refusal(f"Error: {str(error) or _OUT_OF_MEMORY}")
            replies = [*replay.replies, *[stop] * (len(line.calls) - len(replay.replies))]
        yield replies


def whole_text(reply: Reply) -> Reply:
    """The reply with its text written out, or an error if that is too long."""
    with suppress(MemoryError):
        if len(text := reply.head(MAX_REPLY_CHARACTERS + 1)) <= MAX_REPLY_CHARACTERS:
            return Reply(text, reply.is_error)
    return Reply("Error: The reply is too long to print.", is_error=True)


def _parse(text: str, path: Path, number: int) -> _Line:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        try:
            return _DECODER.decode(text)
        except msgspec.MsgspecError:
            pass
    # This reader is slower, but takes `NaN`, bounds nesting and names the place of a fault.
    return convert(parse_json(text, path, first_line=number), _Line, f"{path}, line {number}")
