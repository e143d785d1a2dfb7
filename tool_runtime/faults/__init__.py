"""Seeded faults that wrap any session. The same settings and calls always give the same replies."""

from vakra_engine.tool_runtime.faults.outcome import FaultTally, settled, tally
from vakra_engine.tool_runtime.faults.session import CONTROL_TOOLS, PROFILES, FaultSettings, with_faults

__all__ = ["CONTROL_TOOLS", "PROFILES", "FaultSettings", "FaultTally", "settled", "tally", "with_faults"]
