"""The entry point. A subcommand's module is imported only when it is the one asked for."""

import logging
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from vakra_engine.cli.output import note
from vakra_engine.data.helpers.errors import VakraError, first_error

COMMANDS = {
    "demo": "Run the built-in agents on a small suite; needs no key or server.",
    "pull": "Download the published benchmark.",
    "run": "Run an agent on a suite, and store and score what it does.",
    "sweep": "Run several models or settings, and compare them.",
    "score": "Score a stored run again, or upstream's prediction files.",
    "report": "Show a run's accuracy and the causes of its failures.",
    "compare": "Compare runs on the tasks they share.",
    "view": "Browse runs, failures and tools in the browser.",
    "export": "Write a run in upstream's formats.",
    "validate": "Check prediction files before submitting them.",
    "audit": "List a suite's tasks that no agent could pass.",
    "forge": "Build a suite from your own database.",
    "tools": "List or search a domain's tools.",
    "replay": "Replay tool calls and print the responses.",
    "serve": "Offer a domain's tools over MCP.",
    "doctor": "Check the installation, data, server and model.",
    "cache": "Show and prune the cache.",
}
_BAD_INPUT = 2
_PLAIN_HELP: dict[str, Any] = {
    "rich_markup_mode": None,  # importing rich would double the time to print help
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        from vakra_engine.cli.spelling import respell

        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from vakra_engine.data.helpers.errors import suggest

            ctx.fail(f"No such command {args[0]!r}. {suggest(args[0], COMMANDS)}")
        name, command, rest = super().resolve_command(ctx, args)
        return name, command, respell(rest, command.params) if command else rest


def load_command(name: str) -> Any:
    function = import_module(f"{__package__}.{name}").command
    description, found, example = function.__doc__.partition("Example")
    # A paragraph that opens with \b is not re-wrapped, which keeps one command on each line.
    examples = "\b\n    Example" + "\n".join(line for line in example.splitlines() if line.strip())
    single = typer.Typer(add_completion=False, **_PLAIN_HELP)
    help_text = description.replace("\b\n", "") + examples if found else description
    single.command(name, help=help_text, short_help=COMMANDS[name])(function)
    return typer.main.get_command(single)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"vakra-engine {version('vakra-engine')}")
        raise typer.Exit


app = typer.Typer(cls=_LazyCommands, no_args_is_help=True, **_PLAIN_HELP)


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run tool-calling agents on VAKRA-format suites, score them by replay and explain their failures.

    \b
    Example:
      vakra demo
    """


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"{record.levelname.capitalize()}: {record.getMessage()}")


def main() -> None:
    log = logging.getLogger("vakra_engine")
    log.addHandler(_Warnings(logging.WARNING))
    log.propagate = False
    # No kernel here is large enough to repay BLAS threads, and starting them is slow.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        if bound := os.environ.get("VAKRA_CACHE_SIZE"):  # refused now, and not at a write in mid-run
            from vakra_engine.data.helpers.cache_size import parse_size

            parse_size(bound, "VAKRA_CACHE_SIZE")
        app(prog_name="vakra")
    except* (VakraError, OSError) as errors:
        note(f"Error: {first_error(errors)}")
        status = _BAD_INPUT
    else:
        status = 0
    sys.exit(status)
