"""The fault profiles, and the session that applies them."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from random import Random
from typing import Any

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.records import TaskKey
from vakra_engine.tool_runtime.faults import blocking, descriptions, incomplete  # noqa: F401 (they define the kinds)
from vakra_engine.tool_runtime.faults.base import Fault, SimulatedClock
from vakra_engine.tool_runtime.protocol import Reply, Tool, ToolSession

_FAULTS = sorted(Fault.kinds, key=lambda kind: kind.order)
PROFILES = tuple(fault.name for fault in _FAULTS)
REMEDIES = {fault.name: fault.remedy.name for fault in _FAULTS if fault.remedy}
CONTROL_TOOLS = frozenset(REMEDIES.values())
_SECONDS_PER_CALL = 1
_CUT_ON_THE_LOOP_CHARACTERS = 1 << 20
_NEVER_FAULTED = "get_data"  # the harness itself calls it to open a task


class FaultSettings(Struct, frozen=True):
    profile: str  # one of `PROFILES`, or several joined by commas
    seed: int = 0

    def __post_init__(self) -> None:
        _faults_named(self.profile)


def with_faults(session: ToolSession, settings: FaultSettings, key: TaskKey, trial: int) -> ToolSession:
    kinds = _faults_named(settings.profile)
    seed = f"{settings.seed}/{key.capability_id}/{key.domain}/{key.uuid}/{trial}"
    clock = SimulatedClock()
    faults = [kind(Random(f"{seed}/{kind.name}"), clock) for kind in kinds]
    return _FaultySession(session, _offered(session.tools, settings.profile), faults, clock)


class _FaultySession:
    def __init__(
        self, inner: ToolSession, tools: tuple[Tool, ...], faults: list[Fault], clock: SimulatedClock
    ) -> None:
        self.tools = tools
        self._inner = inner
        self._faults = faults
        self._clock = clock
        self._cuts_results = any(fault.cuts_results for fault in faults)

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        return self._before(name, arguments) or self._after(
            name, arguments, self._inner.call(name, arguments)
        )

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        if early := self._before(name, arguments):
            return early
        reply = await self._inner.acall(name, arguments)
        if self._cuts_results and reply.length() > _CUT_ON_THE_LOOP_CHARACTERS:
            return await asyncio.to_thread(self._after, name, arguments, reply)
        return self._after(name, arguments, reply)

    def _before(self, name: str, arguments: Mapping[str, Any]) -> Reply | None:
        for fault in self._faults:
            if fault.remedy and fault.remedy.name == name:
                return fault.use_remedy(arguments)
        # An invented tool fails as it would without faults, so that the error stays the agent's.
        if name == _NEVER_FAULTED or not any(tool.name == name for tool in self.tools):
            return None
        reply = next(filter(None, (fault.before(name, arguments) for fault in self._faults)), None)
        self._clock.now += _SECONDS_PER_CALL
        return reply

    def _after(self, name: str, arguments: Mapping[str, Any], reply: Reply) -> Reply:
        for fault in self._faults:
            if not reply.failed and reply.fault is None:
                reply = fault.after(name, arguments, reply)
        return reply


@lru_cache(maxsize=64)
def _faults_named(profile: str) -> tuple[type[Fault], ...]:
    names = {name.strip().lower().replace("-", "_") for name in profile.split(",")}
    if unknown := sorted(names - set(PROFILES)):
        raise VakraError(f"Unknown fault profile {unknown[0]!r}.", suggest(unknown[0], PROFILES))
    return tuple(fault for fault in _FAULTS if fault.name in names)


@lru_cache(maxsize=256)
def _offered(tools: tuple[Tool, ...], profile: str) -> tuple[Tool, ...]:
    kinds = _faults_named(profile)
    remedies = tuple(kind.remedy for kind in kinds if kind.remedy)
    if clash := {remedy.name for remedy in remedies} & {tool.name for tool in tools}:
        raise VakraError(
            f"The suite has a tool named {clash.pop()!r}, as the fault profile does.", "Rename it."
        )
    for kind in kinds:
        tools = kind.describe(tools)
    return tools + remedies
