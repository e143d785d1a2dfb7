"""Replays recorded calls of any capability, each line of them in a fresh session."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from vakra_engine._core.replay import Replay
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import MAX_NESTING, parse_json, read_lines
from vakra_engine.data.published import convert
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import Toolbox


class _RecordedCall(Struct):
    name: str
    arguments: dict[str, Any] | None = None


class _Line(Struct):
    capability_id: int
    domain: str
    calls: list[_RecordedCall]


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
        yield replay.run(session.call).replies


def _parse(text: str, path: Path, number: int) -> _Line:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        try:
            return _DECODER.decode(text)
        except msgspec.MsgspecError:
            pass
    # This reader is slower, but takes `NaN`, bounds nesting and names the place of a fault.
    return convert(parse_json(text, path, first_line=number), _Line, f"{path}, line {number}")
