"""The result of one check."""

from typing import Literal

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError


class CheckResult(Struct, frozen=True):
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    next_step: str = ""


def failed(check: str, error: VakraError) -> CheckResult:
    return CheckResult(check, "failed", error.problem, error.next_step)
