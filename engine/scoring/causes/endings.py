"""Gives the cause of a trajectory that ended without an answer."""

from typing import NamedTuple

from vakra_engine.scoring.gold import excerpt
from vakra_engine.store.records import Cause, Ending, Evidence, Outcome, Trajectory

_ENDINGS: dict[Ending, tuple[Outcome, Cause, str]] = {
    "step_limit": ("fail", "step_limit", "The agent reached the step limit without answering."),
    "malformed_call": ("fail", "malformed_call", "The model's call could not be read."),
    "incomplete_reply": ("fail", "final_response", "The model's reply was never finished."),
    "context_overflow": ("error", "context_overflow", "The conversation outgrew the model's context."),
    "timeout": ("error", "timeout", "The task ran past its deadline."),
    "server_error": ("error", "server_error", "The model's server failed."),
    "agent_error": ("error", "server_error", "The agent ended in an error."),
    "missing": ("error", "missing", "There is no prediction for this task."),
    "too_large": ("error", "too_large", "The task is too large to run here."),
    "not_run": ("error", "tool_not_offered", "The task's tools are not available."),
}
_ERROR_WORDS: dict[Ending, tuple[str, ...]] = {
    "context_overflow": ("context length", "context window", "contextwindow", "context_length", "too long"),
    "timeout": ("timed out", "timeout"),
    "step_limit": ("recursion limit", "graphrecursionerror"),
}


class Diagnosis(NamedTuple):
    cause: Cause
    evidence: Evidence


def diagnose_ending(trajectory: Trajectory) -> tuple[Outcome, Diagnosis] | None:
    if trajectory.ending not in _ENDINGS:
        return None
    outcome, cause, summary = _ENDINGS[trajectory.ending]
    summary = f"{summary} {excerpt(trajectory.error, 300)}".strip()
    return outcome, Diagnosis(cause, Evidence(summary))


def ending_of_error(message: str) -> Ending:
    """How an imported prediction ended, from the message that upstream's runner left."""
    text = message.lower()
    return next(
        (ending for ending, words in _ERROR_WORDS.items() if any(w in text for w in words)), "agent_error"
    )
