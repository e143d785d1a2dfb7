"""Options of the commands that score, in the order of `ScoringSettings`' fields."""

from typing import Annotated

import typer

_PANEL = "Scoring"

JudgeProvider = Annotated[
    str | None,
    typer.Option("--judge-provider", help="Where the judge runs; ollama by default.", rich_help_panel=_PANEL),
]
JudgeModel = Annotated[
    str | None,
    typer.Option("--judge-model", help="Decides what a program cannot.", rich_help_panel=_PANEL),
]
JudgeBaseUrl = Annotated[
    str | None,
    typer.Option("--judge-base-url", help="The address of the judge's server.", rich_help_panel=_PANEL),
]
JudgeConcurrency = Annotated[
    int,
    typer.Option("--judge-concurrency", help="The most judge requests at once.", rich_help_panel=_PANEL),
]
PolicyHook = Annotated[
    str | None,
    typer.Option("--policy-hook", help="Your own policy check, as module:name.", rich_help_panel=_PANEL),
]
