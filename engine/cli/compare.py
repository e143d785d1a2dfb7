"""`vakra compare`: compares runs with a baseline."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from vakra_engine.cli.options import JsonOption, flag
from vakra_engine.cli.output import note, print_json, stdout


def command(
    runs: Annotated[
        list[Path], Argument(metavar="RUN RUN...", help="The baseline, then the runs to set against it.")
    ],
    fail_on_regression: Annotated[
        bool, flag("Exit with status 1 if a run is worse, or lacks some tasks.", "--fail-on-regression")
    ] = False,
    fail_on_cause: Annotated[
        list[str] | None,
        flag("Exit with status 1 if any task newly has one of these causes, such as policy.", "CAUSE..."),
    ] = None,
    alpha: Annotated[float, flag("The significance level. At 1, any net loss is a regression.", "P")] = 0.05,
    allow_mixed: Annotated[
        bool, flag("Compare runs of different rules or suites, with a warning.", "--allow-mixed")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare runs with a baseline on the tasks they share: the difference, an exact test and what changed.

    Example:
      vakra compare runs/before runs/after --fail-on-regression
      vakra compare runs/before runs/after --fail-on-cause policy should_refuse
    """
    from vakra_engine.reports.compare import cause_regressions, compare_runs, regressions

    comparison = compare_runs(runs, allow_mixed=allow_mixed, alpha=alpha, causes=fail_on_cause or ())
    if as_json:
        print_json(comparison)
    else:
        from vakra_engine.reports.terminal import print_comparison, print_leaderboard

        print_comparison(comparison, stdout())
        if all(run.has_accuracy for run in comparison.runs):
            print_leaderboard(comparison.runs, stdout())
    reasons = [*(regressions(comparison) if fail_on_regression else ()), *cause_regressions(comparison)]
    for reason in reasons:
        note(f"Regression: {reason}")
    if reasons:
        raise typer.Exit(1)
    if fail_on_regression and not fail_on_cause and any(found.new_leaks for found in comparison.differences):
        note("Some tasks newly leak. To fail on even one, add --fail-on-cause policy should_refuse.")
