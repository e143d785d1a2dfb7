"""Carries out the runs of a sweep: local models one at a time, and the others meanwhile."""

import logging
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from anyio import to_thread
from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end, task_group
from vakra_engine.data.outputs import check_output_folder
from vakra_engine.models import ModelSettings, load_environment, open_model, price_of
from vakra_engine.runs.agent_identity import agent_name
from vakra_engine.runs.display import Display, open_display
from vakra_engine.runs.plan import RUNS_FOLDER, Plan, locate, make_plan
from vakra_engine.runs.runner import RunResult, execute_plan
from vakra_engine.runs.settings import RunOptions, RunSettings
from vakra_engine.runs.sweep.grid import labels
from vakra_engine.store.schema import STORE_FILE

# Runs that must wait for each other go in parts, so that a sweep stopped early has a sample of each.
# Every part of a local model's run costs a load, so there are few.
MAX_PARTS = 4
MIN_TASKS_IN_A_PART = 50
_log = logging.getLogger(__name__)


class SweepRun(Struct, frozen=True, kw_only=True):
    label: str
    folder: Path
    result: RunResult | None  # None if it failed
    error: str | None = None


class SweepResult(Struct, frozen=True):
    runs: tuple[SweepRun, ...]

    @property
    def folders(self) -> list[Path]:
        """The folders of the runs that ended with results, in order: what `compare_runs` takes."""
        return [run.folder for run in self.runs if run.result and run.result.finished]

    @property
    def complete(self) -> bool:
        return all(run.result and run.result.complete for run in self.runs)


class _Entry(Struct):
    label: str
    plan: Plan
    folder: Path
    result: RunResult | None = None
    error: VakraError | None = None


def run_sweep(
    runs: Sequence[RunSettings], output: str | Path | None = None, options: RunOptions | None = None
) -> SweepResult:
    """Carry out several runs. One that fails does not stop the others. Calling it again resumes them all.

    Args:
        output: The folder that holds the runs' folders; `runs/` by default.
        options: For every run. `max_cost` is for the whole sweep: the runs that cost get equal shares.
    """
    if output is not None:
        check_output_folder(Path(output))
    return run_to_end(partial(_sweep, runs, Path(output or RUNS_FOLDER), options or RunOptions()))


async def _sweep(runs: Sequence[RunSettings], parent: Path, options: RunOptions) -> SweepResult:
    load_environment()
    entries = await to_thread.run_sync(_entries, runs, parent, options, abandon_on_cancel=True)
    for entry in entries:
        if (model := entry.plan.settings.model) and not (entry.folder / STORE_FILE).exists():
            async with open_model(model):  # a misspelt model is reported now, not when its run starts
                pass
    queues: dict[Hashable, list[_Entry]] = defaultdict(list)
    for entry in entries:
        queues[_shared_resource(entry)].append(entry)
    with open_display(shown=options.progress) as display:
        async with task_group() as group:
            for queue in queues.values():
                group.start_soon(_run_alternately, queue, display)
    errors = [entry.error for entry in entries if entry.error]
    if errors and len(errors) == len(entries):
        raise errors[0]
    return SweepResult(
        tuple(
            SweepRun(label=e.label, folder=e.folder, result=e.result, error=str(e.error) if e.error else None)
            for e in entries
        )
    )


def _entries(runs: Sequence[RunSettings], parent: Path, options: RunOptions) -> list[_Entry]:
    if (parent / STORE_FILE).exists():
        raise VakraError(f"{parent} holds a single run.", "Give a folder to hold the sweep's runs.")
    if options.max_cost is not None:
        options = structs.replace(options, max_cost=options.max_cost / max(1, sum(map(_may_cost, runs))))
    entries: dict[Path, _Entry] = {}
    for label, settings in zip(labels(runs), runs, strict=True):
        entry = _Entry(label, *locate(make_plan(settings, options), None, parent))
        if entry.folder in entries:
            raise VakraError(
                f"'{entries[entry.folder].label}' and '{label}' are the same run.", "Remove one."
            )
        entries[entry.folder] = entry
    return list(entries.values())


def _may_cost(settings: RunSettings) -> bool:
    if settings.scoring.judge_provider not in (None, "ollama"):
        return True
    if settings.model is None:
        return not settings.is_baseline
    price = price_of(settings.model)
    return price is None or price.cost(1, 1) > 0


def _shared_resource(entry: _Entry) -> Hashable:
    """What a run competes with others for: a machine's memory, or one model's rate limit."""
    model = entry.plan.settings.model
    if model is None:
        return agent_name(entry.plan.settings)
    return None if model.is_local else (model.label, model.urls)


async def _run_alternately(queue: list[_Entry], display: Display) -> None:
    first = queue[0].plan
    parts = min(MAX_PARTS, max(1, len(first.order) // MIN_TASKS_IN_A_PART))
    # Each part would retry the errors of those before it, so that early tasks got more tries than late ones.
    if len(queue) == 1 or first.options.retry_errors:
        parts = 1
    for part in range(1, parts + 1):
        for _, same_model in groupby(
            queue, lambda entry: entry.plan.settings.model and entry.plan.settings.model.label
        ):
            loaded = [entry for entry in same_model if await _run_part(entry, part / parts, display)]
            if loaded and (model := loaded[-1].plan.settings.model) and model.is_local:
                await _unload(model)


async def _run_part(entry: _Entry, share: float, display: Display) -> bool:
    """Run whole rounds up to `share` of the run. Says whether the model may have been loaded."""
    if entry.error:
        return False
    plan = entry.plan
    until = plan.round_size * math.ceil(share * math.ceil(len(plan.order) / plan.round_size))
    try:
        entry.result = await execute_plan(plan, entry.folder, display, label=entry.label, until=until)
    except VakraError as error:
        entry.result, entry.error = None, error
        display.say(f"{entry.label} has stopped: {error.problem}")
        return True
    return entry.result.played > 0


async def _unload(settings: ModelSettings) -> None:
    try:
        async with open_model(settings) as model:
            await model.unload()
    except VakraError as error:
        _log.warning("Could not unload %s: %s", settings.label, error.problem)
