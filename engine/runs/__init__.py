"""Runs: an agent works through a suite, and each trajectory is scored and stored as it ends."""

from vakra_engine.runs.runner import RunResult, arun, run
from vakra_engine.runs.settings import RunOptions, RunSettings

__all__ = ["RunOptions", "RunResult", "RunSettings", "arun", "run"]
