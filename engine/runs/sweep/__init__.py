"""Sweeps: several models or settings on the same tasks, ending in a paired comparison."""

from vakra_engine.runs.sweep.runner import SweepResult, SweepRun, run_sweep

__all__ = ["SweepResult", "SweepRun", "run_sweep"]
