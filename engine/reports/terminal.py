"""Prints reports and comparisons in the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vakra_engine.data.helpers.text import printable
from vakra_engine.reports import plot, tables, wording
from vakra_engine.reports.ranking import boards
from vakra_engine.reports.records import Change, Comparison, Report, Standing

SUMMARY_CAUSES = 3
CHANGES_SHOWN = 20
QUESTION_CHARACTERS = 300
FINDING_STYLES = {"better": "green", "worse": "red"}


def print_summary(report: Report, console: Console) -> None:
    """Prints the few lines that end a run."""
    _print_scores(report, console)
    for breakdown in report.breakdowns:
        if breakdown.name == "capability" and len(breakdown.groups) > 1:
            _print_table(tables.breakdown_table(breakdown), console)
    if report.faults:
        _print_table(tables.fault_table(report.faults), console)
    if report.causes:
        commonest = ", ".join(f"{found.cause} {found.tasks:,}" for found in report.causes[:SUMMARY_CAUSES])
        _print_line(console, f"Commonest causes of failure: {commonest}.")
    if report.usage.input_tokens or report.usage.output_tokens:
        cost = "" if report.usage.cost is None else f", {wording.dollars(report.usage.cost)}"
        usage, work = report.usage, report.work
        cached = f" ({work.cached_tokens:,} cached)" if work.cached_tokens else ""
        reasoning = f" ({work.reasoning_tokens:,} reasoning)" if work.reasoning_tokens else ""
        tokens = f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out{reasoning}"
        _print_line(console, f"Tokens: {tokens}{cost}.")
    _print_warnings(report.warnings, console)
    _print_line(console, f"Stored in {report.run}. `vakra report` and `vakra view` show more.", "dim")


def print_report(report: Report, console: Console) -> None:
    _print_scores(report, console)
    _print_warnings(report.warnings, console)
    for table in tables.report_tables(report):
        _print_table(table, console)
    console.print()
    for note in report.notes:
        _print_line(console, note, "dim")
    _print_line(console, f"Run {report.run}; suite {report.suite}, {report.split} split.", "dim")


def print_leaderboard(runs: Sequence[Standing], console: Console) -> None:
    """Ranks the runs that hold the same tasks, and shows what their accuracy took."""
    found = boards(runs)
    for board in found:
        _print_table(tables.board_table(board), console)
    print_work([run for board in found for run in board.runs], console)
    for board in found:
        print_plot(board.runs, console)


def print_work(runs: Sequence[Standing], console: Console) -> None:
    if table := tables.work_table(runs):
        _print_table(table, console)


def print_plot(runs: Sequence[Standing], console: Console) -> None:
    """Plots accuracy against cost, or against time where no cost is known."""
    if plots := plot.trade_offs(runs):
        console.print()
        _print_line(console, plots[0].title, "bold")
        for line in plot.text_lines(plots[0]):
            _print_line(console, line)


def print_comparison(comparison: Comparison, console: Console) -> None:
    heading = f"Against {comparison.baseline_title} in {comparison.baseline}, {comparison.rules} rules"
    _print_line(console, heading, "bold")
    _print_warnings(comparison.warnings, console)
    for found in comparison.differences:
        console.print()
        _print_line(console, f"{found.title} in {found.run}, {found.rules} rules", "bold")
        _print_line(console, tables.difference_sentence(found), FINDING_STYLES.get(found.finding, ""))
        _print_changes("Tasks that newly have a watched cause", found.newly_caused, console)
        _print_changes("Tasks that changed", found.changes, console)
    if len(comparison.differences) > 1:
        count = len(comparison.differences)
        _print_line(console, f"\nThe p-values are corrected for {count} comparisons by Holm's method.", "dim")


def _print_changes(title: str, changes: Sequence[Change], console: Console) -> None:
    if not changes:
        return
    console.print()
    _print_line(console, title, "bold")
    for change in changes[:CHANGES_SHOWN]:
        direction = "worse" if change.worse else "better"
        task = f"{change.uuid} of {change.domain}, capability {change.capability_id}"
        line = _literal(f"{direction:<7}", FINDING_STYLES[direction]) + _literal(
            tables.change_sentence(change)
        )
        console.print(line + _literal(f"  {task}", "dim"), soft_wrap=True)
        question = " ".join(change.query.split())
        cut = "..." if len(question) > QUESTION_CHARACTERS else ""
        _print_line(console, f"{'':7}{question[:QUESTION_CHARACTERS]}{cut}")
    if (left := len(changes) - CHANGES_SHOWN) > 0:
        _print_line(console, f"And {left:,} more: --json lists them all, and `vakra view` shows them.", "dim")


def _print_scores(report: Report, console: Console) -> None:
    _print_line(console, tables.heading(report), "bold")
    for line in tables.score_lines(report):
        _print_line(console, line)


def _print_warnings(warnings: Iterable[str], console: Console) -> None:
    for warning in warnings:
        _print_line(console, warning, "yellow")


def _print_line(console: Console, text: str, style: str = "") -> None:
    console.print(_literal(text, style), soft_wrap=True)


def _literal(text: str, style: str = "") -> Text:
    """Wraps text so that neither Rich markup nor terminal controls act: suites and models write it."""
    return Text(printable(text), style)


def rich_table(table: tables.TextTable) -> Table:
    """A table's headers and rows, with text to the left and figures to the right."""
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.headers):
        is_text = index < table.text_columns
        drawn.add_column(header, justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_literal, row))
    return drawn


def _print_table(table: tables.TextTable, console: Console) -> None:
    console.print()
    _print_line(console, table.title, "bold")
    console.print(rich_table(table))
    if table.note:
        _print_line(console, table.note, "dim")
