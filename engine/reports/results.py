"""Reads a run's results task by task."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import get_args

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.records import TaskKey
from vakra_engine.store.queries import is_scored, outcome_of
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Cause, Outcome, PromptMessage, Trajectory, Verdict
from vakra_engine.tool_runtime.protocol import Tool


class StoredResult(Struct, frozen=True):
    """One trial of one task.

    Attributes:
        verdict: `pass`, `fail`, `undecided` or `error`. None if the run is not scored.
        cause: The first point of failure, for a `fail` or an `error`.
        scoring: The checks, the evidence and gold's calls.
        prompt: The opening messages. It and `tools` are None where the run does not hold them.
    """

    key: TaskKey
    trial: int
    verdict: Outcome | None
    cause: Cause | None
    trajectory: Trajectory
    scoring: Verdict | None
    prompt: tuple[PromptMessage, ...] | None
    tools: tuple[Tool, ...] | None


def read_results(run: Path | str, *, verdicts: Collection[str] = ()) -> Iterator[StoredResult]:
    """Read a run's results one at a time, by capability, domain, uuid and trial.

    Args:
        run: The run's folder. Of a run that is still going, the results are those stored so far.
        verdicts: Only results with one of these verdicts. By default, all.
    """
    verdicts = [verdicts] if isinstance(verdicts, str) else list(verdicts)
    if unknown := [verdict for verdict in verdicts if verdict not in get_args(Outcome)]:
        raise VakraError(
            f"There is no verdict called '{unknown[0]}'.", suggest(unknown[0], get_args(Outcome))
        )
    # Checked now: the generator below would only raise at its first result.
    with RunReader(Path(run)) as reader:
        if verdicts and not is_scored(reader):
            raise VakraError(
                f"The run in {run} is not scored, so its results cannot be chosen by verdict.",
                "Use a run of a split with gold.",
            )
    return _results(Path(run), verdicts)


def _results(run: Path, verdicts: Collection[str]) -> Iterator[StoredResult]:
    with RunReader(run) as reader:
        scored = is_scored(reader)
        for trajectory, scoring in reader.records():
            verdict = outcome_of(trajectory, scoring) if scored else None
            if verdicts and verdict not in verdicts:
                continue
            shown = reader.shown(trajectory.key, trajectory.trial)
            yield StoredResult(
                key=trajectory.key,
                trial=trajectory.trial,
                verdict=verdict,
                cause=scoring.cause if scoring and verdict in ("fail", "error") else None,
                trajectory=trajectory,
                scoring=scoring,
                prompt=shown.prompt if shown else None,
                tools=shown.tools if shown else None,
            )
