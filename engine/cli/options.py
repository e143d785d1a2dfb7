"""Groups of flags that several commands share, since Typer has none."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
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


Attach = Annotated[
    list[str] | None,
    typer.Option(
        "--attach",
        metavar="DOMAIN=COMMAND|URL",
        help="Use an MCP server as that domain's tools: a command for stdio, or an HTTP URL. Repeatable.",
        show_default=False,
    ),
]


_Command = Callable[..., None]


def flag(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def spread_flags(group: type, *, omit: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Turn a command's parameter of the dataclass `group` into one flag for each of its fields."""

    def spread(command: _Command) -> _Command:
        own = inspect.signature(command, eval_str=True).parameters
        gathered = next(name for name, parameter in own.items() if parameter.annotation is group)
        flags = {name: each for name, each in inspect.signature(group).parameters.items() if name not in omit}

        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            chosen = group(**{name: arguments.pop(name) for name in flags})
            command(**arguments, **{gathered: chosen})

        parameters = [
            each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, parameter in own.items()
            for each in (flags.values() if name == gathered else [parameter])
        ]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return spread
