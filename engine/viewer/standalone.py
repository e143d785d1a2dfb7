"""Writes a run's charts and failures as one HTML file, with no script and nothing to fetch."""

from pathlib import Path
from typing import NamedTuple

from vakra_engine.data.helpers.files import replace_atomically
from vakra_engine.reports.records import CauseCount, Report
from vakra_engine.store import queries
from vakra_engine.store.reader import RunReader
from vakra_engine.viewer.alignment import AlignedCalls, Alignment
from vakra_engine.viewer.rendering import STATIC, STYLE_SHEETS, render
from vakra_engine.viewer.trajectory_pages import TrajectoryView, view_of

MAX_FAILURES = 300  # shared evenly among the causes, to keep the file small enough to send
MAX_CALLS = 12


class FailureExample(NamedTuple):
    view: TrajectoryView
    aligned: Alignment
    pairs: list[AlignedCalls]
    rows_left_out: int


def write_html(report: Report, path: Path) -> None:
    with RunReader(Path(report.run)) as reader:
        failures = [(cause, _failures(reader, cause, limit)) for cause, limit in _examples_per_cause(report)]
    style = "\n".join((STATIC / name).read_text("utf-8") for name in STYLE_SHEETS)
    page = render("standalone", report=report, failures=failures, style=style)
    with replace_atomically(path) as partial:
        partial.write_text(page, "utf-8")


def _examples_per_cause(report: Report) -> list[tuple[CauseCount, int]]:
    """Divides `MAX_FAILURES` among the causes. What a rare cause does not use goes to the commoner ones."""
    limits: list[tuple[CauseCount, int]] = []
    left = MAX_FAILURES
    for cause in reversed(report.causes):
        limit = min(cause.tasks, left // (len(report.causes) - len(limits)))
        limits.append((cause, limit))
        left -= limit
    return limits[::-1]


def _failures(reader: RunReader, cause: CauseCount, limit: int) -> list[FailureExample]:
    # Work is done in a shuffled order, so this draws on every domain, as the order of tasks would not.
    rows = queries.list_results(reader, {"cause": cause.cause}, order="newest", size=limit).rows
    failures = []
    for view in filter(None, (view_of(reader, row.key, row.trial, is_scored=True) for row in sorted(rows))):
        aligned = view.beside_gold()
        pairs = aligned.rows
        first = max(0, min(view.row_of_failure(pairs) - MAX_CALLS // 2, len(pairs) - MAX_CALLS))
        failures.append(
            FailureExample(view, aligned, pairs[first : first + MAX_CALLS], max(0, len(pairs) - MAX_CALLS))
        )
    return failures
