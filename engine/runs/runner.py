"""Carries out a run: resumes its store, plays what is pending and records how it ended."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio import to_thread
from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.models import Model, load_environment, open_model
from vakra_engine.reports.wording import counted
from vakra_engine.runs.display import Display, open_display
from vakra_engine.runs.plan import Plan, default_folder, describe, make_plan
from vakra_engine.runs.progress import RunProgress, Stop
from vakra_engine.runs.scheduler import TaskScheduler
from vakra_engine.runs.settings import RunOptions, RunSettings
from vakra_engine.runs.task_runner import Executor, TaskResult, open_task_runner
from vakra_engine.store.reader import RunReader
from vakra_engine.store.schema import STORE_FILE
from vakra_engine.store.writer import RunWriter

_MAX_WARNINGS = 3
_log = logging.getLogger(__name__)


class RunResult(Struct, frozen=True, kw_only=True):
    """Counts are of trials, earlier attempts included. `build_report(result.folder)` says more."""

    folder: Path
    planned: int
    finished: int
    played: int  # by this attempt
    passed: int
    errors: int
    stopped: Stop | None = None  # the limit that ended it before `planned`

    @property
    def complete(self) -> bool:
        """Whether it gave what was asked for, with no errors."""
        return not self.errors and (self.finished >= self.planned or self.stopped == "interval")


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
    """`run`, on the caller's asyncio loop."""
    load_environment()
    plan = await to_thread.run_sync(make_plan, settings, options or RunOptions())
    with open_display(shown=plan.options.progress) as display:
        return await execute_plan(plan, default_folder(plan) if output is None else Path(output), display)


async def execute_plan(
    plan: Plan, folder: Path, display: Display, *, label: str | None = None, until: int | None = None
) -> RunResult:
    """`until` leaves the tasks past that place in the plan's order for a later call."""
    async with _open_store(plan, folder, label) as writer:
        progress = RunProgress(plan, await writer.finished(), await _cost_so_far(writer))
        await writer.update_info(planned=progress.planned)
        keys = plan.order[:until]
        if progress.stop is None and any(map(progress.pending_trials, keys)):
            await _play(structs.replace(plan, order=keys), writer, progress, display)
        await writer.update_info(stopped=progress.reason)
        outcomes = [outcome for _, outcome in (await writer.finished()).values()]
    return RunResult(
        folder=folder,
        planned=progress.planned,
        finished=len(outcomes),
        played=progress.played,
        passed=outcomes.count("pass"),
        errors=outcomes.count("error"),
        stopped=progress.stop if progress.pending else None,
    )


@asynccontextmanager
async def _open_store(plan: Plan, folder: Path, label: str | None) -> AsyncIterator[RunWriter]:
    """A run that fails before its first result leaves nothing to stand in the way of other settings."""
    info = await to_thread.run_sync(describe, plan, label)
    is_new, was_empty = not folder.exists(), False
    info.details.update(_earlier_server(folder))
    try:
        async with RunWriter.open(folder, info) as writer:
            try:
                yield writer
            except VakraError:
                was_empty = not await writer.finished() and not (await writer.spent()).cost
                raise
    finally:
        if was_empty:
            for name in (STORE_FILE, f"{STORE_FILE}-wal", f"{STORE_FILE}-shm", ".lock"):
                (folder / name).unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


def _earlier_server(folder: Path) -> dict[str, Any]:
    # The writer explains a store that is missing, half made or damaged.
    with suppress(VakraError), RunReader(folder) as reader:
        return {name: value for name, value in reader.info.details.items() if name == "server"}
    return {}


async def _cost_so_far(writer: RunWriter) -> float:
    return (await writer.spent()).cost or 0.0


async def _play(plan: Plan, writer: RunWriter, progress: RunProgress, display: Display) -> None:
    warned: set[str] = set()

    async def keep(played: TaskResult) -> None:
        await writer.add(played.trajectory, played.verdict)
        key, error = played.trajectory.key, played.trajectory.error
        if (
            played.trajectory.ending in ("agent_error", "not_run", "server_error")
            and len(warned) < _MAX_WARNINGS
        ):
            if error not in warned:
                _log.warning("Task %s of %s: %s", key.uuid, key.domain, error)
            warned.add(error)

    async with AsyncExitStack() as stack:
        model = (
            await stack.enter_async_context(open_model(plan.settings.model)) if plan.settings.model else None
        )
        if model:
            await _record_server(model, writer)
        await _prepare_documents(plan, writer, display)
        executor = await stack.enter_async_context(_open_executor(plan, model))
        _announce(plan, writer, progress, display)
        try:
            async with display.following(writer.info.label, progress):
                await TaskScheduler(plan, progress, executor, keep).play_pending()
        finally:
            with anyio.CancelScope(shield=True):
                await writer.add_unfinished(executor.abandoned)


def _announce(plan: Plan, writer: RunWriter, progress: RunProgress, display: Display) -> None:
    count = counted(sum(len(progress.pending_trials(key)) for key in plan.order), "task")
    kept = progress.planned - progress.pending
    resumed = f", which has {kept:,} already" if kept else ""
    display.say(f"{writer.info.label}: playing {count} into {writer.path.parent}{resumed}")


async def _record_server(model: Model, writer: RunWriter) -> None:
    before = writer.info.details.get("server", {}).get("digest")
    if before and model.info.digest and before != model.info.digest:
        raise VakraError(
            f"{model.settings.label} has changed since the run in {writer.path.parent} began "
            f"(digest {before[:12]}, now {model.info.digest[:12]}).",
            "Choose another --output.",
        )
    await writer.update_info(details={**writer.info.details, "server": msgspec.to_builtins(model.info)})


async def _prepare_documents(plan: Plan, writer: RunWriter, display: Display) -> None:
    """Indexes are built before any task starts, so that no task's deadline pays for them."""
    if not (domains := [domain for number, domain in plan.domains if number == 4]):
        return
    from vakra_engine.tool_runtime.retrievers import index_documents

    if bare := await index_documents(plan.suite, domains, display.say):
        note = f"Capability 4 ran without retrievers where the suite has no documents: {', '.join(bare)}."
        await writer.update_info(notes=(*writer.info.notes, note))


@asynccontextmanager
async def _open_executor(plan: Plan, model: Model | None) -> AsyncIterator[Executor]:
    options = plan.options
    if options.executor == "local" and not options.workers:
        async with open_task_runner(plan.settings, plan.suite, model, options.concurrency) as runner:
            yield runner
        return
    from vakra_engine.runs.workers import open_workers

    async with open_workers(plan.settings, options) as workers:
        yield workers
