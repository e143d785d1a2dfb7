"""The first point of failure of a task, with its evidence."""

from vakra_engine.scoring.causes.calls import diagnose_calls
from vakra_engine.scoring.causes.endings import Diagnosis, diagnose_ending, ending_of_prediction
from vakra_engine.scoring.causes.routes import had_the_result, wrong_argument

__all__ = [
    "Diagnosis",
    "diagnose_calls",
    "diagnose_ending",
    "ending_of_prediction",
    "had_the_result",
    "wrong_argument",
]
