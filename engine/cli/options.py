"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

SuiteOption = Annotated[
    Path | None,
    Option("--suite", metavar="DIR", help="The suite's folder. [default: the one from `vakra pull`]"),
]
UpstreamOption = Annotated[
    Path | None,
    Option("--upstream", metavar="DIR", help="A copy of upstream's repository. [default: $VAKRA_UPSTREAM]"),
]
SplitOption = Annotated[str, Option("--split", metavar="NAME", help="Only `train` has gold.")]
RulesOption = Annotated[
    Literal["corrected", "official"],
    Option("--rules", case_sensitive=False, help="`official` keeps upstream's defects, for the leaderboard."),
]
CapabilityOption = Annotated[
    int, Option("--capability_id", min=1, max=4, metavar="N", help="The capability, 1 to 4.")
]
CapabilitiesOption = Annotated[
    list[int] | None,
    Option("--capability_id", min=1, max=4, metavar="N...", help="One or more capabilities. [default: all]"),
]
DomainOption = Annotated[str, Option("--domain", metavar="NAME", help="The domain.")]
DomainsOption = Annotated[
    list[str] | None, Option("--domain", metavar="NAME", help="A domain; repeat for more. [default: all]")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
RunArgument = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
