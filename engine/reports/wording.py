"""Words figures, causes and the names of runs, the same way in every format."""

from pathlib import PureWindowsPath
from typing import NamedTuple

from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports.records import LeaderboardScore, Score
from vakra_engine.store.info import RunInfo

BASELINES = {"oracle": "plays gold, not a model", "lexical": "matches words, not a model"}


class CauseWording(NamedTuple):
    whose: str
    text: str


CAUSES = {
    "policy": CauseWording("agent", "Made a call that the policy forbids"),
    "should_refuse": CauseWording("agent", "Answered where it should have refused"),
    "wrongly_refused": CauseWording("agent", "Refused a question that has an answer"),
    "malformed_call": CauseWording("agent", "Wrote a call that could not be read"),
    "tool_hallucination": CauseWording("agent", "Called a tool that does not exist"),
    "tool_selection": CauseWording("agent", "Chose the wrong tool"),
    "call_order": CauseWording("agent", "Made the right calls in the wrong order"),
    "argument_omission": CauseWording("agent", "Left out an argument"),
    "argument_value": CauseWording("agent", "Passed a wrong value"),
    "stopped_early": CauseWording("agent", "Stopped before it had the result"),
    "final_response": CauseWording("agent", "Had the result, and answered wrongly"),
    "step_limit": CauseWording("agent", "Ran out of steps"),
    "incomplete_reply": CauseWording("agent", "The reply was cut off before it ended"),
    "dropped_call": CauseWording("agent", "Made a call that the server dropped"),
    "unrecovered_fault": CauseWording("agent", "Did not recover from an injected fault"),
    "agent_error": CauseWording("agent", "The agent crashed"),
    "tool_not_offered": CauseWording("set-up", "A tool that gold needs was not offered"),
    "context_overflow": CauseWording("set-up", "The prompt outgrew the model's context"),
    "timeout": CauseWording("set-up", "The deadline passed"),
    "too_large": CauseWording("set-up", "The task is past a limit of size or memory"),
    "tool_timeout": CauseWording("set-up", "A gold call ran out of time or memory"),
    "server_error": CauseWording("set-up", "The model server failed"),
    "judge_error": CauseWording("set-up", "The judge gave no verdict"),
    "missing": CauseWording("set-up", "There is no prediction"),
    "broken_gold": CauseWording("suite", "Gold itself does not replay"),
}
TAGS = {
    "entity_disambiguation": "The wrong value is a near miss of a real entity",
    "cross_source_grounding": "A value did not carry over from an earlier result",
}
SOURCE_MIXES = {
    "api": "APIs only",
    "both": "APIs and documents",
    "documents": "documents only",
    "none": "neither",
}
UNOFFICIAL_POLICIES = (
    "Upstream's policy judge is not public, so the policy check is this project's own, and unofficial."
)


def percent(share: float) -> str:
    """Formats a share with one decimal, but never rounds it to 0% or 100%."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def out_of_100(share: float) -> str:
    """Formats a share as the leaderboard prints a score: two decimals, with halves rounded up."""
    return f"{share * 100 + 1e-9:.2f}"


def points(difference: float) -> str:
    return f"{difference * 100:+.1f}"


def interval(score: Score) -> str:
    return f"{score.low * 100:.1f} to {score.high * 100:.1f}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "not priced"
    return f"${cost:,.2f}" if cost >= 1 or cost == 0 else f"${cost:.4f}"


def seconds(duration: float) -> str:
    if duration < 0.001:
        return "<1 ms"
    return f"{duration * 1000:.0f} ms" if duration < 1 else f"{duration:,.1f} s"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spaced(name: str) -> str:
    return name.replace("_", " ")


def capability_label(capability_id: int) -> str:
    return f"{capability_id} {CAPABILITIES[capability_id].title}"


def accuracy_sentence(score: Score) -> str:
    sentence = (
        f"Accuracy {percent(score.accuracy)} (95% interval {interval(score)}): "
        f"{score.passed:,} of {score.tasks:,} passed"
    )
    if score.undecided:
        sentence += f"; up to {percent(score.upper_bound)} with the {score.undecided:,} undecided"
    return f"{sentence}."


def leaderboard_sentence(board: LeaderboardScore) -> str:
    sentence = f"Leaderboard score {out_of_100(board.score)}"
    if board.upper_bound > board.score:
        sentence += f" (up to {out_of_100(board.upper_bound)})"
    if board.missing_capabilities:
        sentence += (
            f", from only {len(board.by_capability)} of the 4 capabilities; "
            f"{out_of_100(board.with_missing_as_zero)} with the others as zero"
        )
    return f"{sentence}."


def title_of(info: RunInfo) -> str:
    return " ".join(title_parts(info))


def title_parts(info: RunInfo) -> list[str]:
    """The parts of a run's title: its label, then notes that it is no model or had faults injected."""
    parts = [info.label]
    if what := BASELINES.get(info.agent):
        parts.append(f"({what})" if info.agent in info.label else f"({info.agent}: {what})")
    if info.faults and info.faults not in info.label:
        parts.append(f"with faults: {info.faults.replace(',', ', ')}")
    return parts


def rules_of(info: RunInfo) -> str:
    """The rules that gave the verdicts."""
    return info.scored_under or info.rules


def suite_name(root: str) -> str:
    """A short name for a suite: its folder's, with the parent's if the folder is just called `suite`."""
    parts = PureWindowsPath(root).parts  # which splits at either kind of slash
    return "/".join(parts[-2:] if parts[-1:] == ("suite",) and len(parts) > 2 else parts[-1:])


def progress_warning(info: RunInfo, stored: int) -> str | None:
    if stored >= info.planned:
        return None
    progress = f"{stored:,} of {counted(info.planned, 'task')}"
    if info.stopped:
        return f"Stopped early ({info.stopped}), after {progress}. The figures cover only those."
    return f"Unfinished: {progress} so far. If it is no longer running, repeat its command to resume."
