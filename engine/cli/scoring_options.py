"""The flags that choose a judge and a policy check, shared by every command that scores."""

import dataclasses
from typing import Annotated

from vakra_engine.cli.options import flag


@dataclasses.dataclass(frozen=True)
class ScoringFlags:
    """Holds the flags of the commands that score, named as the fields of `ScoringSettings`."""

    judge_provider: Annotated[str | None, flag("Where the judge runs. [default: ollama]", "NAME")] = None
    judge_model: Annotated[str | None, flag("Decides what a program cannot.", "NAME")] = None
    judge_base_url: Annotated[str | None, flag("The address of the judge's server.", "URL")] = None
    judge_concurrency: Annotated[int, flag("The most judge requests at once. [default: 8]", "N")] = 8
    policy_hook: Annotated[str | None, flag("Your own policy check, as module:name.", "MODULE:NAME")] = None
