"""Accepts flags as upstream's argparse programs take them."""

from collections.abc import Callable, Iterable
from typing import Any, get_args


def _is_cause(word: str) -> bool:
    from vakra_engine.store.records import Cause

    return word in get_args(Cause)


# Flags that take several values after one mention, and how to tell a value from a positional argument.
_VARIADIC: dict[str, Callable[[str], bool]] = {
    "--capability-id": str.isdecimal,
    "--domains": lambda word: not word.startswith("-"),
    "--fail-on-cause": _is_cause,
    "--task": lambda word: not word.startswith("-") and not word.endswith(".toml"),
}


def respell(words: list[str], parameters: Iterable[Any]) -> list[str]:
    """Treat `_` and `-` alike in flags, and turn `--capability_id 1 2` into two mentions."""
    options = {
        flag.replace("_", "-"): (flag, parameter)
        for parameter in parameters
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("--")
    }
    respelled: list[str] = []
    rest = words[::-1]
    while rest and rest[-1] != "--":
        word = rest.pop()
        given, equals, value = word.partition("=")
        dashed = given.replace("_", "-")
        if dashed not in options:
            respelled.append(word)
            continue
        flag, option = options[dashed]
        respelled.append(flag + equals + value)
        if rest and not equals and not option.is_flag:
            respelled.append(rest.pop())
        while rest and option.multiple and dashed in _VARIADIC and _VARIADIC[dashed](rest[-1]):
            respelled += [flag, rest.pop()]
    return respelled + rest[::-1]
