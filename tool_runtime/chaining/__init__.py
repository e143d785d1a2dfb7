"""Capability 1: the SLOT-BIRD and SEL-BIRD tools, on the compiled core."""

from vakra_engine.tool_runtime.chaining.gold import handles_used, labels_used, live_call, replay_gold
from vakra_engine.tool_runtime.chaining.source import ChainingTools

__all__ = ["ChainingTools", "handles_used", "labels_used", "live_call", "replay_gold"]
