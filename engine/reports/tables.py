"""Lays a report out as tables of text, which the terminal, Markdown and the viewer draw."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from vakra_engine.reports import records, wording
from vakra_engine.reports.ranking import Board
from vakra_engine.reports.wording import percent


class TextTable(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the columns after these hold figures
    note: str = ""


class Measure(NamedTuple):
    """One figure of `Work`: its name in a report, its header beside other runs, and how it is spelled."""

    name: str
    header: str
    field: str
    spell: Callable[[Any], str]

    def text(self, work: records.Work) -> str | None:
        value = getattr(work, self.field)
        return None if value is None else self.spell(value)


_NO_WORK = records.Work()
TASK_MEASURES = (
    Measure("Time for a task", "Time/task", "seconds_per_task", wording.seconds),
    Measure("Cost of a task", "Cost/task", "cost_per_task", wording.dollars),
)
SERVER_MEASURES = (
    Measure("Cached tokens", "", "cached_tokens", "{:,}".format),
    Measure("Cached, of the tokens in", "Cached", "cached_share", percent),
    Measure("Reasoning tokens", "", "reasoning_tokens", "{:,}".format),
    Measure("Reasoning, of the tokens out", "Reasoning", "reasoning_share", percent),
    Measure("Prompt speed, tokens a second", "Prompt/s", "prompt_tokens_per_s", wording.per_second),
    Measure("Generation speed, tokens a second", "Output/s", "generation_tokens_per_s", wording.per_second),
    Measure("Load time", "Load", "load_s", wording.seconds),
    Measure("Memory", "Memory", "memory_bytes", wording.gigabytes),
    Measure("Memory on the GPU", "", "gpu_bytes", wording.gigabytes),
)


def heading(report: records.Standing) -> str:
    return f"{report.title}, {report.rules} rules"


def score_lines(report: records.Report) -> list[str]:
    lines = [wording.headline(report)]
    if report.leaderboard:
        lines.append(wording.leaderboard_sentence(report.leaderboard))
    if report.answers:
        lines.append(wording.answers_sentence(report.answers))
    return lines


def report_tables(report: records.Report) -> Iterator[TextTable]:
    for breakdown in report.breakdowns:
        unofficial = breakdown.name == "policy_form" and not report.official_policies
        yield breakdown_table(breakdown)._replace(note=wording.UNOFFICIAL_POLICIES if unofficial else "")
    if report.causes:
        yield cause_table(report)
    if report.reliability:
        yield reliability_table(report.reliability)
    if report.faults:
        yield fault_table(report.faults)
    if report.overall.tasks:
        yield spending_table(report.usage, report.work)


def breakdown_table(breakdown: records.Breakdown) -> TextTable:
    undecided = any(group.score.undecided for group in breakdown.groups)
    errors = any(group.score.errors for group in breakdown.groups)
    headers = [breakdown.title, *_score_headers(undecided)] + ["Errors"] * errors
    rows = [
        [group.label, *_figures(group.score, undecided)] + [f"{group.score.errors:,}"] * errors
        for group in breakdown.groups
    ]
    return TextTable(f"By {breakdown.title.lower()}", headers, rows)


def cause_table(report: records.Report) -> TextTable:
    rows = [
        (found.cause, found.whose, wording.CAUSES[found.cause].text, f"{found.tasks:,}")
        for found in report.causes
    ]
    note = " ".join(
        f"{wording.TAGS[tag]} in {wording.results(count, report.trials)} ({tag})."
        for tag, count in report.tags.items()
    )
    headers = ("Cause", "Whose", "Meaning", "Tasks" if report.trials == 1 else "Trials")
    return TextTable("First point of failure", headers, rows, 3, note)


def reliability_table(reliability: records.Reliability) -> TextTable:
    rows = [
        (str(k), percent(share), percent(reliability.pass_all_k[k]))
        for k, share in reliability.pass_at_k.items()
    ]
    tasks = wording.counted(reliability.tasks, "task")
    note = f"Flip rate {percent(reliability.flip_rate)}: the share of {tasks} whose trials disagree."
    return TextTable("Over trials", ("k", "pass@k (any)", "pass^k (all)"), rows, 1, note)


def fault_table(faults: records.FaultReport) -> TextTable:
    rows = []
    note = (
        "No fault-free run of this agent lies beside this one. Repeat the run without --faults to see both."
    )
    if beside := faults.fault_free:
        note = (
            f"The fault-free run is {beside.run}. Both accuracies are over the "
            f"{wording.counted(beside.shared_tasks, 'task')} that the two share, "
            f"of this run's {beside.tasks:,}."
        )
        for name, score in (("without", beside.without_faults), ("with", beside.with_faults)):
            rows.append((f"Accuracy {name} faults", f"{percent(score.accuracy)} ({wording.interval(score)})"))
    recovery = "no fault was met"
    if faults.recovery_rate is not None:
        recovery = f"{percent(faults.recovery_rate)} ({faults.recovered:,} of {faults.struck:,} calls hit)"
    rows += [
        ("Recovery rate", recovery),
        ("Wasted calls", f"{faults.wasted_calls:,} of {faults.calls:,}"),
        ("Answers from partial data", f"{faults.answers_from_partial_data:,}"),
        ("Answers without approval", f"{faults.answers_without_approval:,}"),
    ]
    return TextTable(
        f"Under faults ({faults.profile.replace(',', ', ')})", ("Measure", "Value"), rows, 1, note
    )


def spending_table(usage: records.Spending, work: records.Work = _NO_WORK) -> TextTable:
    rows = [("Tool calls", f"{usage.tool_calls:,}")]
    if usage.input_tokens or usage.output_tokens:
        rows += [
            ("Tokens in / out", f"{usage.input_tokens:,} / {usage.output_tokens:,}"),
            ("Cost", wording.dollars(usage.cost)),
        ]
    rows += [(measure.name, text) for measure in SERVER_MEASURES if (text := measure.text(work))]
    if usage.judge_input_tokens or usage.judge_output_tokens:
        rows += [
            ("Judge tokens in / out", f"{usage.judge_input_tokens:,} / {usage.judge_output_tokens:,}"),
            ("Judge cost", wording.dollars(usage.judge_cost)),
        ]
    rows += [
        ("Time for a task, mean", wording.seconds(usage.latency.mean)),
        ("Time for a task, median", wording.seconds(usage.latency.median)),
        ("Time for a task, 95th percentile", wording.seconds(usage.latency.p95)),
        ("Time for a task, longest", wording.seconds(usage.latency.longest)),
    ]
    return TextTable("Tokens, cost and latency", ("Measure", "Value"), rows)


def board_table(board: Board) -> TextTable:
    """A board's runs with their accuracy, and the time and cost of a task."""
    undecided = board.ranked and any(run.overall.undecided for run in board.runs)
    headers, cells = _measures(TASK_MEASURES, board.runs)
    rows = [
        [run_label(run), *(_figures(run.overall, undecided) if board.ranked else [_unranked(run)]), *row]
        for run, row in zip(board.runs, cells, strict=True)
    ]
    scores = _score_headers(undecided) if board.ranked else ["Result"]
    return TextTable(board.title, ["Run", *scores, *headers], rows)


def work_table(runs: Sequence[records.Standing]) -> TextTable | None:
    """What the models' servers said of their work, beside accuracy. None if none said anything."""
    headers, cells = _measures(SERVER_MEASURES, runs)
    rows = [[run.title, percent(run.overall.accuracy), *row] for run, row in zip(runs, cells, strict=True)]
    note = "Cached and reasoning are shares of the tokens in and out. Speeds are in tokens a second."
    return TextTable("The model's work", ["Run", "Accuracy", *headers], rows, 1, note) if headers else None


def run_label(run: records.Standing) -> str:
    """A run's title, with whatever limits its figures."""
    state = wording.state_of(run) if run.state != "finished" else "" if run.complete else "incomplete"
    limits = [each for each in (state, "only the tasks submitted" if run.not_submitted else "") if each]
    return f"{run.title} ({', '.join(limits)})" if limits else run.title


def difference_sentence(found: records.Difference) -> str:
    tasks = wording.counted(found.paired_tasks, "shared task")
    changed = f"{found.better:,} better, {found.worse:,} worse"
    if found.new_leaks or found.mended_leaks:
        changed += f" (leaks: {found.mended_leaks:,} mended, {found.new_leaks:,} new)"
    if math.isnan(found.accuracy):
        finding = "" if found.reason else f" {found.finding.capitalize()} on these."
        return f"Chosen by failure: of {tasks}, {changed}.{finding} {found.reason}".rstrip()
    return (
        f"{found.finding.capitalize()}: {percent(found.baseline_accuracy)} to {percent(found.accuracy)} on "
        f"{tasks}, {wording.points(found.difference)} points "
        f"(95% interval {wording.points(found.low)} to {wording.points(found.high)}). "
        f"{changed}; exact p {wording.p_value(found.adjusted_p_value)}. {found.reason}"
    ).rstrip()


def change_sentence(change: records.Change) -> str:
    """Both verdicts of a task that changed, with their causes."""

    def side(verdict: str, cause: str | None, share: float) -> str:
        details = [cause, f"{share:.0%} of trials pass" if 0 < share < 1 else None]
        return f"{verdict} ({', '.join(filter(None, details))})" if any(details) else verdict

    before = side(change.verdict_before, change.cause_before, change.before)
    return f"{before} -> {side(change.verdict_after, change.cause_after, change.after)}"


def _measures(
    measures: Sequence[Measure], runs: Sequence[records.Standing]
) -> tuple[list[str], list[list[str]]]:
    """The headers of the measures that some run has, and each run's cells."""
    known = [each for each in measures if each.header and any(each.text(run.work) for run in runs)]
    cells = [[each.text(run.work) or wording.NO_FIGURE for each in known] for run in runs]
    return [each.header for each in known], cells


def _unranked(run: records.Standing) -> str:
    return f"{run.overall.passed:,} of {run.overall.tasks:,} passed" if run.scored else "not scored"


def _score_headers(with_upper_bound: bool) -> list[str]:
    return ["Passed", "Accuracy", "95% interval"] + ["Up to"] * with_upper_bound


def _figures(score: records.Score, with_upper_bound: bool) -> list[str]:
    figures = [f"{score.passed:,}/{score.tasks:,}", percent(score.accuracy), wording.interval(score)]
    return figures + [percent(score.upper_bound)] * with_upper_bound
