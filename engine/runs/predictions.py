"""Scores upstream's prediction files into a run of their own."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from vakra_engine.data.helpers.cache import content_key
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.data.predictions import read_predictions
from vakra_engine.data.records import Prediction, Task, TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.runs.rescoring import ScoreOptions, score_all, scoring_details
from vakra_engine.scoring.causes import ending_of_error
from vakra_engine.store.info import RunInfo
from vakra_engine.store.records import Step, Trajectory
from vakra_engine.store.writer import RunWriter

_MAX_NAMED = 3
_log = logging.getLogger(__name__)


class Predictions(Struct, frozen=True):
    """A folder of `<domain>.json` prediction files, or one such file.

    Attributes:
        domains: The domains to score. By default all that have gold, with or without predictions.
        gold_folder: A folder of gold files to use instead of the suite's.
    """

    path: Path
    capability_id: int
    domains: Sequence[str] = ()
    split: str = "train"
    gold_folder: Path | None = None


class Imported(Struct, frozen=True):
    run: Path
    unknown: dict[str, list[str]]  # for each domain, the uuids of the predictions that have no gold


def score_predictions(
    predictions: Predictions, output: Path | str | None = None, options: ScoreOptions | None = None
) -> Imported:
    """Store the predictions as a run, and score it. Doing so again replaces every verdict."""
    options = options or ScoreOptions()
    gold_folders = {predictions.capability_id: predictions.gold_folder} if predictions.gold_folder else {}
    suite = Suite(options.suite, predictions.split, options.upstream, gold_folders=gold_folders)
    keys = _keys_with_gold(suite, predictions)
    census = _Coverage(suite, predictions, keys)
    info = _info(suite, predictions, options, keys, census)
    folder = Path(output) if output else Path("runs") / _name(info)
    for note in info.notes:
        _log.warning("%s", note)

    async def score() -> None:
        async with RunWriter.open(folder, info) as writer:
            trajectories = _trajectories(suite, predictions, keys, is_official=info.rules == "official")
            await score_all(suite, info, options, trajectories, writer.add)

    run_to_end(score)
    return Imported(folder, dict(census.unknown))


class _Coverage:
    """Reads every prediction before any is scored, so that a bad file costs nothing."""

    def __init__(self, suite: Suite, predictions: Predictions, keys: Sequence[TaskKey]) -> None:
        self.unknown: defaultdict[str, list[str]] = defaultdict(list)
        self.other_turn: list[str] = []
        wanted, domains, found = set(keys), {key.domain for key in keys}, set()
        for prediction in read_predictions(predictions.path, predictions.capability_id):
            key = prediction.key
            if key in wanted:
                found.add(key)
                if not prediction.failed and prediction.turn_id != suite.task(key).turn_id:
                    self.other_turn.append(key.uuid)
            elif key.domain in domains or not predictions.domains:
                self.unknown[key.domain].append(key.uuid)
        self.missing = [key for key in keys if key not in found]
        if not found:
            raise VakraError(
                f"No prediction in {predictions.path} is for a task with gold in capability "
                f"{predictions.capability_id} of {predictions.gold_folder or suite.root / suite.split}.",
                "Check the capability, the split and the domains.",
            )
        self._untouched = sorted(domains - {key.domain for key in found})

    def notes(self) -> Iterator[str]:
        if unknown := [uuid for uuids in self.unknown.values() for uuid in uuids]:
            yield f"Predictions without gold, which are not scored: {_some(unknown)}."
        if self.other_turn:
            yield f"Predictions whose turn_id is not that of the last turn: {_some(self.other_turn)}."
        if self.missing:
            missing = _some([key.uuid for key in self.missing])
            yield f"Tasks without a prediction, which count as errors: {missing}."
        if self._untouched:
            yield f"Domains without any prediction: {_some(self._untouched)}. --domain leaves them out."


def _keys_with_gold(suite: Suite, predictions: Predictions) -> list[TaskKey]:
    keys = [
        key for key in suite.keys([predictions.capability_id], predictions.domains) if suite.has_gold(key)
    ]
    if not keys:
        raise VakraError(
            f"Split {suite.split!r} of {suite.root} has no gold for these tasks.",
            "Only `train` can be scored.",
        )
    return keys


def _trajectories(
    suite: Suite, predictions: Predictions, keys: Sequence[TaskKey], *, is_official: bool
) -> Iterator[Trajectory]:
    waiting = dict.fromkeys(keys)
    for prediction in read_predictions(predictions.path, predictions.capability_id):
        if prediction.key in waiting:
            del waiting[prediction.key]
            yield _trajectory(prediction, suite.task(prediction.key), is_official=is_official)
    for key in waiting:
        task = suite.task(key)
        yield Trajectory(key, 0, task.query, "missing", turn_id=task.turn_id)


def _trajectory(prediction: Prediction, task: Task, *, is_official: bool) -> Trajectory:
    ending = ending_of_error(prediction.error) if prediction.failed else "answered"
    notes: tuple[str, ...] = ()
    error = prediction.error
    if not prediction.failed and prediction.turn_id != task.turn_id:
        notes = (f"The prediction has turn_id {prediction.turn_id}, and the last turn has {task.turn_id}.",)
        if task.history and prediction.query.strip() != task.query.strip() and not is_official:
            ending, error = "missing", "The one in the file answers another turn."
    steps = tuple(Step(call.name, call.arguments) for call in prediction.calls)
    return Trajectory(
        task.key,
        0,
        task.query,
        ending,
        prediction.answer,
        steps,
        turn_id=task.turn_id,
        notes=notes,
        error=error,
        duration_s=prediction.duration_s,
    )


def _info(
    suite: Suite, predictions: Predictions, options: ScoreOptions, keys: Sequence[TaskKey], census: _Coverage
) -> RunInfo:
    path = predictions.path.resolve()
    folders = (
        {str(predictions.capability_id): str(predictions.gold_folder.resolve())}
        if predictions.gold_folder
        else {}
    )
    return RunInfo(
        label=path.stem or "predictions",
        agent="imported",
        rules=options.rules or "corrected",
        suite=str(suite.root.resolve()),
        split=suite.split,
        upstream=str(suite.upstream.root.resolve()) if suite.upstream else None,
        suite_digests=suite.digests(keys),
        planned=len(keys),
        settings={
            "predictions": str(path),
            "capabilities": [predictions.capability_id],
            "domains": sorted({key.domain for key in keys}),
        },
        details={
            **scoring_details(options.scoring),
            "gold_folders": folders,
            "unknown_predictions": dict(census.unknown),
            "attached": sorted({each.partition("=")[0].strip() for each in options.attach}),
        },
        notes=tuple(census.notes()),
    )


def _name(info: RunInfo) -> str:
    return f"imported-{info.rules}-{content_key(repr((info.settings, info.suite_digests)))[:8]}"


def _some(names: Sequence[str]) -> str:
    more = ", ..." if len(names) > _MAX_NAMED else ""
    return f"{len(names):,} ({', '.join(names[:_MAX_NAMED])}{more})"
