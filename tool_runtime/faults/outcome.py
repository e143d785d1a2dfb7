"""Reads a trajectory that met faults: what data it really got, and how it coped."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from vakra_engine.tool_runtime.faults.base import Fault, call_identity
from vakra_engine.tool_runtime.faults.blocking import Approval
from vakra_engine.tool_runtime.faults.incomplete import Paged, Part
from vakra_engine.tool_runtime.faults.session import CONTROL_TOOLS, REMEDIES
from vakra_engine.tool_runtime.protocol import Reply


class RecordedStep(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> Mapping[str, Any]: ...
    @property
    def failed(self) -> bool: ...
    @property
    def fault(self) -> str | None: ...


class FaultTally(Struct, frozen=True):
    struck: int = 0  # distinct calls that a fault hit
    recovered: int = 0  # of those, the ones whose whole result came in the end
    wasted_calls: int = 0  # repeats made without the remedy asked for, and remedies misused
    partial_data: bool = False  # some result was left incomplete
    unapproved: bool = False  # a call needed approval, and none was asked for


def settled(names: Sequence[str], replies: Sequence[Reply]) -> list[tuple[int, Reply]]:
    """The position and reply of each call that reached a tool, as scoring should see them.

    Blocked calls and remedies are left out. A result read to its last page is whole, at its call's position.
    """
    whole = {reply.cursor: reply.whole for reply in replies if isinstance(reply, Part) and reply.whole}
    return [
        (position, whole.get(reply.cursor, reply) if isinstance(reply, Part) else reply)
        for position, (name, reply) in enumerate(zip(names, replies, strict=True))
        if name not in CONTROL_TOOLS and not (reply.failed and reply.fault)
    ]


def tally(steps: Iterable[RecordedStep]) -> FaultTally:
    struck: set[str] = set()
    unresolved: dict[str, str] = {}  # call: the fault that last hit it
    unapproved: set[str] = set()
    remedied = False
    wasted = 0
    for step in steps:
        call = call_identity(step.name, step.arguments)
        if step.name in CONTROL_TOOLS:
            wasted += step.failed
            remedied = remedied or not step.failed
            if step.fault == "last_page":
                paged = [call for call, fault in unresolved.items() if fault == Paged.name]
                unresolved.pop(paged[-1] if paged else "", None)
            elif not step.failed:
                unapproved.discard(str(step.arguments.get("tool")))
        elif step.fault is None:
            unresolved.pop(call, None)
        else:
            wasted += unresolved.get(call) == step.fault and step.fault in REMEDIES and not remedied
            struck.add(call)
            unresolved[call] = step.fault
            remedied = False
            if step.fault == Approval.name:
                unapproved.add(step.name)
    partial = any(kind.cuts_results and kind.name in unresolved.values() for kind in Fault.kinds)
    return FaultTally(len(struck), len(struck) - len(unresolved), wasted, partial, bool(unapproved))
