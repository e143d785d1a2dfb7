"""Groups of flags that several commands share, since Typer has none."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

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
