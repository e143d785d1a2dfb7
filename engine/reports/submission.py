"""The record of upstream's prediction files, which `export` writes and `validate` checks."""

from typing import Any, Literal

from msgspec import Struct

TOOL_LOG_SUFFIX = "_tools.json"


class SubmittedCall(Struct):
    name: str
    arguments: dict[str, Any]


class CallSequence(Struct):
    tool_call: list[SubmittedCall]


class SubmittedTurn(Struct):
    turn_id: int
    query: str
    answer: str
    sequence: CallSequence


class Record(Struct):
    uuid: str
    domain: str
    status: Literal["success", "error"]
    error: str
    duration_s: float
    output: list[SubmittedTurn]
