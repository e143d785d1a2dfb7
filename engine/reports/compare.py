"""Compares runs on the tasks that they share."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec import structs

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.records import TaskKey
from vakra_engine.reports import wording
from vakra_engine.reports.ranking import mismatches
from vakra_engine.reports.records import Change, Comparison, Difference
from vakra_engine.reports.statistics import difference_interval, holm, sign_test
from vakra_engine.reports.summary import standing_of
from vakra_engine.reports.wording import CAUSES, counted, rules_of, title_of
from vakra_engine.store import queries
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader, is_live

UNCLEAR = "no clear difference"


class ComparedRun(NamedTuple):
    """The outcomes and settings of one run, which is all that a comparison needs of it."""

    folder: Path
    info: RunInfo
    marks: dict[queries.TaskId, str]  # a letter for each trial's outcome
    live: bool = False


class _Shift(NamedTuple):
    """How a task went in the two runs."""

    before: float  # the share of its trials that passed
    after: float
    leaks: int  # where those are equal: 1 if it leaks more often now, -1 if less

    @property
    def gain(self) -> float:
        return self.after - self.before or -self.leaks


def compare_runs(
    runs: Sequence[Path | str],
    *,
    allow_mixed: bool = False,
    alpha: float = 0.05,
    causes: Collection[str] = (),
) -> Comparison:
    """Compare each later run with the first.

    Args:
        runs: Two or more run folders.
        allow_mixed: Compare runs of different rules or suites, with a warning, instead of refusing.
        alpha: A difference is called better or worse where its corrected p-value is at most this.
        causes: Causes of failure to watch. A task that newly has one is listed in `newly_caused`.
    """
    if isinstance(runs, str | Path) or len(runs) < 2:
        raise VakraError("A comparison needs two or more runs.", "Give the baseline first, then the others.")
    if not 0 < alpha <= 1:
        raise VakraError(f"--alpha cannot be {alpha}.", "Give a number above 0 and up to 1.")
    causes = [causes] if isinstance(causes, str) else causes
    if unknown := [cause for cause in causes if cause not in CAUSES]:
        raise VakraError(f"There is no cause called '{unknown[0]}'.", suggest(unknown[0], CAUSES))
    with ExitStack() as stack:
        readers = [stack.enter_context(RunReader(Path(run))) for run in runs]
        sides = [read_compared_run(reader) for reader in readers]
        comparison = compare_with_first(sides, allow_mixed=allow_mixed, alpha=alpha)
        differences = (
            structs.replace(
                found,
                changes=tuple(describe_changes(found.changes, readers[0], reader)),
                newly_caused=tuple(_newly_caused(causes, readers[0], reader)),
            )
            for found, reader in zip(comparison.differences, readers[1:], strict=True)
        )
        return structs.replace(
            comparison, differences=tuple(differences), runs=tuple(map(standing_of, readers))
        )


def read_compared_run(reader: RunReader) -> ComparedRun:
    marks = queries.trial_marks(reader)
    if marks and not queries.is_scored(reader):
        # Two such runs would show no difference, and so pass a gate.
        raise VakraError(
            f"The run in {reader.folder} is not scored, so it has no verdicts to compare.",
            "Only a split with gold can be scored; there, `vakra score` does it.",
        )
    return ComparedRun(reader.folder, reader.info, marks, is_live(reader.folder))


def compare_with_first(sides: Sequence[ComparedRun], *, allow_mixed: bool, alpha: float = 0.05) -> Comparison:
    """Compares from the marks alone, which is cheap. `describe_changes` adds questions and verdicts."""
    baseline, *others = sides
    mixed = [problem for other in others for problem in mismatches(baseline.info, other.info, other.folder)]
    if mixed and not allow_mixed:
        raise VakraError(mixed[0], "Run or score them alike, or compare them anyway with --allow-mixed.")
    differences = [_difference(baseline, other) for other in others]
    adjusted = holm([found.p_value for found in differences])
    caveats = (line for side in sides for line in _caveats(side))
    return Comparison(
        baseline=str(baseline.folder),
        baseline_title=title_of(baseline.info),
        rules=rules_of(baseline.info),
        alpha=alpha,
        warnings=(*mixed, *_left_out(sides, differences), *caveats),
        differences=tuple(
            _with_finding(structs.replace(found, adjusted_p_value=p_value), alpha, baseline, other)
            for found, p_value, other in zip(differences, adjusted, others, strict=True)
        ),
    )


def describe_changes(changes: Iterable[Change], baseline: RunReader, other: RunReader) -> Iterator[Change]:
    """Gives each change its question, and the verdict and cause of a trial in each run that shows it."""
    for change in changes:
        key = TaskKey(change.capability_id, change.domain, change.uuid)
        pairs = list(zip(queries.trials_of(baseline, key), queries.trials_of(other, key), strict=False))
        befores, afters = zip(*pairs, strict=True)
        if change.worse:
            yield _described(change, max(befores, key=_merit), min(afters, key=_merit))
        else:
            yield _described(change, min(befores, key=_merit), max(afters, key=_merit))


def regressions(comparison: Comparison) -> list[str]:
    """Lists the reasons for a CI gate to fail. Missing tasks are one, or a run that crashed would pass."""

    def lost(gains: int, losses: int) -> bool:
        p_value = min(1.0, sign_test(gains, losses) * len(comparison.differences))
        return losses > gains and p_value <= comparison.alpha

    reasons = []
    for found in comparison.differences:
        if found.finding == "worse":
            reasons.append(f"{found.run} is worse than the baseline.")
        # Gains in passes must not hide new leaks, nor mended leaks hide lost passes.
        elif lost(found.mended_leaks, found.new_leaks):
            reasons.append(f"{found.run} newly leaks in {counted(found.new_leaks, 'task')}.")
        elif (found.mended_leaks or math.isnan(found.difference)) and lost(
            found.better - found.mended_leaks, found.worse - found.new_leaks
        ):
            reasons.append(f"{found.run} passes fewer tasks than the baseline.")
        if found.only_in_baseline:
            reasons.append(f"{found.run} lacks {counted(found.only_in_baseline, 'task')} of the baseline.")
    return reasons


def cause_regressions(comparison: Comparison) -> list[str]:
    """Lists each watched cause that some task newly has."""
    return [
        f"{found.run} newly has the cause {cause} in {counted(count, 'task')}."
        for found in comparison.differences
        for cause, count in Counter(change.cause_after for change in found.newly_caused).items()
    ]


def _difference(baseline: ComparedRun, other: ComparedRun) -> Difference:
    tasks_by_shift = _paired(baseline, other)
    counts = {shift: len(tasks) for shift, tasks in tasks_by_shift.items()}
    paired = sum(counts.values())
    differences: Counter[float] = Counter()
    for shift, count in counts.items():
        differences[shift.after - shift.before] += count
    better = sum(count for shift, count in counts.items() if shift.gain > 0)
    worse = sum(count for shift, count in counts.items() if shift.gain < 0)
    low, high = difference_interval(differences)
    return Difference(
        run=str(other.folder),
        title=title_of(other.info),
        rules=rules_of(other.info),
        paired_tasks=paired,
        only_in_baseline=len(baseline.marks) - paired,
        only_in_run=len(other.marks) - paired,
        baseline_accuracy=fmean([shift.before for shift in counts], list(counts.values())),
        accuracy=fmean([shift.after for shift in counts], list(counts.values())),
        difference=round(fmean(differences, list(differences.values())), 12) or 0.0,
        low=low,
        high=high,
        better=better,
        worse=worse,
        p_value=sign_test(better, worse),
        adjusted_p_value=1.0,
        finding=UNCLEAR,
        changes=_changes(tasks_by_shift),
        new_leaks=sum(count for shift, count in counts.items() if shift.leaks > 0),
        mended_leaks=sum(count for shift, count in counts.items() if shift.leaks < 0),
    )


def _paired(baseline: ComparedRun, other: ComparedRun) -> dict[_Shift, list[queries.TaskId]]:
    """Groups the shared tasks by how they went in the two runs."""
    tasks_by_marks = defaultdict(list)
    for task, before in baseline.marks.items():
        tasks_by_marks[before, other.marks.get(task)].append(task)
    tasks_by_shift: dict[_Shift, list[queries.TaskId]] = defaultdict(list)
    for (before, after), tasks in tasks_by_marks.items():
        if after:
            tasks_by_shift[_shift(before, after)] += tasks
    if not tasks_by_shift:
        raise VakraError(
            f"{baseline.folder} and {other.folder} share no task.", "Run both on the same tasks."
        )
    return tasks_by_shift


def _shift(before: str, after: str) -> _Shift:
    """Reads a task's marks in the two runs, over as many trials as both have.

    With unequal numbers, "better" and "worse" would not be equally likely between equal agents, and the test
    would find differences in noise.
    """
    trials = min(len(before), len(after))
    passed, passes = before.count("p", 0, trials), after.count("p", 0, trials)
    # A trial that ended in an error does not show whether the agent would have leaked.
    pairs = [pair for pair in zip(before, after, strict=False) if "e" not in pair and passed == passes]
    leaks = sum((now == "l") - (then == "l") for then, now in pairs)
    return _Shift(passed / trials, passes / trials, (leaks > 0) - (leaks < 0))


def _changes(tasks_by_shift: dict[_Shift, list[queries.TaskId]]) -> tuple[Change, ...]:
    """Lists the tasks that changed, with the greatest losses first."""
    return tuple(
        Change(capability_id, domain, uuid, shift.before, shift.after, shift.gain < 0)
        for shift in sorted(tasks_by_shift, key=lambda shift: (shift.gain, shift))
        if shift.gain
        for capability_id, domain, uuid in queries.task_keys(sorted(tasks_by_shift[shift]))
    )


def _newly_caused(causes: Collection[str], baseline: RunReader, other: RunReader) -> Iterator[Change]:
    """Finds the shared tasks that have one of the causes in some trial, and had it in none."""
    new = sorted(queries.tasks_with_causes(other, causes) - queries.tasks_with_causes(baseline, causes))
    for key, (_, cause) in zip(queries.task_keys(task for task, _ in new), new, strict=True):
        if befores := queries.trials_of(baseline, TaskKey(*key)):
            afters = queries.trials_of(other, TaskKey(*key))
            before, after = (fmean(trial.outcome == "pass" for trial in run) for run in (befores, afters))
            showing = next(trial for trial in afters if trial.decided_cause == cause)
            yield _described(Change(*key, before, after, worse=True), max(befores, key=_merit), showing)


def _merit(trial: queries.Listed) -> tuple[bool, bool]:
    return trial.outcome == "pass", trial.decided_cause not in queries.LEAK_CAUSES


def _described(change: Change, before: queries.Listed, after: queries.Listed) -> Change:
    return structs.replace(
        change,
        query=after.query or before.query,
        verdict_before=before.outcome,
        verdict_after=after.outcome,
        cause_before=before.decided_cause,
        cause_after=after.decided_cause,
        trial_before=before.trial,
        trial_after=after.trial,
    )


def _with_finding(found: Difference, alpha: float, baseline: ComparedRun, other: ComparedRun) -> Difference:
    chosen_in = {baseline.info.failed_in, other.info.failed_in}
    if len(chosen_in) > 1:
        reason = (
            "Tasks that were chosen because they failed can only get better, even by chance. "
            "Run every task to see whether the agent is better."
        )
    else:
        reason = _why_unclear(found, alpha)
    finding = UNCLEAR if reason else "better" if found.better > found.worse else "worse"
    found = structs.replace(found, finding=finding, reason=reason)
    if chosen_in == {None}:
        return found
    return structs.replace(
        found, **dict.fromkeys(("baseline_accuracy", "accuracy", "difference", "low", "high"), math.nan)
    )


def _why_unclear(found: Difference, alpha: float) -> str:
    """The reason for calling a run neither better nor worse, or nothing if it is one of them."""
    changed = found.better + found.worse
    if found.better == found.worse:
        return "As many tasks got better as got worse." if changed else "No task changed."
    if found.p_value <= alpha < found.adjusted_p_value:
        return (
            f"Alone, its p would be {wording.p_value(found.p_value)}. Corrected for the number of runs "
            f"compared, it is above {alpha:g}. The interval is not corrected."
        )
    if found.adjusted_p_value > alpha:
        by_chance = f"With {counted(changed, 'changed task')}, chance could give this: p is above {alpha:g}."
        if found.low > 0 or found.high < 0:
            return f"{by_chance} The interval leaves out zero, but is approximate: the exact test decides."
        return by_chance
    mean_gain = found.difference + (found.mended_leaks - found.new_leaks) / found.paired_tasks
    if mean_gain * (found.better - found.worse) <= 0:
        return "Over several trials, the mean and the count of changed tasks point different ways."
    return ""


def _left_out(sides: Sequence[ComparedRun], differences: Sequence[Difference]) -> Iterator[str]:
    if len({side.info.trials for side in sides}) > 1:
        yield "The runs differ in their number of trials. Each pair uses only as many as both have."
    for found in differences:
        if found.only_in_baseline or found.only_in_run:
            yield (
                f"Left out: {counted(found.only_in_baseline, 'task')} only in the baseline, "
                f"and {found.only_in_run:,} only in {found.run}."
            )


def _caveats(side: ComparedRun) -> Iterator[str]:
    marks = "".join(side.marks.values())
    if progress := wording.progress_warning(side.info, len(marks), live=side.live):
        yield f"{side.folder}: {progress}"
    undecided = "undecided task" if side.info.trials == 1 else "undecided trial"
    open_ended = {"error": marks.count("e"), undecided: marks.count("u")}
    if counts := [counted(count, noun) for noun, count in open_ended.items() if count]:
        yield f"{side.folder} has {' and '.join(counts)}, counted as not passed."
