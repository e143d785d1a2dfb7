"""Carries out a sweep: plans and checks its runs, plays them, and gathers their results."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from anyio import to_thread
from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.data.outputs import check_output_folder
from vakra_engine.models import load_environment, open_model
from vakra_engine.runs.deferred_judge import deferring_judge
from vakra_engine.runs.display import open_display
from vakra_engine.runs.plan import RUNS_FOLDER, locate, make_plan
from vakra_engine.runs.runner import RunResult
from vakra_engine.runs.settings import RunOptions, RunSettings
from vakra_engine.runs.sweep.decision import Decision, check_can_decide, play_until_decided
from vakra_engine.runs.sweep.grid import labels
from vakra_engine.runs.sweep.scheduler import SweepEntry, SweepScheduler, may_cost
from vakra_engine.store.schema import STORE_FILE

MARGIN_POINTS = 2.0
MIN_TASKS_IN_A_PART = 50


class SweepRun(Struct, frozen=True, kw_only=True):
    label: str
    folder: Path
    result: RunResult | None  # None if it failed
    error: str | None = None


class SweepResult(Struct, frozen=True):
    runs: tuple[SweepRun, ...]
    decision: Decision | None = None  # with `until_decided`

    @property
    def folders(self) -> list[Path]:
        """The folders of the runs that ended with results, in order: what `compare_runs` takes."""
        return [run.folder for run in self.runs if run.result and run.result.finished]

    @property
    def complete(self) -> bool:
        return all(run.result and run.result.complete and not run.error for run in self.runs)


def run_sweep(
    runs: Sequence[RunSettings],
    output: str | Path | None = None,
    options: RunOptions | None = None,
    *,
    until_decided: bool = False,
    margin: float | None = None,
) -> SweepResult:
    """Carry out several runs. One that fails does not stop the others. Calling it again resumes them all.

    Args:
        output: The folder that holds the runs' folders; `runs/` by default.
        options: For every run. `max_cost` is for the whole sweep: the runs that cost get equal shares.
        until_decided: Drop each run that is shown not to be the best, and end once there is a winner.
        margin: The points of accuracy by which the winner may fall short of the best; 2 by default.
    """
    if output is not None:
        check_output_folder(Path(output))
    if margin is not None and not until_decided:
        raise VakraError("--margin has no effect without --until-decided.", "Add it, or leave out --margin.")
    if until_decided and margin is None:
        margin = MARGIN_POINTS
    return run_to_end(partial(_sweep, runs, Path(output or RUNS_FOLDER), options or RunOptions(), margin))


async def _sweep(
    runs: Sequence[RunSettings], parent: Path, options: RunOptions, margin: float | None
) -> SweepResult:
    load_environment()
    entries = await to_thread.run_sync(_entries, runs, parent, options, abandon_on_cancel=True)
    if margin is not None:
        check_can_decide(entries, margin)
    for entry in entries:
        if (model := entry.plan.settings.model) and not (entry.folder / STORE_FILE).exists():
            async with open_model(model):  # a misspelt model is reported now, not when its run starts
                pass
    decision = None
    with open_display(shown=options.progress) as display:
        scheduler = SweepScheduler(display)
        if margin is None:
            await scheduler.play(entries, _parts)
        else:
            decision = await play_until_decided(entries, margin / 100, options.max_cost, scheduler)
        await scheduler.models.unload()
    errors = [entry.error for entry in entries if entry.error]
    if errors and len(errors) == len(entries):
        raise errors[0]
    return SweepResult(
        tuple(
            SweepRun(label=e.label, folder=e.folder, result=e.result, error=str(e.error) if e.error else None)
            for e in entries
        ),
        decision,
    )


def _entries(runs: Sequence[RunSettings], parent: Path, options: RunOptions) -> list[SweepEntry]:
    if (parent / STORE_FILE).exists():
        raise VakraError(f"{parent} holds a single run.", "Give a folder to hold the sweep's runs.")
    if options.max_cost is not None:
        options = structs.replace(options, max_cost=options.max_cost / max(1, sum(map(may_cost, runs))))
    entries: dict[Path, SweepEntry] = {}
    for label, settings in zip(labels(runs), runs, strict=True):
        plan, folder = locate(make_plan(settings, options), None, parent)
        entry = SweepEntry(label, deferring_judge(plan, (run.model for run in runs)), folder)
        if entry.folder in entries:
            raise VakraError(
                f"'{entries[entry.folder].label}' and '{label}' are the same run.", "Remove one."
            )
        entries[entry.folder] = entry
    return list(entries.values())


def _parts(queue: Sequence[SweepEntry]) -> list[slice]:
    """Runs that wait for each other first play a sample each, so that a sweep stopped early can be read.

    There are no more parts, because each loads the model and has it read every domain's tools again.
    """
    tasks = len(queue[0].plan.order)
    if len(queue) == 1 or tasks < 2 * MIN_TASKS_IN_A_PART:
        return [slice(None)]
    sample = max(MIN_TASKS_IN_A_PART, tasks // 4)
    return [slice(sample), slice(sample, None)]
