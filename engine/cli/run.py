"""`vakra run`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from vakra_engine.cli.model_options import ModelFlags
from vakra_engine.cli.options import JsonOption, flag, spread_flags
from vakra_engine.cli.output import note, print_json, say
from vakra_engine.cli.run_options import (
    INCOMPLETE,
    DryRun,
    RunFlags,
    from_environment,
    given,
    print_estimates,
    print_report,
    running,
)
from vakra_engine.cli.scoring_options import ScoringFlags

if TYPE_CHECKING:
    from vakra_engine.runs import RunResult, RunSettings

_PHOENIX = "http://localhost:6006/v1/traces"


@spread_flags(RunFlags)
@spread_flags(ScoringFlags)
@spread_flags(ModelFlags)
def command(
    *,
    output: Annotated[
        Path | None, flag("The run's folder. [default: under runs/, by its settings]", "RUN")
    ] = None,
    agent: Annotated[
        str | None, flag("oracle, lexical, or your own as module:name, which may take a model.", "NAME")
    ] = None,
    agent_command: Annotated[
        str | None, flag("An agent in any language, started for each task.", "CMD")
    ] = None,
    flags: RunFlags,
    scoring: ScoringFlags,
    model: ModelFlags,
    dry_run: DryRun = False,
    list_tools: Annotated[bool, flag("Only list each domain's tools.", "--list-tools")] = False,
    as_json: JsonOption = False,
    phoenix: Annotated[bool, flag("Send each task's trace to Phoenix.", "--phoenix")] = False,
    phoenix_endpoint: Annotated[
        str | None, flag(f"Or to any OTLP/HTTP address. [default: {_PHOENIX}]", "URL")
    ] = None,
    phoenix_project: Annotated[
        str | None, flag("The traces' project. [default: enterprise-benchmark]", "NAME")
    ] = None,
    # Upstream's other flags. Runs always overlap their tasks and always resume.
    parallel: Annotated[bool, Option("--parallel", hidden=True)] = False,
    restart: Annotated[bool, Option("--restart", "--resume", hidden=True)] = False,
    mcp_config: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Run a model or an agent on a suite, and store and score what it does. Repeat a command to resume it.

    The exit status is 0 when done, 1 if tasks ended in errors or were left, and 2 for bad input.

    Example:
      vakra run --capability_id 1 --provider ollama --model qwen3:8b --sample 100
      vakra run --suite my-suite --agent oracle
    """
    from vakra_engine.runs import run
    from vakra_engine.runs.estimate import estimate
    from vakra_engine.runs.settings import options_from, settings_from

    if mcp_config:
        note("Warning: --mcp-config is not used: tools run in this process. To use a server, see --attach.")
    values = from_environment() | given(flags, scoring) | {"concurrency": model.concurrency, "progress": True}
    if phoenix:
        values["trace_endpoint"] = phoenix_endpoint or _PHOENIX
        values |= {"trace_project": phoenix_project} if phoenix_project else {}
    elif phoenix_endpoint or phoenix_project:
        note("Warning: no traces are sent without --phoenix.")
    is_react = agent in (None, "react") and agent_command is None
    settings = settings_from(
        values | {"agent_command": agent_command},
        agent,
        model.settings() if model.chosen or is_react else None,
    )
    if list_tools:
        _list_tools(settings, as_json)
    elif dry_run and as_json:
        print_json(estimate(settings, options_from(values)))
    elif dry_run:
        print_estimates([estimate(settings, options_from(values))])
    else:
        with running():
            result = run(settings, output, options_from(values))
        _finish(result, as_json)


def _finish(result: "RunResult", as_json: bool) -> None:
    print_report(result.folder, as_json)
    if result.errors:
        note("To run again only the tasks that ended in errors, repeat the command with --retry-errors.")
    if result.stopped == "cost":
        note("To go on, repeat the command with a higher --max-cost.")
    if not result.complete:
        raise typer.Exit(INCOMPLETE)


def _list_tools(settings: "RunSettings", as_json: bool) -> None:
    from vakra_engine.runs.estimate import tool_names

    listed = tool_names(settings)
    if as_json:
        print_json(listed)
        return
    for each in listed:
        say(f"Capability {each.capability_id}, {each.domain}: {len(each.tools)} tools")
        for name in each.tools:
            say(f"  {name}")
