"""`vakra validate`: checks prediction files."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from vakra_engine.cli.options import JsonOption, SplitOption, UpstreamOption, flag
from vakra_engine.cli.output import print_json, say


def command(
    targets: Annotated[
        list[Path], Argument(metavar="PATH...", help="Prediction files, or folders or ZIPs of them.")
    ],
    suite: Annotated[Path | None, flag("Also check ids and turns against this suite.", "DIR")] = None,
    split: SplitOption = "train",
    upstream: UpstreamOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check prediction files as upstream's validator does, and for what would stop its evaluator.

    The exit status is 1 if any file has a problem.

    Example:
      vakra validate submission/submission.zip
    """
    from vakra_engine.data.suite import Suite
    from vakra_engine.reports.validate import validate_predictions
    from vakra_engine.reports.wording import counted

    files = validate_predictions(targets, Suite(suite, split, upstream) if suite else None)
    invalid = sum(bool(file.problems) for file in files)
    if as_json:
        print_json({"valid": not invalid, "files": files})
    else:
        for file in files:
            status = "FAIL" if file.problems else "OK  "
            say(f"{status}  {file.file} ({counted(file.records, 'record')})")
            for line in (*file.problems, *file.warnings):
                say(f"      {line}")
        checked = counted(len(files), "file")
        print(f"Problems in {invalid:,} of {checked}." if invalid else f"No problem in {checked}.")
    raise typer.Exit(1 if invalid else 0)
