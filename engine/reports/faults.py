"""Measures how an agent coped with injected faults."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.reports import wording
from vakra_engine.reports.ranking import mismatches
from vakra_engine.reports.records import FaultFree, FaultReport
from vakra_engine.reports.scores import score_of
from vakra_engine.store import queries
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader, runs_in
from vakra_engine.tool_runtime.faults import tally


def fault_report(
    reader: RunReader, fault_free: Path | None, among: Iterable[Path] | None = None
) -> FaultReport | None:
    if not reader.info.faults:
        if fault_free:
            raise VakraError(
                f"The run in {reader.folder} had no faults.", "Use `vakra compare` for two plain runs."
            )
        return None
    struck = recovered = calls = wasted = partial = unapproved = 0
    for trajectory in reader.trajectories():
        calls += len(trajectory.steps)
        if not any(step.fault or step.failed for step in trajectory.steps):
            continue
        found = tally(trajectory.steps)
        answered = trajectory.ending == "answered" and bool(trajectory.answer.strip())
        struck += found.struck
        recovered += found.recovered
        wasted += found.wasted_calls
        partial += answered and found.partial_data
        unapproved += answered and found.unapproved
    if fault_free:
        compared = _compare_accuracy(reader, fault_free)
        if compared is None:
            raise VakraError(
                f"{reader.folder} and {fault_free} share no scored task.", "Run both on the same tasks."
            )
    else:
        candidates = (_compare_accuracy(reader, run) for run in _fault_free_versions(reader, among))
        compared = max(filter(None, candidates), key=_fitness, default=None)
    return FaultReport(
        profile=reader.info.faults,
        struck=struck,
        recovered=recovered,
        recovery_rate=recovered / struck if struck else None,
        calls=calls,
        wasted_calls=wasted,
        answers_from_partial_data=partial,
        answers_without_approval=unapproved,
        fault_free=compared,
    )


def _fitness(beside: FaultFree) -> tuple[int, int]:
    """Prefers the run that shares the most tasks, and of those the one with most results free of errors."""
    return beside.shared_tasks, beside.without_faults.tasks - beside.without_faults.errors


def _fault_free_versions(reader: RunReader, among: Iterable[Path] | None) -> Iterator[Path]:
    """Finds the runs that differ only in having no faults, by default in the same parent folder."""
    run, ours = reader.folder, reader.info
    if among is None:
        among = runs_in(run.parent if run.name not in ("", "..") else run.resolve().parent)
    for folder in among:
        try:
            with RunReader(folder) as other:
                theirs = other.info
        except VakraError:
            continue  # another run's damage is no reason to withhold this run's report
        if is_fault_free_version(ours, theirs):
            yield folder


def is_fault_free_version(faulty: RunInfo, plain: RunInfo) -> bool:
    """Whether the same agent played under the same settings, but without faults, on whichever tasks."""

    def played_by(info: RunInfo) -> tuple[object, ...]:
        settings = structs.replace(info.settings, capabilities=(), tasks="", trials=None)
        return info.agent, info.provider, info.model, settings

    if plain.faults or plain.failed_in or faulty.failed_in:
        return False
    return played_by(plain) == played_by(faulty) and not any(mismatches(faulty, plain, ""))


def _compare_accuracy(reader: RunReader, plain_run: Path) -> FaultFree | None:
    """Scores both runs on the tasks that they share. None if there are none, which is no accuracy of 0."""
    with RunReader(plain_run) as plain:
        if plain.info.faults:
            raise VakraError(f"The run in {plain_run} had faults too.", "Give one made without --faults.")
        if problem := next(mismatches(reader.info, plain.info, plain_run), None):
            raise VakraError(problem, f"Give a run of {wording.title_of(reader.info)} made without --faults.")
        if chosen := next((run for run in (reader, plain) if run.info.failed_in), None):
            raise VakraError(
                f"The tasks of {chosen.folder} were chosen by failure, so it has no accuracy.",
                "Use runs made without --failed-in.",
            )
        shared = queries.task_groups(plain, by=(), shared_with=reader)
        if not (shared and queries.is_scored(plain) and queries.is_scored(reader)):
            return None
        return FaultFree(
            str(plain_run),
            without_faults=score_of(shared),
            with_faults=score_of(queries.task_groups(reader, by=(), shared_with=plain)),
            shared_tasks=sum(group.tasks for group in shared),
            tasks=len(queries.trial_marks(reader)),
        )
