"""Prints for the commands: results to stdout, and progress and notes to stderr."""

import json
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from vakra_engine.data.helpers.text import printable

if TYPE_CHECKING:
    from rich.console import Console

_PIPED_WIDTH = 160  # rich would assume 80 columns and cut table cells


@cache
def stdout() -> "Console":
    return _console(to_stderr=False)


@cache
def stderr() -> "Console":
    return _console(to_stderr=True)


def say(text: str) -> None:
    """Prints to stdout, with any terminal controls spelled out."""
    print(printable(text))


def note(message: str) -> None:
    """As `say`, to stderr."""
    print(printable(message), file=sys.stderr, flush=True)


def print_json(document: Any) -> None:
    """Prints strict ASCII JSON, so that no terminal control or encoding can get in the way."""
    import msgspec

    plain = msgspec.to_builtins(document, enc_hook=str)
    try:
        text = json.dumps(plain, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(plain), parse_constant=lambda _: None))
    print(text, flush=True)


def _console(*, to_stderr: bool) -> "Console":
    from rich.console import Console

    piped = not (sys.stderr if to_stderr else sys.stdout).isatty()
    # Markup and emoji codes are off because suite text and model output pass through here.
    return Console(
        stderr=to_stderr, markup=False, emoji=False, highlight=False, width=_PIPED_WIDTH if piped else None
    )
