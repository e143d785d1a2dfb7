"""Capability 1: the SLOT-BIRD and SEL-BIRD tools, on the compiled core."""

from typing import Any

from vakra_engine._core.chain import handles_used
from vakra_engine._core.replay import Replay
from vakra_engine.tool_runtime.chaining.session import ChainingTools

__all__ = ["ChainingTools", "handles_used"]


def replay_gold(session: Any, calls: Any) -> list[Any]:
    opening = session.call("get_data", {})
    replay = Replay(calls[1:], {tool.name: tool for tool in session.tools}, {calls[0].label: opening})
    return list(zip(calls, [opening, *replay.run(session.call).replies], strict=True))
