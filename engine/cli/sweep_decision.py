"""Words the end of a sweep that was played until decided."""

from collections.abc import Iterator, Sequence

from rich.console import Console

from vakra_engine.data.helpers.text import printable
from vakra_engine.reports import terminal, wording
from vakra_engine.reports.records import Report
from vakra_engine.reports.tables import TextTable
from vakra_engine.runs.sweep.decision import Decision, Placing
from vakra_engine.runs.sweep.elimination import ALPHA
from vakra_engine.runs.sweep.runner import SweepResult


def print_decision(
    result: SweepResult, decision: Decision, reports: Sequence[Report], console: Console
) -> None:
    by_folder = {report.run: report for report in reports}
    placed = sorted(
        (
            (placing, by_folder.get(str(run.folder)))
            for placing, run in zip(decision.placings, result.runs, strict=True)
        ),
        key=lambda pair: _rank(pair[0]),
    )
    console.print(terminal.rich_table(_table(placed)))
    terminal.print_work([report for _, report in placed if report], console)
    terminal.print_plot([report for _, report in placed if report], console)
    console.print()
    for line in _conclusion(result, decision):
        console.print(printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True)


def _rank(placing: Placing) -> tuple[bool, bool, int, float]:
    is_first = placing.status in ("winner", "leader")
    return not is_first, placing.status == "dropped", -placing.tasks, -(placing.difference or 0)


def _table(placed: Sequence[tuple[Placing, Report | None]]) -> TextTable:
    rows = [
        [
            placing.label,
            wording.spaced(placing.status),
            f"{report.overall.distinct_tasks:,}" if report else "0",
            wording.percent(report.overall.accuracy) if report else wording.NO_FIGURE,
            wording.NO_FIGURE
            if placing.difference is None or not row
            else wording.points(placing.difference),
        ]
        for row, (placing, report) in enumerate(placed)
    ]
    return TextTable("", ["Run", "Result", "Tasks", "Accuracy", "Paired difference"], rows, text_columns=2)


def _conclusion(result: SweepResult, decision: Decision) -> Iterator[str]:
    def named(*statuses: str) -> str:
        return ", ".join(placing.label for placing in decision.placings if placing.status in statuses)

    tasks, margin = wording.counted(decision.tasks, "task"), f"{decision.margin * 100:g}"
    margin += " point" if margin == "1" else " points"
    if decision.winner:
        claim = (
            f"the best or within {margin} of it" if named("within_margin", "not_ruled_out") else "the best"
        )
        among = " of the runs that did not fail" if named("failed") else ""
        yield f"Winner{among}: {decision.winner}. After {tasks} it is {claim} ({1 - ALPHA:.0%} confidence)."
    elif sum(placing.status != "failed" for placing in decision.placings) < 2:
        yield "No winner: only one run did not fail."
    elif leader := named("leader"):
        yield f"No winner after {tasks}. {leader} leads, but not by enough to be sure."
    else:
        yield "No winner: the runs did not finish a round of tasks."
    if close := named("within_margin"):
        yield f"Within {margin} of it on those tasks: {close}."
    if decision.tasks and (behind := named("not_ruled_out")):
        further = " --margin 0 plays on until one run is left." if decision.winner else ""
        yield f"Further behind, but not shown to be worse: {behind}.{further}"
    results = [run.result for run in result.runs if run.result]
    finished, planned = sum(each.finished for each in results), sum(each.planned for each in results)
    yield f"Played {finished:,} of {planned:,} trajectories ({finished / planned:.0%})."
