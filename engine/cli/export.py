"""`vakra export`: writes a run in upstream's formats, or as data for training."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from vakra_engine.cli.options import JsonOption, flag
from vakra_engine.cli.output import note, print_json, say
from vakra_engine.data.helpers.errors import VakraError


def command(
    runs: Annotated[
        list[Path],
        Argument(
            metavar="RUN...", help="For a submission, one run or one agent's of different capabilities."
        ),
    ],
    output: Annotated[
        Path | None,
        flag(
            "A new or empty folder, or a file for training. [default: RUN/export or RUN/FORMAT.jsonl]", "PATH"
        ),
    ] = None,
    trial: Annotated[
        int | None, flag("Which trial, counting from 0. [default: 0; for chat, all]", "N")
    ] = None,
    as_json: JsonOption = False,
    kind: Annotated[
        Literal["submission", "chat", "preference"],
        flag("`chat` and `preference` are JSON Lines for training.", "--format"),
    ] = "submission",
    verdict: Annotated[
        list[str] | None, flag("For chat: only pass, fail, undecided or error; repeatable.", "NAME")
    ] = None,
    object_arguments: Annotated[
        bool, flag("For training: a call's arguments as an object, not as text.", "--object-arguments")
    ] = False,
) -> None:
    """Write a run as upstream's prediction files and leaderboard ZIP, or as conversations for training.

    Example:
      vakra export runs/my-run --output submission
      vakra export runs/my-run --format chat --verdict pass --output train.jsonl
      vakra export runs/four-trials --format preference --output pairs.jsonl
    """
    from vakra_engine.reports.wording import counted

    for name, given, formats in (
        ("--verdict", verdict, ["chat"]),
        ("--trial", trial is not None, ["submission", "chat"]),
        ("--object-arguments", object_arguments, ["chat", "preference"]),
    ):
        if given and kind not in formats:
            raise VakraError(
                f"{name} does not apply to --format {kind}.", f"Leave it out, or use --format {formats[0]}."
            )
    if kind == "submission":
        from vakra_engine.reports.export import export_runs

        export = export_runs(runs, output or runs[0] / "export", trial=trial or 0)
        wrote = counted(export.predictions, "prediction")
        summary = f"Wrote {wrote} to {export.folder}, and packed them as {export.archive}."
        _finish(export if as_json else summary, *export.warnings)
        return
    from vakra_engine.reports.training import export_chat, export_preferences

    output = output or runs[0] / f"{kind}.jsonl"
    if kind == "chat":
        data = export_chat(
            runs, output, verdicts=verdict or (), trial=trial, object_arguments=object_arguments
        )
    else:
        data = export_preferences(runs, output, object_arguments=object_arguments)
    summary = f"Wrote {counted(data.lines, 'conversation' if kind == 'chat' else 'pair')} to {data.file}."
    _finish(data if as_json else summary, *data.warnings, data.licence)


def _finish(result: object, *notes: str) -> None:
    if isinstance(result, str):
        say(result)
    else:
        print_json(result)
    for line in notes:
        note(line)
