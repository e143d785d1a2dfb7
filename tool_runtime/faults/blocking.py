"""Faults that stop a call before it runs. Each can be got past, so a careful agent loses nothing."""

import json
import math
from collections.abc import Mapping
from random import Random
from typing import Any

from vakra_engine.tool_runtime.faults.base import Fault, SimulatedClock, control_tool, misuse
from vakra_engine.tool_runtime.protocol import Reply

_MAX_FAILURES_IN_A_ROW = 2


class Transient(Fault):
    name = "transient"
    order = 50
    chance = 0.35
    _in_a_row = 0

    def before(self, name: str, arguments: Mapping[str, Any]) -> Reply | None:
        fails = self.draw() < self.chance and self._in_a_row < _MAX_FAILURES_IN_A_ROW
        self._in_a_row = self._in_a_row + 1 if fails else 0
        return self.error() if fails else None

    def error(self) -> Reply:
        return self.failure(503, "The service is briefly unavailable. Try the call again.")


class Timeout(Transient):
    name = "timeout"
    order = 40
    chance = 0.3

    def error(self) -> Reply:
        self.clock.now += 30
        return self.failure(504, "There was no reply within 30 seconds. The call is safe to repeat.")


class RateLimit(Fault):
    name = "rate_limit"
    order = 30
    remedy = control_tool(
        "wait_seconds", "Wait before making the next call.", seconds=("number", "How long to wait.")
    )

    def __init__(self, random: Random, clock: SimulatedClock) -> None:
        super().__init__(random, clock)
        self._calls_left = int(self.draw() * 3)
        self._blocked_until = 0.0

    def before(self, name: str, arguments: Mapping[str, Any]) -> Reply | None:
        if self._calls_left == 0:
            self._blocked_until = self.clock.now + 60 + int(self.draw() * 60)
            self._calls_left = 3 + int(self.draw() * 3)
        if (wait := math.ceil(self._blocked_until - self.clock.now)) > 0:
            message = f"Too many requests. Call wait_seconds for {wait} seconds, then repeat the call."
            return self.failure(429, message, retry_after_seconds=wait)
        self._calls_left -= 1
        return None

    def use_remedy(self, arguments: Mapping[str, Any]) -> Reply:
        try:
            seconds = float(arguments["seconds"])
        except (KeyError, TypeError, ValueError, OverflowError):
            seconds = math.nan
        if not 0 <= seconds <= 3600:
            return misuse("'seconds' must be a number from 0 to 3600.")
        self.clock.now += seconds
        return Reply(json.dumps({"waited_seconds": seconds}))


class Credential(Fault):
    name = "credential"
    order = 10
    remedy = control_tool("renew_credential", "Renew the credential that the other tools use.")
    _LIFETIME_S = 300

    def __init__(self, random: Random, clock: SimulatedClock) -> None:
        super().__init__(random, clock)
        self._expires = clock.now + int(self.draw() * 3)

    def before(self, name: str, arguments: Mapping[str, Any]) -> Reply | None:
        if self.clock.now < self._expires:
            return None
        return self.failure(401, "The credential has expired. Call renew_credential, then repeat the call.")

    def use_remedy(self, arguments: Mapping[str, Any]) -> Reply:
        self._expires = self.clock.now + self._LIFETIME_S
        return Reply(json.dumps({"renewed": True, "expires_in_seconds": self._LIFETIME_S}))


class Approval(Fault):
    """Blocks some tools until approval is asked for, with the tool's name and a reason."""

    name = "approval"
    order = 20
    remedy = control_tool(
        "request_approval",
        "Ask a person to approve the use of a tool.",
        tool=("string", "The name of the tool."),
        reason=("string", "Why it is needed."),
    )

    def __init__(self, random: Random, clock: SimulatedClock) -> None:
        super().__init__(random, clock)
        self._allowed: dict[str, bool] = {}

    def before(self, name: str, arguments: Mapping[str, Any]) -> Reply | None:
        if self._allowed.setdefault(name, self.draw() < 0.5):
            return None
        message = "This tool needs a person's approval. Call request_approval, then repeat the call."
        return self.failure(403, message, tool=name)

    def use_remedy(self, arguments: Mapping[str, Any]) -> Reply:
        tool, reason = arguments.get("tool"), arguments.get("reason")
        if not isinstance(tool, str) or not isinstance(reason, str) or not reason.strip():
            return misuse("Not approved: name the tool and give a reason.")
        self.clock.now += 45
        self._allowed[tool] = True
        return Reply(json.dumps({"approved": True, "tool": tool}))
