"""Carries out a run: resumes its store, runs the pending tasks and records how it ended."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Literal

import anyio
from anyio import to_thread
from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.data.outputs import check_output_folder
from vakra_engine.data.records import Task, TaskKey
from vakra_engine.models import Model, load_environment, open_model
from vakra_engine.reports.wording import results
from vakra_engine.runs import schedule
from vakra_engine.runs.deferred_judge import deferring_judge, judge_awaiting
from vakra_engine.runs.display import Display, open_display
from vakra_engine.runs.estimate import fitted_model
from vakra_engine.runs.model_work import remember_run
from vakra_engine.runs.plan import Plan, describe, locate, make_plan
from vakra_engine.runs.progress import RunProgress, Stop
from vakra_engine.runs.rounds import rounds
from vakra_engine.runs.settings import REACT, RunOptions, RunSettings
from vakra_engine.runs.shared_models import SharedModels
from vakra_engine.runs.task_loop import TaskLoop, database_check, lanes_of, large_bytes, open_executor
from vakra_engine.runs.task_runner import TOO_LARGE, Job, TaskResult
from vakra_engine.store import queries
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory
from vakra_engine.store.schema import LOCK_FILE, STORE_FILE
from vakra_engine.store.writer import RunWriter

_WHOLE = slice(None)
_MAX_WARNINGS = 3
_WARNED_ENDINGS = ("agent_error", "not_run", "server_error", "too_large")
_UNSEEN_COST = (
    "--max-cost cannot see what this agent spends, so it does not limit that. Give the agent --model and "
    "have it ask that, or have it record each turn's cost (see docs/your-own-agent.md)."
)
_log = logging.getLogger(__name__)


class RunResult(Struct, frozen=True, kw_only=True):
    """How far a run got, in trials, earlier attempts included. `build_report(result.folder)` says more."""

    folder: Path
    planned: int
    finished: int
    played: int  # by this attempt
    passed: int
    errors: int
    stopped: Stop | Literal["decided"] | None = None  # what ended it before `planned`

    @property
    def complete(self) -> bool:
        """Whether it gave what was asked for, with no errors."""
        return not self.errors and (self.finished >= self.planned or self.stopped in ("interval", "decided"))

    def after(self, earlier: "RunResult | None") -> "RunResult":
        """This result, counting as played also what an earlier part of the same attempt played."""
        return structs.replace(self, played=self.played + earlier.played) if earlier else self


def run(
    settings: RunSettings, output: str | Path | None = None, options: RunOptions | None = None
) -> RunResult:
    """Run an agent on a suite, and store and score what it does. Calling it again resumes the run.

    Args:
        output: The run's folder. By default, one under `runs/` that is named from the settings.

    Raises:
        VakraError: The input or the set-up is bad. Finished tasks are kept, as they are after Ctrl-C.
    """
    return run_to_end(partial(arun, settings, output, options))


async def arun(
    settings: RunSettings, output: str | Path | None = None, options: RunOptions | None = None
) -> RunResult:
    """Do what `run` does, on the caller's asyncio loop."""
    load_environment()
    if output is not None:
        check_output_folder(Path(output))
    plan = await to_thread.run_sync(make_plan, settings, options or RunOptions(), abandon_on_cancel=True)
    plan, folder = await to_thread.run_sync(locate, plan, None if output is None else Path(output))
    plan = deferring_judge(plan, [plan.settings.model])
    with open_display(shown=plan.options.progress) as display:
        result = await execute_plan(plan, folder, display, SharedModels())
        if not result.played:
            display.say(f"No task was run: these are the results of those that {folder} held already.")
        return result


async def execute_plan(
    plan: Plan,
    folder: Path,
    display: Display,
    models: SharedModels,
    *,
    label: str | None = None,
    part: slice = _WHOLE,
    judges: bool = True,
) -> RunResult:
    """Run the pending tasks in that part of the plan's order into `folder`.

    Without `judges`, a judge that is put off is left for a later call.
    """
    keys, played = plan.order[part], 0
    async with _open_store(plan, folder, label) as writer:
        progress = RunProgress(plan, await writer.finished(), await writer.cost())
        await writer.update_info(planned=progress.planned, fair_sample=progress.fair_sample)
        while True:
            if progress.stop is None and any(map(progress.pending_trials, keys)):
                await models.prepare(plan.settings)
                await _run_pending(structs.replace(plan, order=keys), writer, progress, display)
                played += progress.added
            if not (judges and await judge_awaiting(plan, writer, display, models)):
                break
            if progress.stop != "interval":
                break
            # The judge's verdicts may have widened the interval again.
            progress = RunProgress(plan, await writer.finished(), await writer.cost())
        await writer.update_info(stopped=progress.reason)
        outcomes = [outcome for _, outcome in (await writer.finished()).values()]
    return RunResult(
        folder=folder,
        planned=progress.planned,
        finished=len(outcomes),
        played=played,
        passed=outcomes.count("pass"),
        errors=outcomes.count("error"),
        stopped=progress.stop if progress.pending else None,
    )


@asynccontextmanager
async def _open_store(plan: Plan, folder: Path, label: str | None) -> AsyncIterator[RunWriter]:
    """Open the store. A run that fails before its first result is removed, so other settings can be tried."""
    info = await to_thread.run_sync(describe, plan, label, abandon_on_cancel=True)
    is_new, writer = not folder.exists(), None
    try:
        async with RunWriter.open(folder, info) as writer:
            writer.before_commit = database_check(plan.suite, plan.order)
            yield writer
    except VakraError:
        if writer:
            await to_thread.run_sync(_remove_if_empty, folder, is_new)
        raise


def _remove_if_empty(folder: Path, with_folder: bool) -> None:
    with suppress(VakraError, OSError):
        with RunReader(folder) as reader:
            if queries.domains(reader) or queries.totals(reader).cost:
                return
        for name in (STORE_FILE, f"{STORE_FILE}-wal", f"{STORE_FILE}-shm", LOCK_FILE):
            (folder / name).unlink(missing_ok=True)
        if with_folder:
            folder.rmdir()


async def _run_pending(plan: Plan, writer: RunWriter, progress: RunProgress, display: Display) -> None:
    settings = plan.settings
    warned: set[str] = set()
    watches_cost = plan.options.max_cost is not None and settings.agent != REACT and not settings.is_baseline

    def read(block: list[TaskKey]) -> list[Job]:
        sizes = {key: large_bytes(plan.suite, key) for key in block}
        tasks: dict[TaskKey, Task] = {}
        for key in block:
            if not sizes[key]:
                with suppress(*TOO_LARGE):  # the runner meets the error again, and records it
                    tasks[key] = plan.suite.task(key)
        order = [task.key for task in schedule.by_shared_prefix(list(tasks.values()))]
        order += [key for key in block if key not in tasks]
        return [
            Job(key, trial, sizes[key], tasks.get(key))
            for key in order
            for trial in progress.pending_trials(key)
        ]

    async def keep(result: TaskResult) -> None:
        nonlocal watches_cost
        await writer.add(result.trajectory, result.verdict, result.shown)
        if trace:
            await trace(result)
        if watches_cost and _has_unseen_cost(result.trajectory):
            watches_cost = False
            _log.warning(_UNSEEN_COST)
        key, error = result.trajectory.key, result.trajectory.error
        if (
            result.trajectory.ending in _WARNED_ENDINGS
            and len(warned) < _MAX_WARNINGS
            and error not in warned
        ):
            warned.add(error)
            _log.warning("Task %s of %s: %s", key.uuid, key.domain, error)

    fitted = await to_thread.run_sync(fitted_model, plan, abandon_on_cancel=True)
    async with open_model(fitted) if fitted else nullcontext() as model:
        if model:
            await _record_server(model, writer)
        await _prepare_documents(plan, writer, display)
        async with (
            _open_tracer(plan.options, writer) as trace,
            open_executor(settings, plan.options, plan.suite, model) as executor,
        ):
            _announce(plan, writer, progress, display)
            try:
                scored = any(map(plan.suite.has_gold, plan.order))
                async with display.showing(writer.info.label, progress, scored=scored):
                    loop = TaskLoop(executor, progress, read, keep, lanes_of(plan, model))
                    for blocks in rounds(plan, progress):
                        await loop.run(blocks)
                        await writer.update_info(fair_sample=progress.fair_sample)
            finally:
                with anyio.CancelScope(shield=True):
                    await writer.add_unfinished(executor.abandoned)
                    with suppress(VakraError):  # the error that stopped the run is the one to report
                        await writer.update_info(fair_sample=progress.fair_sample)
                    if model:  # its memory and context are known only once it has been loaded
                        await _record_server(model, writer)
                    if model and progress.requests_at_once:
                        remember_run(model.settings, writer.path.parent, progress.requests_at_once)


def _has_unseen_cost(trajectory: Trajectory) -> bool:
    """Whether a user's agent answered with no cost on record, and without the reply cache to explain it."""
    is_cached = any(turn.cached for turn in trajectory.turns)
    return trajectory.ending == "answered" and trajectory.usage.cost is None and not is_cached


def _open_tracer(
    options: RunOptions, writer: RunWriter
) -> AbstractAsyncContextManager[Callable[[TaskResult], Awaitable[None]] | None]:
    if options.trace_endpoint is None:
        return nullcontext()
    from vakra_engine.runs.tracing import open_tracer

    return open_tracer(options.trace_endpoint, options.trace_project, writer.info)


def _announce(plan: Plan, writer: RunWriter, progress: RunProgress, display: Display) -> None:
    count = results(sum(len(progress.pending_trials(key)) for key in plan.order), plan.settings.trials)
    kept = progress.planned - progress.pending
    resumed = f", which has {kept:,} already" if kept else ""
    display.say(f"{writer.info.label}: running {count} into {writer.path.parent}{resumed}")


async def _record_server(model: Model, writer: RunWriter) -> None:
    before, now = writer.info.details.server, model.info
    if before.digest and now.digest and before.digest != now.digest:
        raise VakraError(
            f"{model.settings.label} has changed since the run in {writer.path.parent} began "
            f"(digest {before.digest[:12]}, now {now.digest[:12]}).",
            "Choose another --output.",
        )
    if now.memory_bytes is None and before.memory_bytes is not None:
        now = structs.replace(
            now,
            context_size=before.context_size,
            memory_bytes=before.memory_bytes,
            gpu_bytes=before.gpu_bytes,
        )
    await writer.update_info(details=structs.replace(writer.info.details, server=now))
    await writer.add_warnings(model.warnings)


async def _prepare_documents(plan: Plan, writer: RunWriter, display: Display) -> None:
    """Build the document indexes before any task starts, so that no task's deadline pays for them."""
    if not (domains := [domain for number, domain in plan.domains if number == 4]):
        return
    from vakra_engine.tool_runtime.retrievers import index_documents

    if bare := await index_documents(plan.suite, domains, display.say):
        note = f"Capability 4 ran without retrievers where the suite has no documents: {', '.join(bare)}."
        await writer.add_warnings([note])
