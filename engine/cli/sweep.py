"""`vakra sweep`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

from vakra_engine.cli.model_options import ModelFlags
from vakra_engine.cli.options import JsonOption, flag, spread_flags
from vakra_engine.cli.output import note, print_json, stdout
from vakra_engine.cli.run_options import (
    INCOMPLETE,
    DryRun,
    RunFlags,
    from_environment,
    given,
    print_estimates,
    running,
)
from vakra_engine.cli.scoring_options import ScoringFlags
from vakra_engine.data.helpers.errors import VakraError

if TYPE_CHECKING:
    from vakra_engine.runs.sweep import SweepResult


@spread_flags(RunFlags)
@spread_flags(ScoringFlags)
@spread_flags(ModelFlags, omit=("model",))
def command(
    *,
    file: Annotated[
        Path | None, Argument(metavar="[FILE.toml]", help="The sweep as a file. Flags override it.")
    ] = None,
    models: Annotated[
        list[str] | None, flag("A model; repeat for more.", "--model", "[PROVIDER/]NAME")
    ] = None,
    agents: Annotated[
        list[str] | None, flag("oracle, lexical or module:name; repeatable.", "--agent", "NAME")
    ] = None,
    commands: Annotated[
        list[str] | None, flag("An agent's command; repeatable.", "--agent-command", "CMD")
    ] = None,
    vary: Annotated[
        list[str] | None, flag("Run everything with each of these values.", "SETTING=A,B")
    ] = None,
    output: Annotated[Path | None, flag("Holds the runs. [default: runs]", "DIR")] = None,
    until_decided: Annotated[
        bool, flag("Drop runs that are not the best, and end with the winner.", "--until-decided")
    ] = False,
    margin: Annotated[
        float | None, flag("How far below the best the winner may be. [default: 2]", "POINTS")
    ] = None,
    flags: RunFlags,
    scoring: ScoringFlags,
    shared: ModelFlags,
    dry_run: DryRun = False,
    as_json: JsonOption = False,
) -> None:
    """Run several models or settings on the same tasks, and compare each with the first.

    Ollama's models run one at a time, and hosted ones meanwhile. Repeat a command to resume it.

    Example:
      vakra sweep --model qwen3:8b --model openai/gpt-4.1 --sample 200 --vary top_k_tools=32,128
      vakra sweep --model qwen3:8b --model granite4:micro --model llama3.1:8b --until-decided
      vakra sweep friday.toml --dry-run
    """
    from msgspec import structs

    from vakra_engine.runs.estimate import estimate
    from vakra_engine.runs.settings import options_from
    from vakra_engine.runs.sweep import run_sweep
    from vakra_engine.runs.sweep.file import read_sweep
    from vakra_engine.runs.sweep.grid import Grid, expand, labels, named_model

    grid = Grid(from_environment()).overridden_by(read_sweep(file) if file else Grid())
    own = {"concurrency": shared.concurrency, "until_decided": until_decided or None, "margin": margin}
    values = given(flags, scoring) | {name: value for name, value in own.items() if value is not None}
    named = [named_model(name, shared.provider) for name in models or ()]
    grid = grid.overridden_by(
        Grid(values, shared.given(), named, agents or [], dict(map(_varied, vary or ())), commands or [])
    )
    runs, options = expand(grid), options_from(grid.values | {"progress": True})
    if dry_run:
        estimates = [
            structs.replace(estimate(run, options), label=label)
            for run, label in zip(runs, labels(runs), strict=True)
        ]
        (print_json if as_json else print_estimates)(estimates)
        if grid.values.get("until_decided"):
            note("These are for every task. --until-decided plays fewer, unless the runs are very close.")
        return
    with running():
        result = run_sweep(
            runs,
            output or grid.values.get("output"),
            options,
            until_decided=grid.values.get("until_decided", False),
            margin=grid.values.get("margin"),
        )
    _finish(result, as_json, mixed_rules=len({run.rules for run in runs}) > 1)


def _varied(flag: str) -> tuple[str, list[Any]]:
    from vakra_engine.runs.sweep.grid import checked_choices

    name, equals, choices = flag.partition("=")
    if not equals:
        raise VakraError(f"--vary {flag} gives no values.", "Write it like --vary temperature=0,0.7.")
    name = name.strip().replace("-", "_")
    return name, checked_choices(
        name, [each.strip() for each in choices.split(",") if each.strip()], "--vary"
    )


def _finish(result: "SweepResult", as_json: bool, *, mixed_rules: bool) -> None:
    from vakra_engine.cli.sweep_decision import print_decision
    from vakra_engine.reports.compare import compare_runs
    from vakra_engine.reports.summary import build_report
    from vakra_engine.reports.terminal import print_comparison, print_leaderboard

    reports = [build_report(folder) for folder in result.folders]
    comparison = None
    # A comparison's p-values assume that the number of tasks was fixed beforehand.
    if not result.decision and len(reports) > 1 and all(report.scored for report in reports):
        comparison = compare_runs(result.folders, allow_mixed=mixed_rules)
    if as_json:
        print_json(
            {"runs": result.runs, "reports": reports, "comparison": comparison, "decision": result.decision}
        )
    elif result.decision:
        print_decision(result, result.decision, reports, stdout())
    else:
        print_leaderboard(reports, stdout())
        if comparison:
            stdout().print()
            print_comparison(comparison, stdout())
    for run in result.runs:
        if run.error:
            note(f"Error: {run.label}: {run.error}")
        elif run.result and run.result.stopped == "cost":
            note(f"{run.label} used its share of --max-cost. To go on, repeat the command with a higher one.")
    if any(run.result and run.result.errors for run in result.runs):
        note("To run again only the tasks that ended in errors, repeat the command with --retry-errors.")
    if not result.complete:
        raise typer.Exit(INCOMPLETE)
