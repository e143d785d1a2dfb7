"""A report for programs: the `--json` document, and CSV."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import msgspec
from msgspec import structs

from vakra_engine.data.helpers.text import printable
from vakra_engine.reports.identity import rules_of
from vakra_engine.reports.records import Report
from vakra_engine.reports.summary import report_of
from vakra_engine.store.queries import outcome_of
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory, Verdict

DOCUMENT_FORMAT = 1
_FORMULA_STARTS = ("=", "+", "-", "@")


def report_document(run: Path | str, *, fault_free: Path | None = None) -> dict[str, Any]:
    """The report and every task's result, as plain values."""
    with RunReader(Path(run)) as reader:
        report = msgspec.to_builtins(report_of(reader, fault_free), str_keys=True)
        results = [_result(trajectory, verdict) for trajectory, verdict in reader.records()]
    return {"format": DOCUMENT_FORMAT, **report.pop("overall"), **report, "results": results}


def write_breakdowns_csv(report: Report, stream: TextIO) -> None:
    """One row for the whole run, then one for each group of each breakdown."""
    rows = [("overall", "", report.overall)]
    rows += [(found.name, group.value, group.score) for found in report.breakdowns for group in found.groups]
    run = {"run": report.title, "rules": report.rules, "complete": report.complete}
    blanks = {} if report.scored else dict.fromkeys(("accuracy", "low", "high", "upper_bound"))
    _write_csv(
        stream,
        (
            run | {"breakdown": name, "group": value} | structs.asdict(score) | blanks
            for name, value, score in rows
        ),
    )


def write_results_csv(run: Path, stream: TextIO) -> None:
    """One row for each trial of each task."""
    with RunReader(run) as reader:
        rules = rules_of(reader.info)
        rows = (
            {"rules": rules, **_result(*record), "calls": len(record[0].steps)} for record in reader.records()
        )
        _write_csv(stream, rows)


def _result(trajectory: Trajectory, verdict: Verdict | None) -> dict[str, Any]:
    evidence = verdict.evidence if verdict else None
    return {
        "uuid": trajectory.key.uuid,
        "capability_id": trajectory.key.capability_id,
        "domain": trajectory.key.domain,
        "trial": trajectory.trial,
        "verdict": outcome_of(trajectory, verdict),
        "matched": bool(verdict and verdict.matched),
        "cause": verdict.cause if verdict else None,
        "tag": evidence.tag if evidence else None,
        "evidence": evidence.summary if evidence else None,
        "failed_step": evidence.step if evidence else None,
        "ending": trajectory.ending,
        "error": trajectory.error,
        "query": trajectory.query,
        "answer": trajectory.answer,
        "calls": [{"name": step.name, "arguments": step.arguments} for step in trajectory.steps],
        "input_tokens": trajectory.usage.input_tokens,
        "output_tokens": trajectory.usage.output_tokens,
        "cost": trajectory.usage.cost,
        "duration_s": trajectory.duration_s,
    }


def _write_csv(stream: TextIO, rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(row)
        writer.writerow(map(_inert, row.values()))


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
