"""Writes a report as JSON, CSV or Markdown."""

import csv
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import msgspec
from msgspec import structs

from vakra_engine.data.helpers.text import printable
from vakra_engine.reports import tables
from vakra_engine.reports.records import Report
from vakra_engine.reports.summary import report_of
from vakra_engine.reports.wording import rules_of
from vakra_engine.store.queries import is_scored, outcome_of
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory, Verdict

DOCUMENT_FORMAT = 1
_FORMULA_STARTS = ("=", "+", "-", "@")
# An underscore inside a word is not emphasis, and cause names read better without backslashes.
# A command in backticks is left as code: it can hold nothing that would end its span.
_MARKUP = re.compile(r"(`vakra [\w -]+`)|[\\`*\[\]<>|&~#]|(?<![^\W_])_|_(?![^\W_])")


def report_document(run: Path | str, *, fault_free: Path | None = None) -> dict[str, Any]:
    """Builds what `--json` prints: the report and every task's result, as plain values."""
    with RunReader(Path(run)) as reader:
        report = _without_nan(msgspec.to_builtins(report_of(reader, fault_free), str_keys=True))
        results = [_result(*record, report["scored"]) for record in reader.records()]
    return {"format": DOCUMENT_FORMAT, **report.pop("overall"), **report, "results": results}


def write_breakdowns_csv(report: Report, stream: TextIO) -> None:
    """Writes one row for the whole run, then one for each group of each breakdown."""
    rows = [("overall", "", report.overall)]
    rows += [(found.name, group.value, group.score) for found in report.breakdowns for group in found.groups]
    run = {"run": report.title, "rules": report.rules, "complete": report.complete}
    scores = ({"breakdown": name, "group": value} | structs.asdict(score) for name, value, score in rows)
    _write_csv(stream, (run | _without_nan(score) | {"scored": report.scored} for score in scores))


def write_results_csv(run: Path, stream: TextIO) -> None:
    """Writes one row for each trial of each task."""
    with RunReader(run) as reader:
        rules, scored = rules_of(reader.info), is_scored(reader)
        rows = (
            {"rules": rules, **_result(*record, scored), "calls": len(record[0].steps)}
            for record in reader.records()
        )
        _write_csv(stream, rows)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nan(each) for name, each in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


def _result(trajectory: Trajectory, verdict: Verdict | None, scored: bool) -> dict[str, Any]:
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
        "scored": scored and verdict is not None,
        "answer_form": verdict.answer_form if verdict else None,
        "cached_tokens": trajectory.usage.cached_tokens,
        "reasoning_tokens": trajectory.usage.reasoning_tokens,
    }


def _write_csv(stream: TextIO, rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(row)
        writer.writerow(map(_csv_cell, row.values()))


def _csv_cell(cell: Any) -> Any:
    """Makes text safe for a spreadsheet: an apostrophe stops it from running as a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def report_markdown(report: Report) -> str:
    blocks = [f"# {_escaped(tables.heading(report))}", *map(_escaped, tables.score_lines(report))]
    blocks += [f"> {_escaped(warning)}" for warning in report.warnings]
    for table in tables.report_tables(report):
        blocks += [f"## {_escaped(table.title)}", _markdown_table(table)]
        if table.note:
            blocks.append(_escaped(table.note))
    blocks += map(_escaped, report.notes)
    return "\n\n".join(blocks) + "\n"


def _markdown_table(table: tables.TextTable) -> str:
    rule = ["---" if index < table.text_columns else "--:" for index in range(len(table.headers))]
    lines = [table.headers, rule, *([_escaped(cell) for cell in row] for row in table.rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", " ".join(printable(text).split()))
