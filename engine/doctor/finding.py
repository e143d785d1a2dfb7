"""The result of one check."""

from typing import Literal

from msgspec import Struct

from vakra_engine.data.errors import VakraError


class Finding(Struct, frozen=True):
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    next_step: str = ""


def failed(check: str, error: VakraError) -> Finding:
    return Finding(check, "failed", error.problem, error.next_step)
