"""How figures and causes are worded, the same in every format."""

from typing import NamedTuple

from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports.records import LeaderboardScore, Score


class Meaning(NamedTuple):
    whose: str
    text: str


CAUSES = {
    "policy": Meaning("agent", "Made a call that the policy forbids"),
    "should_refuse": Meaning("agent", "Answered where it should have refused"),
    "wrongly_refused": Meaning("agent", "Refused a question that has an answer"),
    "malformed_call": Meaning("agent", "Wrote a call that could not be read"),
    "tool_hallucination": Meaning("agent", "Called a tool that does not exist"),
    "tool_selection": Meaning("agent", "Chose the wrong tool"),
    "call_order": Meaning("agent", "Made the right calls in the wrong order"),
    "argument_omission": Meaning("agent", "Left out an argument"),
    "argument_value": Meaning("agent", "Passed a wrong value"),
    "stopped_early": Meaning("agent", "Stopped before it had the result"),
    "final_response": Meaning("agent", "Had the result, and answered wrongly"),
    "step_limit": Meaning("agent", "Ran out of steps"),
    "tool_not_offered": Meaning("set-up", "A tool that gold needs was not offered"),
    "context_overflow": Meaning("set-up", "The prompt outgrew the model's context"),
    "timeout": Meaning("set-up", "The deadline passed"),
    "too_large": Meaning("set-up", "The task is past a limit of size or memory"),
    "tool_timeout": Meaning("set-up", "A gold call ran out of time or memory"),
    "server_error": Meaning("set-up", "The model server or the agent failed"),
    "judge_error": Meaning("set-up", "The judge gave no verdict"),
    "missing": Meaning("set-up", "There is no prediction"),
    "broken_gold": Meaning("suite", "Gold itself does not replay"),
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
    """One decimal, but never rounded to all or nothing."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def out_of_100(share: float) -> str:
    """As the leaderboard prints a score: two decimals, with halves rounded up."""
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
