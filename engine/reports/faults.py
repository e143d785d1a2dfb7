"""How an agent coped with injected faults."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path

from vakra_engine.data.helpers.errors import VakraError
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
        beside = _beside(reader, fault_free)
        if beside is None:
            raise VakraError(
                f"{reader.folder} and {fault_free} share no scored task.", "Run both on the same tasks."
            )
    else:
        beside = next(filter(None, (_beside(reader, twin) for twin in _twins(reader, among))), None)
    return FaultReport(
        profile=reader.info.faults,
        struck=struck,
        recovered=recovered,
        recovery_rate=recovered / struck if struck else None,
        calls=calls,
        wasted_calls=wasted,
        answers_from_partial_data=partial,
        answers_without_approval=unapproved,
        fault_free=beside,
    )


def _twins(reader: RunReader, among: Iterable[Path] | None) -> Iterator[Path]:
    """The runs that differ only in having no faults, by default from the same parent folder."""
    run, ours = reader.folder, reader.info
    if among is None:
        among = runs_in(run.parent if run.name not in ("", "..") else run.resolve().parent)
    for folder in among:
        try:
            with RunReader(folder) as other:
                theirs = other.info
        except VakraError:
            continue  # a damaged neighbour is no reason to withhold this run's report
        if is_twin(ours, theirs):
            yield folder


def is_twin(faulty: RunInfo, plain: RunInfo) -> bool:
    played_by = attrgetter("agent", "provider", "model", "settings")
    return (
        not plain.faults and played_by(plain) == played_by(faulty) and not any(mismatches(faulty, plain, ""))
    )


def _beside(reader: RunReader, twin: Path) -> FaultFree | None:
    """None where there is nothing to score, which would otherwise read as an accuracy of zero."""
    with RunReader(twin) as plain:
        if plain.info.faults:
            raise VakraError(f"The run in {twin} had faults too.", "Give one made without --faults.")
        if problem := next(mismatches(reader.info, plain.info, twin), None):
            raise VakraError(
                problem, f"Give a run of {identity.title_of(reader.info)} made without --faults."
            )
        shared = queries.task_groups(plain, by=(), shared_with=reader)
        if not (shared and queries.is_scored(plain) and queries.is_scored(reader)):
            return None
        return FaultFree(
            str(twin),
            without_faults=score_of(shared),
            with_faults=score_of(queries.task_groups(reader, by=(), shared_with=plain)),
        )
