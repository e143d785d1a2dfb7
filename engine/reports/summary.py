"""Builds the report of a stored run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from msgspec import structs

from vakra_engine.reports import scores, wording
from vakra_engine.reports.faults import fault_report
from vakra_engine.reports.records import CauseCount, Latency, Report, Score, Spending, Standing
from vakra_engine.reports.wording import CAUSES, counted
from vakra_engine.store import queries
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader


def build_report(run: Path | str, *, fault_free: Path | str | None = None) -> Report:
    """Build the report of a run, which may still be in progress.

    Args:
        run: The run's folder.
        fault_free: For a run with faults, the run to set beside it. By default it is looked for
            in the same parent folder.
    """
    with RunReader(Path(run)) as reader:
        return report_of(reader, Path(fault_free) if fault_free else None)


def report_of(reader: RunReader, fault_free: Path | None = None) -> Report:
    return structs.replace(report_without_faults(reader), faults=fault_report(reader, fault_free))


def report_without_faults(reader: RunReader) -> Report:
    """Builds a report without its part on faults, for which every trajectory must be read."""
    groups = queries.task_groups(reader)
    by_traits, by_domain = queries.merged(groups, queries.TRAITS), queries.merged(groups, ["domain"])
    standing = _standing(reader, by_traits)
    if not standing.scored:
        by_traits = by_domain = []
    totals = queries.totals(reader)
    causes, tags = _causes(reader)
    return Report(
        **structs.asdict(standing),
        warnings=tuple(_warnings(reader.info, standing.overall, totals)),
        notes=reader.info.notes,
        breakdowns=scores.breakdowns(by_traits, by_domain),
        domains=scores.domain_scores(by_domain),
        causes=causes,
        tags=tags,
        reliability=scores.reliability(by_traits),
        usage=_spending(totals, queries.durations(reader)),
        faults=None,
    )


def standing_of(reader: RunReader) -> Standing:
    """Reads only what ranks a run. It is much cheaper than a report, and so suits lists of many runs."""
    return _standing(reader, queries.task_groups(reader, by=["source_mix"]))


def _standing(reader: RunReader, groups: Sequence[queries.TaskGroup]) -> Standing:
    info = reader.info
    overall = scores.score_of(groups)
    finished = overall.tasks >= info.planned
    scored = groups if queries.is_scored(reader) else []
    return Standing(
        run=str(reader.folder),
        title=wording.title_of(info),
        agent=info.agent,
        model=info.model,
        is_baseline=info.agent in wording.BASELINES,
        rules=wording.rules_of(info),
        suite=info.suite,
        split=info.split,
        state="finished" if finished else "stopped" if info.stopped else "unfinished",
        trials=info.trials,
        planned=info.planned,
        scored=bool(scored),
        complete=finished and not overall.errors,
        overall=overall,
        leaderboard=scores.leaderboard_score(scored) if scored else None,
        capabilities=scores.capability_scores(scored),
    )


def _warnings(info: RunInfo, overall: Score, totals: queries.Totals) -> Iterator[str]:
    if progress := wording.progress_warning(info, overall.tasks):
        yield progress
    if overall.errors:
        not_run = f", {totals.not_run:,} of them not run for want of tools" if totals.not_run else ""
        yield f"Incomplete: {counted(overall.errors, 'task')} ended in an error{not_run}. Errors do not pass."
    if unscored := overall.tasks - totals.scored:
        yield (
            f"No verdict for {counted(unscored, 'task')}. Where the split has no gold, "
            "`vakra export` writes the predictions; elsewhere `vakra score` scores them."
        )
    elif overall.undecided:
        yield (
            f"Undecided without a judge: {counted(overall.undecided, 'task')}. "
            "`vakra score RUN --judge-provider P --judge-model M` settles them."
        )
    if wording.rules_of(info) != info.rules:
        yield f"Played under the {info.rules} rules, and scored under the {info.scored_under} rules."


def _causes(reader: RunReader) -> tuple[tuple[CauseCount, ...], dict[str, int]]:
    causes: dict[str, Counter[int]] = defaultdict(Counter)
    tags: Counter[str] = Counter()
    for cause, tag, capability_id, count in queries.cause_counts(reader):
        causes[cause][capability_id] += count
        if tag:
            tags[tag] += count
    counts = (
        CauseCount(cause, CAUSES[cause].whose, found.total(), dict(sorted(found.items())))
        for cause, found in causes.items()
    )
    return tuple(sorted(counts, key=lambda found: -found.tasks)), dict(tags)


def _spending(totals: queries.Totals, durations: Sequence[float]) -> Spending:
    durations = durations or [0.0]
    latency = Latency(fmean(durations), _quantile(durations, 0.5), _quantile(durations, 0.95), durations[-1])
    return Spending(
        input_tokens=totals.input_tokens,
        output_tokens=totals.output_tokens,
        cost=totals.cost,
        judge_input_tokens=totals.judge_input_tokens,
        judge_output_tokens=totals.judge_output_tokens,
        judge_cost=totals.judge_cost,
        tool_calls=totals.calls,
        latency=latency,
    )


def _quantile(ordered: Sequence[float], share: float) -> float:
    index, remainder = divmod(share * (len(ordered) - 1), 1)
    below, above = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return below + (above - below) * remainder
