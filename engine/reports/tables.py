"""Lays a report out as tables of text, which the terminal, Markdown and the viewer draw."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vakra_engine.reports import records, wording
from vakra_engine.reports.wording import percent


class TextTable(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the columns after these hold figures
    note: str = ""


def heading(report: records.Standing) -> str:
    return f"{report.title}, {report.rules} rules"


def score_lines(report: records.Report) -> list[str]:
    if not report.scored:
        return [f"Not scored: {wording.counted(report.overall.tasks, 'result')} stored."]
    lines = [wording.accuracy_sentence(report.overall)]
    if report.leaderboard:
        lines.append(wording.leaderboard_sentence(report.leaderboard))
    return lines


def report_tables(report: records.Report) -> Iterator[TextTable]:
    yield from map(breakdown_table, report.breakdowns)
    if report.causes:
        yield cause_table(report)
    if report.reliability:
        yield reliability_table(report.reliability)
    if report.faults:
        yield fault_table(report.faults)
    if report.overall.tasks:
        yield spending_table(report.usage)


def breakdown_table(breakdown: records.Breakdown) -> TextTable:
    undecided = any(group.score.undecided for group in breakdown.groups)
    errors = any(group.score.errors for group in breakdown.groups)
    headers = [breakdown.title, *_score_headers(undecided)] + ["Errors"] * errors
    rows = [
        [group.label, *_figures(group.score, undecided)] + [f"{group.score.errors:,}"] * errors
        for group in breakdown.groups
    ]
    note = wording.UNOFFICIAL_POLICIES if breakdown.name == "policy_form" else ""
    return TextTable(f"By {breakdown.title.lower()}", headers, rows, 1, note)


def cause_table(report: records.Report) -> TextTable:
    rows = [
        (found.cause, found.whose, wording.CAUSES[found.cause].text, f"{found.tasks:,}")
        for found in report.causes
    ]
    note = " ".join(
        f"{wording.TAGS[tag]} in {wording.counted(count, 'task')} ({tag})."
        for tag, count in report.tags.items()
    )
    return TextTable("First point of failure", ("Cause", "Whose", "Meaning", "Tasks"), rows, 3, note)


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
        note = f"The fault-free run is {beside.run}. Both accuracies are over the tasks that the two share."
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


def spending_table(usage: records.Spending) -> TextTable:
    rows = [("Tool calls", f"{usage.tool_calls:,}")]
    if usage.input_tokens or usage.output_tokens:
        rows += [
            ("Tokens in / out", f"{usage.input_tokens:,} / {usage.output_tokens:,}"),
            ("Cost", wording.dollars(usage.cost)),
        ]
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


def leaderboard_table(reports: Sequence[records.Report]) -> TextTable:
    undecided = any(report.scored and report.overall.undecided for report in reports)
    rows = []
    for report in sorted(reports, key=lambda report: -report.overall.accuracy):
        title = report.title + " (incomplete)" * (not report.complete) + " (not scored)" * (not report.scored)
        figures = _figures(report.overall, undecided)
        rows.append([title, report.rules, *(figures if report.scored else ["-"] * len(figures))])
    return TextTable("Runs", ["Run", "Rules", *_score_headers(undecided)], rows, 2)


def difference_sentence(found: records.Difference) -> str:
    return (
        f"{found.finding.capitalize()}: {percent(found.baseline_accuracy)} to {percent(found.accuracy)} on "
        f"{wording.counted(found.paired_tasks, 'shared task')}, {wording.points(found.difference)} points "
        f"(95% interval {wording.points(found.low)} to {wording.points(found.high)}). "
        f"{found.better:,} better, {found.worse:,} worse; exact p {wording.p_value(found.adjusted_p_value)}."
    )


def change_table(found: records.Difference, limit: int) -> TextTable:
    rows = [
        (str(task.capability_id), task.domain, task.uuid, _passing(task.before), _passing(task.after))
        for task in found.changes[:limit]
    ]
    left = len(found.changes) - len(rows)
    note = f"And {left:,} more: --json lists them all, and `vakra view` shows them." if left else ""
    return TextTable("Tasks that changed", ("Cap.", "Domain", "Task", "Before", "After"), rows, 3, note)


def _score_headers(with_upper_bound: bool) -> list[str]:
    return ["Passed", "Accuracy", "95% interval"] + ["Up to"] * with_upper_bound


def _figures(score: records.Score, with_upper_bound: bool) -> list[str]:
    figures = [f"{score.passed:,}/{score.tasks:,}", percent(score.accuracy), wording.interval(score)]
    return figures + [percent(score.upper_bound)] * with_upper_bound


def _passing(share: float) -> str:
    return {0.0: "no pass", 1.0: "pass"}.get(share, f"{share:.0%} pass")
