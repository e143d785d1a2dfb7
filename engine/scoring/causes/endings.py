"""Gives the cause of a trajectory that ended without an answer."""

import re
from collections.abc import Collection
from typing import NamedTuple

from vakra_engine.data.helpers.errors import nearest
from vakra_engine.data.records import Prediction
from vakra_engine.scoring.gold import excerpt
from vakra_engine.store.records import Cause, Ending, Evidence, Outcome, Trajectory

_ENDINGS: dict[Ending, tuple[Outcome, Cause, str]] = {
    "step_limit": ("fail", "step_limit", "The agent reached the step limit without answering."),
    "malformed_call": ("fail", "malformed_call", "The model's call could not be read."),
    "incomplete_reply": ("fail", "incomplete_reply", "The model's reply was never finished."),
    "dropped_call": ("fail", "dropped_call", "The server dropped the model's call."),
    "context_overflow": ("error", "context_overflow", "The conversation outgrew the model's context."),
    "timeout": ("error", "timeout", "The task ran past its deadline."),
    "server_error": ("error", "server_error", "The model's server failed."),
    "agent_error": ("error", "agent_error", "The agent crashed."),
    "missing": ("error", "missing", "There is no prediction for this task."),
    "too_large": ("error", "too_large", "The task is too large to run here."),
    "not_run": ("error", "tool_not_offered", "The task's tools are not available."),
}
_ERROR_PATTERNS: dict[Ending, str] = {
    "context_overflow": r"context.?(?:length|window)|too long",
    "timeout": r"timed out|timeout",
    "step_limit": r"recursion.?(?:limit|error)",
    "server_error": (
        r"(?:error|status).?code\W{0,3}[45]\d\d|\bhttp\W{0,3}[45]\d\d|connect(?:ion)?.?(?:error|refused|reset)"
        r"|rate.?limit|server.?error|service.?unavailable|overloaded"
    ),
}
_UNKNOWN_TOOL = "unknown_tool:"  # how a turn's repairs name the tool of a dropped call


class Diagnosis(NamedTuple):
    cause: Cause
    evidence: Evidence


def diagnose_ending(
    trajectory: Trajectory, tools: Collection[str] | None = None
) -> tuple[Outcome, Diagnosis] | None:
    """The outcome and cause of an ending. `tools` are all that exist, where they are known."""
    repairs = trajectory.turns[-1].repairs if trajectory.turns else ()
    is_dropped = trajectory.ending == "answered" and "dropped_call" in repairs
    ending = "dropped_call" if is_dropped else trajectory.ending
    if ending not in _ENDINGS:
        return None
    outcome, cause, summary = _ENDINGS[ending]
    names = [each.removeprefix(_UNKNOWN_TOOL) for each in repairs if each.startswith(_UNKNOWN_TOOL)]
    if ending == "dropped_call" and names and tools is not None:
        if names[0] in tools:
            return outcome, Diagnosis(cause, Evidence(f"{summary} Its tool {names[0]} was not on offer."))
        closest = nearest(names[0][:200], tools, cutoff=0)
        summary += f" There is no tool named {excerpt(names[0])}; the nearest is {closest}."
        return outcome, Diagnosis("tool_hallucination", Evidence(summary, nearest_tool=closest))
    return outcome, Diagnosis(cause, Evidence(f"{summary} {excerpt(trajectory.error, 300)}".strip()))


def ending_of_prediction(prediction: Prediction) -> Ending:
    """How an imported prediction ended: as `vakra export` wrote, or by the error of upstream's runner."""
    if prediction.too_large:
        return "too_large"
    if named := next((ending for ending in _ENDINGS if ending == prediction.ending), None):
        return named
    if not prediction.failed:
        return "answered"
    found = (each for each, words in _ERROR_PATTERNS.items() if re.search(words, prediction.error, re.I))
    return next(found, "agent_error")
