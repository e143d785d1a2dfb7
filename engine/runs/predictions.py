"""Scores upstream's prediction files into a run of their own."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from msgspec import Struct

from vakra_engine.data.helpers.cache import content_key
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.data.outputs import check_output_folder
from vakra_engine.data.predictions import capability_paths, read_predictions
from vakra_engine.data.records import Prediction, Task, TaskKey
from vakra_engine.data.rules import RULES, Rules
from vakra_engine.data.suite import Suite
from vakra_engine.runs.plan import RUNS_FOLDER
from vakra_engine.runs.rescoring import ScoreOptions, score_all, scored_with, scoring_settings
from vakra_engine.runs.settings import RunSettings
from vakra_engine.runs.task_loop import database_check
from vakra_engine.runs.task_runner import TOO_LARGE, not_started
from vakra_engine.scoring.causes import ending_of_prediction
from vakra_engine.scoring.judge.model import try_judge
from vakra_engine.store.info import RunDetails, RunIdentity, RunInfo
from vakra_engine.store.records import Step, Trajectory
from vakra_engine.store.writer import RunWriter

_MAX_NAMED = 3
_log = logging.getLogger(__name__)


class Predictions(Struct, frozen=True):
    """A folder of `<domain>.json` prediction files, one such file, or the folder of an export.

    Attributes:
        capability_id: None for every capability that the folders' names give.
        domains: The domains to score. By default all that have gold, with or without predictions.
        gold_folder: A folder of gold files to use instead of the suite's.
        only_submitted: Leave out the tasks that have no prediction. Otherwise they count as errors.
    """

    path: Path
    capability_id: int | None
    domains: Sequence[str] = ()
    split: str = "train"
    gold_folder: Path | None = None
    only_submitted: bool = False


class Imported(Struct, frozen=True):
    run: Path
    unknown: dict[str, list[str]]  # for each domain, the uuids of the predictions that have no gold


def score_predictions(
    predictions: Predictions, output: Path | str | None = None, options: ScoreOptions | None = None
) -> Imported:
    """Store the predictions as a run, and score it. Doing so again replaces every verdict."""
    options = options or ScoreOptions()
    if output:
        check_output_folder(Path(output))
    paths = capability_paths(Path(predictions.path), predictions.capability_id)
    if predictions.gold_folder and len(paths) > 1:
        raise VakraError("A gold folder is that of one capability.", "Name it, or leave out --gt_root.")
    gold_folders = dict.fromkeys(paths, predictions.gold_folder) if predictions.gold_folder else {}
    suite = Suite(options.suite, predictions.split, options.upstream, gold_folders=gold_folders)
    settings = scoring_settings(suite, options, options.rules or "corrected")
    files = _PredictionFiles(suite, predictions, paths, RULES[settings.rules])
    keys, info = files.keys, _info(suite, predictions, settings, files)
    folder = Path(output) if output else RUNS_FOLDER / _name(info)
    for note in info.notes:
        _log.warning("%s", note)

    async def score() -> None:
        await try_judge(settings.scoring, cached=True)
        async with RunWriter.open(folder, info) as writer:
            writer.before_commit = database_check(suite, keys)
            trials = [(key, 0) for key in keys]
            await score_all(suite, settings, options, info.label, trials, files.trajectories_of, writer.add)

    run_to_end(score)
    return Imported(folder, dict(files.unknown))


class _PredictionFiles:
    """Reads every prediction as a trajectory before any is scored, so that a bad file costs nothing."""

    def __init__(
        self, suite: Suite, predictions: Predictions, paths: Mapping[int, Path], rules: Rules
    ) -> None:
        self.unknown: defaultdict[str, list[str]] = defaultdict(list)
        self._suite = suite
        self._found: dict[TaskKey, Trajectory] = {}
        keys = _keys_with_gold(suite, list(paths), predictions.domains)
        wanted, domains = set(keys), {key.domain for key in keys}
        for prediction in chain.from_iterable(map(read_predictions, paths.values(), paths)):
            key = prediction.key
            if key in wanted:
                try:
                    self._found[key] = _trajectory(prediction, suite.task(key), rules)
                except TOO_LARGE as error:
                    self._found[key] = not_started(key, 0, error)
            elif key.domain in domains or not predictions.domains:
                self.unknown[key.domain].append(key.uuid)
        if not self._found:
            raise VakraError(
                f"No prediction in {predictions.path} is for a task with gold in capability "
                f"{', '.join(map(str, paths))} of {predictions.gold_folder or suite.root / suite.split}.",
                "Check the capability, the split and the domains.",
            )
        self.keys = [key for key in keys if key in self._found or not predictions.only_submitted]
        self.not_submitted = len(keys) - len(self.keys)
        self._missing = [key.uuid for key in self.keys if key not in self._found]
        self._untouched = sorted(domains - {key.domain for key in self._found})

    def trajectories_of(self, keys: Sequence[TaskKey]) -> list[Trajectory]:
        return [self._found.get(key) or _missing(self._suite.task(key)) for key in keys]

    def notes(self) -> Iterator[str]:
        if unknown := [uuid for uuids in self.unknown.values() for uuid in uuids]:
            yield f"Predictions without gold, which are not scored: {_some(unknown)}."
        if other_turn := [key.uuid for key, trajectory in self._found.items() if trajectory.notes]:
            yield f"Predictions whose turn_id is not that of the last turn: {_some(other_turn)}."
        if self.not_submitted:
            yield (
                f"Only the tasks submitted were scored: {len(self.keys):,} of "
                f"{len(self.keys) + self.not_submitted:,}. The leaderboard counts the others as failed."
            )
        if self._missing:
            yield (
                f"Tasks without a prediction, which count as errors: {_some(self._missing)}. "
                "--only-submitted leaves them out."
            )
        if self._missing and self._untouched:
            yield f"Domains without any prediction: {_some(self._untouched)}. --domain leaves them out."


def _keys_with_gold(suite: Suite, capability_ids: Sequence[int], domains: Sequence[str]) -> list[TaskKey]:
    keys = [key for key in suite.keys(capability_ids, domains) if suite.has_gold(key)]
    if not keys:
        raise VakraError(
            f"Split {suite.split!r} of {suite.root} has no gold for these tasks.",
            "Only `train` can be scored.",
        )
    return keys


def _missing(task: Task) -> Trajectory:
    return Trajectory(task.key, 0, task.query, "missing", turn_id=task.turn_id)


def _trajectory(prediction: Prediction, task: Task, rules: Rules) -> Trajectory:
    ending, error = ending_of_prediction(prediction), prediction.error
    notes: tuple[str, ...] = ()
    if not prediction.failed and prediction.turn_id != task.turn_id:
        notes = (f"The prediction has turn_id {prediction.turn_id}, and the last turn has {task.turn_id}.",)
        if task.history and prediction.query.strip() != task.query.strip() and rules.other_turn_is_missing:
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


def _info(suite: Suite, predictions: Predictions, settings: RunSettings, files: _PredictionFiles) -> RunInfo:
    path, keys, gold = Path(predictions.path).resolve(), files.keys, predictions.gold_folder
    numbers = tuple(sorted({key.capability_id for key in keys}))
    details = RunDetails(
        gold_folders=dict.fromkeys(numbers, str(gold.resolve())) if gold else {},
        not_submitted=files.not_submitted,
        unknown_predictions=dict(files.unknown),
        attached=tuple(settings.attached_domains),
    )
    return RunInfo(
        label=path.stem or "predictions",
        agent="imported",
        rules=settings.rules,
        suite=str(settings.suite),
        split=suite.split,
        upstream=str(settings.upstream) if settings.upstream else None,
        suite_digests=suite.digests(keys),
        planned=len(keys),
        settings=RunIdentity(
            predictions=str(path),
            capabilities=numbers,
            domains=tuple(sorted({key.domain for key in keys})),
            # Another choice of tasks is another run, or the tasks of the first would stay in it.
            tasks=f"{len(keys)}:{content_key(repr(keys))[:12]}" if files.not_submitted else "",
        ),
        details=scored_with(details, settings.scoring),
        notes=tuple(files.notes()),
    )


def _name(info: RunInfo) -> str:
    path, capabilities, domains = info.settings.predictions, info.settings.capabilities, info.settings.domains
    identity = {"predictions": path, "capabilities": list(capabilities), "domains": list(domains)}
    if info.settings.tasks:
        identity["tasks"] = info.settings.tasks
    return f"imported-{info.rules}-{content_key(repr((identity, info.suite_digests)))[:8]}"


def _some(names: Sequence[str]) -> str:
    more = ", ..." if len(names) > _MAX_NAMED else ""
    return f"{len(names):,} ({', '.join(names[:_MAX_NAMED])}{more})"
