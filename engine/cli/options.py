"""Groups of flags that several commands share, since Typer has none."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument


def flag(text: str, *words: str, **more: Any) -> Any:
    """A flag with this help. `words` are its value's name, and its own if that is not its parameter's."""
    names = [word for word in words if "--" in word]
    metavar = next((word for word in words if word not in names), None)
    return typer.Option(*names, help=text, metavar=metavar, case_sensitive=False, **more)


SuiteOption = Annotated[
    Path | None, flag("The suite's folder. [default: the one from `vakra pull`]", "--suite", "DIR")
]
UpstreamOption = Annotated[
    Path | None, flag("A copy of upstream's repository. [default: $VAKRA_UPSTREAM]", "--upstream", "DIR")
]
SplitOption = Annotated[str, flag("Only `train` has gold.", "--split", "NAME")]
RulesOption = Annotated[
    Literal["corrected", "official"],
    flag("`official` keeps upstream's defects, for the leaderboard.", "--rules"),
]
CapabilityOption = Annotated[int, flag("The capability, 1 to 4.", "--capability_id", "N", min=1, max=4)]
CapabilitiesOption = Annotated[
    list[int] | None,
    flag("One or more capabilities. [default: all]", "--capability_id", "N...", min=1, max=4),
]
DomainOption = Annotated[str, flag("The domain.", "--domain", "NAME")]
DomainsOption = Annotated[
    list[str] | None, flag("A domain; repeat for more. [default: all]", "--domain", "NAME")
]
JsonOption = Annotated[bool, flag("Print one JSON document on stdout.", "--json")]
RunArgument = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]


Attach = Annotated[
    list[str] | None,
    flag(
        "Use an MCP server as that domain's tools: a command for stdio, or an HTTP URL. Repeatable.",
        "--attach",
        "DOMAIN=COMMAND|URL",
    ),
]


_Command = Callable[..., None]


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
