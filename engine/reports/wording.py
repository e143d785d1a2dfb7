"""Words figures, causes and the names of runs, the same way in every format."""

import math
from pathlib import PureWindowsPath
from typing import NamedTuple

from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports.records import AnswerForms, LeaderboardScore, Score, Standing
from vakra_engine.store.info import RunInfo

NO_FIGURE = "-"
_FAIR_SHARE = 0.9  # of the stored results; a few more are always in flight when a run stops
BASELINES = {"oracle": "plays gold, not a model", "lexical": "matches words, not a model"}


class CauseWording(NamedTuple):
    whose: str
    text: str


CAUSES = {
    "policy": CauseWording("agent", "Broke the task's policy"),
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
    if math.isnan(share):
        return NO_FIGURE
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def out_of_100(share: float) -> str:
    """Formats a share as the leaderboard prints a score: two decimals, with halves rounded up."""
    return f"{share * 100 + 1e-9:.2f}"


def points(difference: float) -> str:
    return NO_FIGURE if math.isnan(difference) else f"{difference * 100:+.1f}"


def interval(score: Score) -> str:
    return NO_FIGURE if math.isnan(score.low) else f"{score.low * 100:.1f} to {score.high * 100:.1f}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "not priced"
    return f"${cost:,.2f}" if cost >= 1 or cost == 0 else f"${cost:.{4 if cost >= 0.001 else 6}f}"


def seconds(duration: float) -> str:
    if 0 < duration < 0.001:
        return "<1 ms"
    return f"{duration * 1000:.0f} ms" if duration < 1 else f"{duration:,.1f} s"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def results(count: int, trials: int) -> str:
    """Counts a run's results, which are tasks only where each task has one trial."""
    return counted(count, "task" if trials == 1 else "trial")


def size_of(run: Standing) -> str:
    """How much a run holds, such as "72 tasks" or "216 trials of 72 tasks"."""
    tasks = counted(run.overall.distinct_tasks, "task")
    return tasks if run.trials == 1 else f"{counted(run.overall.tasks, 'trial')} of {tasks}"


def gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def per_second(tokens: float) -> str:
    return f"{tokens:,.0f}" if tokens >= 100 else f"{tokens:.1f}"


def spaced(name: str) -> str:
    return name.replace("_", " ")


def capability_label(capability_id: int) -> str:
    return f"{capability_id} {CAPABILITIES[capability_id].title}"


def state_of(run: Standing) -> str:
    """One word for whether a run is finished, running or stopped."""
    return "running" if run.live else "finished" if run.state == "finished" else "stopped"


def why_no_accuracy(run: Standing) -> str | None:
    if run.has_accuracy:
        return None
    return "chosen by failure" if run.scored else "not scored"


def headline(run: Standing) -> str:
    """A run's accuracy in a sentence, or why it has none."""
    score = run.overall
    if not run.scored:
        return f"Not scored: {size_of(run)} stored."
    passed = f"{score.passed:,} of {f'{score.tasks:,}' if run.trials == 1 else size_of(run)} passed"
    if run.failed_in is not None:
        undecided = f", and {score.undecided:,} undecided" if score.undecided else ""
        return (
            f"Chosen by failure: {passed}{undecided}. These are only the tasks that did not pass in "
            f"{run.failed_in}, so the run is not ranked. Run every task to measure the agent."
        )
    sentence = f"Accuracy {percent(score.accuracy)} (95% interval {interval(score)}): {passed}"
    if score.undecided:
        sentence += f"; up to {percent(score.upper_bound)} if the {score.undecided:,} undecided pass"
    if run.not_submitted:
        sentence += (
            f". This covers only the {counted(score.distinct_tasks, 'task')} submitted, "
            f"and leaves out {run.not_submitted:,}"
        )
    return f"{sentence}."


def answers_sentence(forms: AnswerForms) -> str:
    total = forms.typed + forms.broken + forms.prose
    sentence = f"Typed answers: {percent(forms.typed_share)} ({forms.typed:,} of {total:,})."
    if forms.broken:
        sentence += f" {counted(forms.broken, 'broken ANSWER line')}, for which the prose was read."
    return sentence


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
    """The parts of a run's title: its label, then notes such as that it is no model or had faults."""
    parts = [info.label]
    if what := BASELINES.get(info.agent):
        parts.append(f"({what})" if info.agent in info.label else f"({info.agent}: {what})")
    if info.faults and info.faults not in info.label:
        parts.append(f"with faults: {info.faults.replace(',', ', ')}")
    if info.failed_in is not None:
        parts.append("(chosen by failure)")
    return parts


def rules_of(info: RunInfo) -> str:
    """The rules that gave the verdicts."""
    return info.scored_under or info.rules


def suite_name(root: str) -> str:
    """A short name for a suite: its folder's, with the parent's if the folder is just called `suite`."""
    parts = PureWindowsPath(root).parts  # which splits at either kind of slash
    return "/".join(parts[-2:] if parts[-1:] == ("suite",) and len(parts) > 2 else parts[-1:])


def progress_warning(info: RunInfo, stored: int, *, live: bool) -> str | None:
    """Says how far an unfinished run has come, and whether its results so far are a fair sample."""
    fair = None if info.fair_sample is None or not stored else info.fair_sample >= _FAIR_SHARE * stored
    sample = {
        None: "",
        True: " These results are a fair sample.",
        False: " These results are not a fair sample, since tasks are done a domain at a time.",
    }[fair]
    if fair is False and not live:
        sample += " A new run with --sample N gives one."
    if stored >= info.planned:
        return sample.strip() if fair is False and not live else None
    progress = f"{stored:,} of {results(info.planned, info.trials)}"
    if live:
        return f"Unfinished: {progress} so far, and still running.{sample}"
    if info.stopped:
        return f"Stopped early ({info.stopped}), after {progress}. The figures cover only those.{sample}"
    return f"Unfinished: {progress}. The run has stopped; repeat its command to resume.{sample}"
