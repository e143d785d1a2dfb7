"""`vakra report`: prints or writes the report of a run."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from vakra_engine.cli.options import JsonOption, RunArgument, flag
from vakra_engine.cli.output import note, print_json, stdout
from vakra_engine.data.helpers.errors import VakraError


def command(
    run: RunArgument,
    as_json: JsonOption = False,
    markdown: Annotated[bool, flag("Print Markdown.", "--markdown")] = False,
    csv: Annotated[bool, flag("Print CSV, a row for each breakdown's group.", "--csv")] = False,
    tasks_csv: Annotated[bool, flag("Print CSV, a row for each task.", "--tasks-csv")] = False,
    html: Annotated[Path | None, flag("Write one self-contained page.", "FILE")] = None,
    fault_free: Annotated[
        Path | None, flag("The run to set beside one with faults. [default: found next to it]", "RUN")
    ] = None,
) -> None:
    """Show a run's accuracy, with 95% intervals, and the causes of its failures.

    The exit status is 1 if the run is unfinished or some of its tasks ended in errors.

    Example:
      vakra report runs/my-run
      vakra report runs/my-run --html report.html
    """
    from vakra_engine.data.outputs import check_output_file
    from vakra_engine.reports import document
    from vakra_engine.reports.summary import build_report

    if sum((as_json, markdown, csv, tasks_csv, html is not None)) > 1:
        raise VakraError(
            "A report has one format.", "Give one of --json, --markdown, --csv, --tasks-csv and --html."
        )
    target = None if html is None else check_output_file(html, "--html")
    if as_json:
        whole = document.report_document(run, fault_free=fault_free)
        print_json(whole)
        raise typer.Exit(0 if whole["complete"] else 1)
    report = build_report(run, fault_free=fault_free)
    if target:
        from vakra_engine.viewer.standalone import write_html

        write_html(report, target)
        note(f"Wrote {html}.")
    elif markdown:
        sys.stdout.write(document.report_markdown(report))
    elif csv:
        document.write_breakdowns_csv(report, sys.stdout)
    elif tasks_csv:
        document.write_results_csv(run, sys.stdout)
    else:
        from vakra_engine.reports.terminal import print_report

        print_report(report, stdout())
    if csv or tasks_csv or html is not None:
        for warning in report.warnings:
            note(warning)
    raise typer.Exit(0 if report.complete else 1)
