"""`vakra export`: writes a run in upstream's formats."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vakra_engine.cli.options import JsonOption
from vakra_engine.cli.output import note, print_json


def command(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="A run, or one agent's runs of different capabilities.")
    ],
    output: Annotated[
        Path | None, Option("--output", metavar="DIR", help="A new or empty folder. [default: RUN/export]")
    ] = None,
    trial: Annotated[int, Option("--trial", metavar="N", help="Which trial to write, counting from 0.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Write a run as upstream's prediction files and results.json, and as a ZIP for its leaderboard.

    Example:
      vakra export runs/my-run --output submission
    """
    from vakra_engine.data.helpers.text import printable
    from vakra_engine.reports.export import export_runs
    from vakra_engine.reports.wording import counted

    export = export_runs(runs, output or runs[0] / "export", trial=trial)
    if as_json:
        print_json(export)
    else:
        wrote = counted(export.predictions, "prediction")
        print(printable(f"Wrote {wrote} to {export.folder}, and packed them as {export.archive}."))
    for warning in export.warnings:
        note(warning)
