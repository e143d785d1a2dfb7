"""Compares runs on the tasks that they share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec import structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.reports.records import Change, Comparison, Difference
from vakra_engine.reports.statistics import difference_interval, holm, sign_test
from vakra_engine.reports.wording import counted, progress_warning, rules_of, title_of
from vakra_engine.store import queries
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader

UNCLEAR = "no clear difference"


class ComparedRun(NamedTuple):
    """The outcomes and settings of one run, which is all that a comparison needs of it."""

    folder: Path
    info: RunInfo
    marks: dict[queries.TaskId, str]  # a letter for each trial's outcome


def compare_runs(runs: Sequence[Path | str], *, allow_mixed: bool = False, alpha: float = 0.05) -> Comparison:
    """Compare each later run with the first.

    Args:
        runs: Two or more run folders.
        allow_mixed: Compare runs of different rules or suites, with a warning, instead of refusing.
        alpha: A difference is called better or worse where its corrected p-value is at most this.
    """
    if isinstance(runs, str | Path) or len(runs) < 2:
        raise VakraError("A comparison needs two or more runs.", "Give the baseline first, then the others.")
    if not 0 < alpha <= 1:
        raise VakraError(f"--alpha cannot be {alpha}.", "Give a number above 0 and up to 1.")
    sides = []
    for run in runs:
        with RunReader(Path(run)) as reader:
            sides.append(read_compared_run(reader))
    return compare_with_first(sides, allow_mixed=allow_mixed, alpha=alpha)


def read_compared_run(reader: RunReader) -> ComparedRun:
    marks = queries.trial_marks(reader)
    if marks and not queries.is_scored(reader):
        # Two such runs would show no difference, and so pass a gate.
        raise VakraError(
            f"The run in {reader.folder} has no verdicts to compare.",
            "Only a split with gold can be scored; there, `vakra score` does it.",
        )
    return ComparedRun(reader.folder, reader.info, marks)


def compare_with_first(sides: Sequence[ComparedRun], *, allow_mixed: bool, alpha: float = 0.05) -> Comparison:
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
            structs.replace(found, adjusted_p_value=p_value, finding=_finding(found, p_value <= alpha))
            for found, p_value in zip(differences, adjusted, strict=True)
        ),
    )


def regressions(comparison: Comparison) -> list[str]:
    """Lists the reasons for a CI gate to fail. Missing tasks are one, or a run that crashed would pass."""
    reasons = []
    for found in comparison.differences:
        if found.finding == "worse":
            reasons.append(f"{found.run} is worse than the baseline.")
        if found.only_in_baseline:
            reasons.append(f"{found.run} lacks {counted(found.only_in_baseline, 'task')} of the baseline.")
    return reasons


def mismatches(baseline: RunInfo, other: RunInfo, folder: Path | str) -> Iterator[str]:
    for verb, ours, theirs in (
        ("played", baseline.rules, other.rules),
        ("scored", rules_of(baseline), rules_of(other)),
    ):
        if ours != theirs:
            yield f"{folder} was {verb} under the {theirs} rules, and the baseline under the {ours} rules."
    before, after = baseline.suite_digests, other.suite_digests
    changed = [part for part, digest in after.items() if before.get(part, digest) != digest]
    if baseline.split != other.split:
        yield f"{folder} is of the {other.split} split, and the baseline of the {baseline.split} split."
    elif changed:
        capability_id, _, domain = changed[0].partition("/")
        yield (
            f"{folder} ran on another suite than the baseline: the tasks, gold or database of "
            f"'{domain}' (capability {capability_id}) differ."
        )


def _difference(baseline: ComparedRun, other: ComparedRun) -> Difference:
    tasks_by_shares = _paired(baseline, other)
    befores, afters = zip(*tasks_by_shares, strict=True)
    counts = [len(tasks) for tasks in tasks_by_shares.values()]
    differences: Counter[float] = Counter()
    for before, after, count in zip(befores, afters, counts, strict=True):
        differences[after - before] += count
    better = sum(count for difference, count in differences.items() if difference > 0)
    worse = sum(count for difference, count in differences.items() if difference < 0)
    low, high = difference_interval(differences)
    return Difference(
        run=str(other.folder),
        title=title_of(other.info),
        rules=rules_of(other.info),
        paired_tasks=sum(counts),
        only_in_baseline=len(baseline.marks) - sum(counts),
        only_in_run=len(other.marks) - sum(counts),
        baseline_accuracy=fmean(befores, counts),
        accuracy=fmean(afters, counts),
        difference=round(fmean(differences, list(differences.values())), 12) or 0.0,
        low=low,
        high=high,
        better=better,
        worse=worse,
        p_value=sign_test(better, worse),
        adjusted_p_value=1.0,
        finding=UNCLEAR,
        changes=_changes(tasks_by_shares),
    )


def _paired(baseline: ComparedRun, other: ComparedRun) -> dict[tuple[float, float], list[queries.TaskId]]:
    """Groups the shared tasks by the share of their trials that passed in each of the two runs."""
    tasks_by_marks = defaultdict(list)
    for task, before in baseline.marks.items():
        tasks_by_marks[before, other.marks.get(task)].append(task)
    tasks_by_shares: dict[tuple[float, float], list[queries.TaskId]] = defaultdict(list)
    for (before, after), tasks in tasks_by_marks.items():
        if after:
            tasks_by_shares[_passing_shares(before, after)] += tasks
    if not tasks_by_shares:
        raise VakraError(
            f"{baseline.folder} and {other.folder} share no task.", "Run both on the same tasks."
        )
    return tasks_by_shares


def _passing_shares(before: str, after: str) -> tuple[float, float]:
    """The share of a task's trials that passed in each run, over as many trials as both have.

    With unequal numbers, "better" and "worse" would not be equally likely between equal agents, and the test
    would find differences in noise.
    """
    trials = min(len(before), len(after))
    return before.count("p", 0, trials) / trials, after.count("p", 0, trials) / trials


def _changes(tasks_by_shares: dict[tuple[float, float], list[queries.TaskId]]) -> tuple[Change, ...]:
    """Lists the tasks whose share of passes changed, with the greatest losses first."""
    return tuple(
        Change(capability_id, domain, uuid, before, after)
        for before, after in sorted(tasks_by_shares, key=lambda shares: (shares[1] - shares[0], shares))
        if before != after
        for capability_id, domain, uuid in queries.task_keys(sorted(tasks_by_shares[before, after]))
    )


def _finding(found: Difference, significant: bool) -> str:
    # Over several trials, the mean and the count of changed tasks can point different ways.
    if not significant or found.difference * (found.better - found.worse) <= 0:
        return UNCLEAR
    return "better" if found.difference > 0 else "worse"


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
    if progress := progress_warning(side.info, len(marks)):
        yield f"{side.folder}: {progress}"
    open_ended = {"error": marks.count("e"), "undecided task": marks.count("u")}
    if counts := [counted(count, noun) for noun, count in open_ended.items() if count]:
        yield f"{side.folder} has {' and '.join(counts)}, counted as not passed."
