"""Builds the report of a stored run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from msgspec import UNSET, json, structs

from vakra_engine.data.helpers.cache import content_key
from vakra_engine.reports import scores, wording
from vakra_engine.reports.faults import fault_report
from vakra_engine.reports.records import AnswerForms, CauseCount, Latency, Report, Spending, Standing, Work
from vakra_engine.reports.wording import CAUSES
from vakra_engine.store import queries
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader, is_live
from vakra_engine.store.records import ModelInfo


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
    totals, durations = queries.stored_totals(reader), queries.durations(reader)
    standing = _standing(reader, by_traits, totals, durations)
    if not standing.has_accuracy:
        by_traits = by_domain = []
    causes, tags = _causes(reader)
    return Report(
        **structs.asdict(standing),
        warnings=tuple(_warnings(reader, standing, totals)),
        notes=reader.info.notes,
        breakdowns=scores.breakdowns(by_traits, by_domain),
        domains=scores.domain_scores(by_domain),
        causes=causes,
        tags=tags,
        reliability=scores.reliability(by_traits),
        usage=_spending(queries.totals(reader, totals), durations),
        faults=None,
        answers=_answer_forms(reader.info, totals.answer_forms),
        official_policies=_used_upstreams_policy_judge(reader.info),
    )


def standing_of(reader: RunReader) -> Standing:
    """Reads only what ranks a run. It is much cheaper than a report, and so suits lists of many runs."""
    groups = queries.task_groups(reader, by=["source_mix"])
    return _standing(reader, groups, queries.stored_totals(reader), queries.durations(reader))


def _standing(
    reader: RunReader, groups: Sequence[queries.TaskGroup], totals: queries.Totals, durations: Sequence[float]
) -> Standing:
    info = reader.info
    overall = scores.score_of(groups)
    finished = overall.tasks >= info.planned
    scored = overall.passed > 0 or queries.is_scored(reader)
    measured = groups if scored and info.failed_in is None else []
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
        scored=scored,
        complete=finished and not overall.errors and not totals.awaiting_judge,
        overall=overall if measured else scores.counts_only(overall),
        leaderboard=scores.leaderboard_score(measured) if measured else None,
        capabilities=scores.capability_scores(measured),
        live=is_live(reader.folder),
        failed_in=info.failed_in,
        not_submitted=info.details.not_submitted,
        task_set=_task_set(reader),
        work=_work(reader.info.details.server, totals, durations),
    )


def _task_set(reader: RunReader) -> str:
    """A key that two runs share if `compare` would pair all their tasks, and find nothing mixed."""
    info, uuids = reader.info, queries.uuids_by_domain(reader)
    digests = [info.suite_digests.get(f"{number}/{name}") for number, name in uuids]
    tasks = json.encode([(*domain, uuid) for domain in uuids for uuid in uuids[domain]])[1:-1]
    return content_key(repr((info.split, info.rules, wording.rules_of(info), digests)), tasks)[:16]


def _work(server: ModelInfo, sums: queries.Totals, durations: Sequence[float]) -> Work:
    def ratio(part: float, whole: float) -> float | None:
        return part / whole if part and whole else None

    return Work(
        seconds_per_task=ratio(sum(durations), len(durations)),
        cost_per_task=None if sums.cost is None else sums.cost / sums.priced,
        cached_tokens=sums.cached_tokens or None,
        cached_share=ratio(sums.cached_tokens, sums.input_tokens),
        reasoning_tokens=sums.reasoning_tokens or None,
        reasoning_share=ratio(sums.reasoning_tokens, sums.output_tokens),
        prompt_tokens_per_s=ratio(sums.timed_prompt_tokens, sums.prompt_s),
        generation_tokens_per_s=ratio(sums.timed_output_tokens, sums.generation_s),
        load_s=sums.load_s or None,
        memory_bytes=server.memory_bytes,
        gpu_bytes=server.gpu_bytes,
    )


def _used_upstreams_policy_judge(info: RunInfo) -> bool:
    hook, scoring = info.details.policy_hook, info.settings.scoring
    if hook is UNSET:
        return scoring is not None and "policy_judge_path" in scoring.others
    return hook is not None and hook.endswith(":PolicyAdherenceJudge")


def _answer_forms(info: RunInfo, counts: Counter[str]) -> AnswerForms | None:
    if not counts or (info.agent in wording.BASELINES and not counts["typed"]):
        return None
    return AnswerForms(counts["typed"], counts["broken"], counts["prose"], counts["typed"] / counts.total())


def _warnings(reader: RunReader, standing: Standing, totals: queries.Totals) -> Iterator[str]:
    info, overall = reader.info, standing.overall
    results = partial(wording.results, trials=info.trials)
    if progress := wording.progress_warning(info, overall.tasks, live=standing.live):
        yield progress
    if overall.errors:
        not_run = f", {totals.not_run:,} of them not run for want of tools" if totals.not_run else ""
        yield f"Incomplete: {results(overall.errors)} ended in an error{not_run}. Errors do not pass."
    if standing.scored:
        yield from _open_verdicts(reader, standing, overall.tasks - totals.scored, totals.awaiting_judge)
    elif overall.tasks:
        yield (
            f"Nothing was checked against gold. If the {info.split} split has none, "
            "`vakra export` writes the predictions; otherwise `vakra score` scores them."
        )
    if wording.rules_of(info) != info.rules:
        yield f"Played under the {info.rules} rules, and scored under the {info.scored_under} rules."


def _open_verdicts(
    reader: RunReader, standing: Standing, without_verdict: int, waiting: int
) -> Iterator[str]:
    """Says which results of a scored run are not settled, and what would settle them."""
    results = partial(wording.results, trials=standing.trials)
    if without_verdict:
        yield f"No verdict for {results(without_verdict)}. `vakra score` scores them."
    if without_gold := standing.overall.undecided and queries.answered_without_gold(reader):
        yield f"Not scored for want of gold, and so counted as undecided: {results(without_gold)}."
    if waiting:
        next_step = "" if standing.live else " Repeat the run's command to have them judged."
        yield f"The judge has yet to see {results(waiting)}, whose verdicts may change.{next_step}"
    elif not without_verdict and (undecided := standing.overall.undecided - without_gold):
        yield (
            f"Undecided without a judge: {results(undecided)}. "
            "`vakra score RUN --judge-provider P --judge-model M` settles them."
        )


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
