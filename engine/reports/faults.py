"""How an agent coped with injected faults."""

from collections.abc import Iterable
from pathlib import Path

from vakra_engine.data.errors import VakraError
from vakra_engine.reports import identity
from vakra_engine.reports.compare import mismatches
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
        found = tally(trajectory.steps)
        answered = trajectory.ending == "answered" and bool(trajectory.answer.strip())
        struck += found.struck
        recovered += found.recovered
        calls += len(trajectory.steps)
        wasted += found.wasted_calls
        partial += answered and found.partial_data
        unapproved += answered and found.unapproved
    twin = fault_free or find_fault_free(reader.folder, reader.info, among)
    return FaultReport(
        profile=reader.info.faults,
        struck=struck,
        recovered=recovered,
        recovery_rate=recovered / struck if struck else None,
        calls=calls,
        wasted_calls=wasted,
        answers_from_partial_data=partial,
        answers_without_approval=unapproved,
        fault_free=_beside(reader, twin) if twin else None,
    )


def find_fault_free(run: Path, info: RunInfo, among: Iterable[Path] | None = None) -> Path | None:
    """The run that differs only in having no faults, by default from the same parent folder."""
    for folder in among or runs_in(run.parent if run.name not in ("", "..") else run.resolve().parent):
        try:
            with RunReader(folder) as other:
                alike = _played_by(other.info) == _played_by(info) and not any(
                    mismatches(info, other.info, folder)
                )
                if alike and not other.info.faults:
                    return folder
        except VakraError:
            continue  # a damaged neighbour is no reason to withhold this run's report
    return None


def _played_by(info: RunInfo) -> tuple[object, ...]:
    return info.agent, info.provider, info.model, info.settings


def _beside(reader: RunReader, twin: Path) -> FaultFree:
    with RunReader(twin) as plain:
        if plain.info.faults:
            raise VakraError(f"The run in {twin} had faults too.", "Give one made without --faults.")
        if problem := next(mismatches(reader.info, plain.info, twin), None):
            raise VakraError(
                problem, f"Give a run of {identity.title_of(reader.info)} made without --faults."
            )
        return FaultFree(
            str(twin),
            without_faults=score_of(queries.task_groups(plain, by=(), shared_with=reader)),
            with_faults=score_of(queries.task_groups(reader, by=(), shared_with=plain)),
        )
