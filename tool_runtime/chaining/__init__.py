"""Capability 1: the SLOT-BIRD and SEL-BIRD tools, on the compiled core."""

from vakra_engine._core.chain import handles_used
from vakra_engine.tool_runtime.chaining.session import ChainingTools

__all__ = ["ChainingTools", "handles_used"]
