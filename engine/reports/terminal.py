"""Prints reports and comparisons in the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vakra_engine.data.helpers.text import printable
from vakra_engine.reports import tables, wording
from vakra_engine.reports.records import Comparison, Report

SUMMARY_CAUSES = 3
CHANGES_SHOWN = 15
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
        _print_line(
            console, f"Tokens: {report.usage.input_tokens:,} in, {report.usage.output_tokens:,} out{cost}."
        )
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


def print_leaderboard(reports: Sequence[Report], console: Console) -> None:
    _print_table(tables.leaderboard_table(reports), console)


def print_comparison(comparison: Comparison, console: Console) -> None:
    heading = f"Against {comparison.baseline_title} in {comparison.baseline}, {comparison.rules} rules"
    _print_line(console, heading, "bold")
    _print_warnings(comparison.warnings, console)
    for found in comparison.differences:
        console.print()
        _print_line(console, f"{found.title} in {found.run}, {found.rules} rules", "bold")
        _print_line(console, tables.difference_sentence(found), FINDING_STYLES.get(found.finding, ""))
        if found.changes:
            _print_table(tables.change_table(found, CHANGES_SHOWN), console)
    if len(comparison.differences) > 1:
        count = len(comparison.differences)
        _print_line(console, f"\nThe p-values are corrected for {count} comparisons by Holm's method.", "dim")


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
