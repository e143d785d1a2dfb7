"""Scores what has already been played: a stored run, or upstream's prediction files."""

from vakra_engine.rescoring.predictions import Imported, Predictions, score_predictions
from vakra_engine.rescoring.stored import ScoreOptions, score_run

__all__ = ["Imported", "Predictions", "ScoreOptions", "score_predictions", "score_run"]
