"""Options of the commands that score, in the order of `ScoringSettings`' fields."""

from typing import Annotated

import typer

_PANEL = "Scoring"

JudgeProvider = Annotated[
    str | None,
    typer.Option(
        "--judge-provider",
        metavar="NAME",
        help="Where the judge runs. [default: ollama]",
        rich_help_panel=_PANEL,
    ),
]
JudgeModel = Annotated[
    str | None,
    typer.Option(
        "--judge-model", metavar="NAME", help="Decides what a program cannot.", rich_help_panel=_PANEL
    ),
]
JudgeBaseUrl = Annotated[
    str | None,
    typer.Option(
        "--judge-base-url", metavar="URL", help="The address of the judge's server.", rich_help_panel=_PANEL
    ),
]
JudgeConcurrency = Annotated[
    int,
    typer.Option(
        "--judge-concurrency", metavar="N", help="The most judge requests at once.", rich_help_panel=_PANEL
    ),
]
PolicyHook = Annotated[
    str | None,
    typer.Option(
        "--policy-hook",
        metavar="MODULE:NAME",
        help="Your own policy check, as module:name.",
        rich_help_panel=_PANEL,
    ),
]
