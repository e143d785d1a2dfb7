"""Runs: an agent works through a suite, and each trajectory is scored and stored as it ends."""

from vakra_engine.runs.predictions import Predictions, score_predictions
from vakra_engine.runs.rescoring import ScoreOptions, score_run
from vakra_engine.runs.runner import RunResult, arun, run
from vakra_engine.runs.settings import RunOptions, RunSettings

__all__ = [
    "Predictions",
    "RunOptions",
    "RunResult",
    "RunSettings",
    "ScoreOptions",
    "arun",
    "run",
    "score_predictions",
    "score_run",
]
