"""The flags and the printing that `run`, `sweep` and `score` share."""

import dataclasses
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from vakra_engine.cli.options import (
    Attach,
    CapabilitiesOption,
    DomainsOption,
    SuiteOption,
    UpstreamOption,
    flag,
)
from vakra_engine.cli.output import note, print_json, say, stdout
from vakra_engine.cli.scoring_options import ScoringFlags
from vakra_engine.data.helpers.errors import VakraError

if TYPE_CHECKING:
    from vakra_engine.runs.estimate import Estimate

INCOMPLETE = 1
_INTERRUPTED = 130
_STOPPED = "Stopped. Finished tasks are kept: repeat the same command to resume."
_TIMEOUT_VARIABLE = "AGENT_TIMEOUT_SECONDS"
_RENAMED = {"capability_id": "capabilities", "domain": "domains", "timeout": "timeout_s", "task": "tasks"}

DryRun = Annotated[bool, flag("Only estimate tokens, context, cost and time.", "--dry-run")]


@dataclasses.dataclass(frozen=True)
class RunFlags:
    """Holds the flags of a run, one in each field. None leaves the setting at its default."""

    suite: SuiteOption = None
    upstream: UpstreamOption = None
    split: Annotated[str | None, flag("Only `train`, the default, has gold.", "NAME")] = None
    capability_id: CapabilitiesOption = None
    domain: DomainsOption = None
    max_samples_per_domain: Annotated[int | None, flag("Only each domain's first N tasks.", "N")] = None
    task: Annotated[list[str] | None, flag("Only the tasks with these uuids.", "UUID...")] = None
    failed_in: Annotated[Path | None, flag("Only the tasks that did not pass in that run.", "RUN")] = None
    system_prompt: Annotated[Path | None, flag("Further instructions for the agent.", "FILE")] = None
    examples: Annotated[Path | None, flag("Worked examples for the agent.", "FILE")] = None
    answers: Annotated[
        Literal["typed", "prose"] | None,
        flag("`typed` answers end with an ANSWER: line. [default: typed for a model]"),
    ] = None
    tool_order: Annotated[
        Literal["shared", "ranked"] | None,
        flag("`shared` lets the server reuse most of a prompt. [default: shared]"),
    ] = None
    rules: Annotated[
        Literal["corrected", "official"] | None,
        flag("`official` keeps upstream's defects. [default: corrected]"),
    ] = None
    trials: Annotated[int | None, flag("Run each task this many times.", "K")] = None
    top_k_tools: Annotated[int | None, flag("The most tools offered; 0 for all. [default: 128]", "K")] = None
    max_iterations: Annotated[int | None, flag("The most model turns for a task. [default: 30]", "N")] = None
    timeout: Annotated[
        float | None, flag(f"A task's deadline. [default: ${_TIMEOUT_VARIABLE}, or 300]", "SECONDS")
    ] = None
    faults: Annotated[str | None, flag("Fault profiles for the tools, joined by commas.", "PROFILE")] = None
    fault_seed: Annotated[int | None, flag("Fixes which calls the faults strike.", "N")] = None
    attach: Attach = None
    seed: Annotated[int | None, flag("Fixes the order of tasks, and so a sample.", "N")] = None
    sample: Annotated[int | None, flag("Run only a fair sample of this many tasks.", "N")] = None
    until_ci: Annotated[
        float | None, flag("Stop once accuracy's 95% interval is this narrow, such as 0.1.", "WIDTH")
    ] = None
    max_cost: Annotated[float | None, flag("Stop at this cost, earlier attempts included.", "DOLLARS")] = None
    retry_errors: Annotated[bool, flag("Run again the tasks that ended in errors.", "--retry-errors")] = False
    workers: Annotated[int | None, flag("Run and score in this many processes.", "N")] = None
    executor: Annotated[Literal["local", "ray"] | None, flag("`ray` puts the workers on a Ray cluster.")] = (
        None
    )
    ray_address: Annotated[str | None, flag("The cluster. [default: $RAY_ADDRESS]", "HOST:PORT")] = None


def given(*groups: RunFlags | ScoringFlags) -> dict[str, Any]:
    """The flags that were used, named as the fields of the settings and options."""
    return {
        _RENAMED.get(field.name, field.name): value
        for group in groups
        for field in dataclasses.fields(group)
        if (value := getattr(group, field.name)) != field.default
    }


def from_environment() -> dict[str, Any]:
    """The settings that upstream reads from variables and `.env`."""
    from vakra_engine.models import load_environment

    load_environment()
    if moved := [name for number in "1234" if os.environ.get(name := f"CAPABILITY_{number}_DIR")]:
        note(f"Warning: {moved[0]} is not used. Tasks are read from --suite and --split.")
    if not (seconds := os.environ.get(_TIMEOUT_VARIABLE, "").strip()):
        return {}
    try:
        return {"timeout_s": float(seconds)}
    except ValueError:
        raise VakraError(f"{_TIMEOUT_VARIABLE} is '{seconds}'.", "Set it to a number of seconds.") from None


@contextmanager
def running(stopped: str = _STOPPED) -> Iterator[None]:
    """Keep what a user's agent prints out of stdout, and end promptly on Ctrl-C, saying how to go on."""
    from vakra_engine.data.helpers.event_loop import exit_after_signal

    say_stopped = functools.cache(lambda: note(stopped))  # once, whichever way the process ends

    def exit_now() -> None:
        say_stopped()
        os._exit(_INTERRUPTED)  # the store has only whole transactions, so it needs no closing

    try:
        with redirect_stdout(sys.stderr), exit_after_signal(exit_now):
            yield
    except KeyboardInterrupt:
        say_stopped()
        raise typer.Exit(_INTERRUPTED) from None


def print_report(folder: Path, as_json: bool) -> bool:
    """Print a run's report, and return whether the run is complete."""
    if as_json:
        from vakra_engine.reports.document import report_document

        print_json(document := report_document(folder))
        return bool(document["complete"])
    from vakra_engine.reports.summary import build_report
    from vakra_engine.reports.terminal import print_summary

    print_summary(report := build_report(folder), stdout())
    return report.complete


def print_estimates(estimates: Sequence["Estimate"]) -> None:
    for each in estimates:
        for line in _estimate_lines(each):
            say(line)
    if any(each.requests for each in estimates):
        note("These assume gold's calls and short replies. A model that explores or reasons uses more.")


def _estimate_lines(each: "Estimate") -> Iterator[str]:
    yield each.label
    yield f"  Tasks    {each.tasks:,}" + (f", {each.trials} trials of each" if each.trials > 1 else "")
    if each.tasks_not_runnable:
        yield f"           {each.tasks_not_runnable:,} cannot run: they lack tools, or are too large"
    if not each.requests:
        return
    yield f"  Requests about {each.requests:,}"
    yield f"  Tokens   about {each.input_tokens:,} in and {each.output_tokens:,} out"
    yield f"           about {each.new_input_tokens:,} of those in are new to a server that caches prefixes"
    yield f"  Context  about {each.context_needed:,} tokens for the longest task"
    if each.first_context_size:
        yield f"           the model is loaded with {each.first_context_size:,}, and more if a task needs it"
    if each.tasks_over_context:
        yield (
            f"           {each.tasks_over_context:,} tasks need more than {each.context_size:,}: "
            "raise --context-size or lower --top-k-tools"
        )
    unknown = "unknown: give --input-price and --output-price"
    yield f"  Cost     {unknown if each.cost is None else f'about ${each.cost:,.2f}'}"
    if each.seconds is None:
        yield "  Time     unknown until this model has been run: try --sample 20"
    else:
        yield f"  Time     about {timedelta(seconds=round(each.seconds))}, at its speed in {each.measured_in}"
