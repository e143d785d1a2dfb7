"""Writes runs in upstream's formats: prediction files, `results.json` and a ZIP for its leaderboard."""

import json
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import safe_name
from vakra_engine.data.outputs import check_output_folder
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports import wording
from vakra_engine.reports.records import Standing
from vakra_engine.reports.results_file import write_results
from vakra_engine.reports.summary import standing_of
from vakra_engine.reports.tables import heading
from vakra_engine.reports.validate import CallSequence, SubmittedCall, SubmittedRecord, SubmittedTurn
from vakra_engine.store.queries import ERROR_ENDINGS, domains
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory

ARCHIVE = "submission.zip"
ABOUT = "about.txt"


class Export(Struct, frozen=True):
    folder: str
    archive: str
    predictions: int
    files: tuple[str, ...]  # below `folder`
    warnings: tuple[str, ...]


class _UnansweredRecord(SubmittedRecord):
    ending: str  # not upstream's, which ignores it; `vakra score` reads it to give the same cause


def export_runs(runs: Path | str | Sequence[Path | str], output: Path | str, *, trial: int = 0) -> Export:
    """Export one trial of a run, or of several runs of one agent that cover different capabilities.

    `output` must be new or empty, and is left so if the export fails.
    """
    output = Path(output)
    check_output_folder(output)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise VakraError(f"{output} already holds something.", "Delete it, or choose another --output.")
    folders = [Path(runs)] if isinstance(runs, Path | str) else [Path(run) for run in runs]
    if not folders:
        raise VakraError("There is no run to export.", "Give a run's folder.")
    standings = _checked_standings(folders, trial)
    created = not output.exists()
    output.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=output, prefix=".partial-") as name:
            staged = Path(name)
            count = sum(_write_run(standing, trial, staged, output) for standing in standings)
            if not count:
                raise VakraError(
                    f"Trial {trial} of {folders[0]} holds no prediction.", "Resume the run first."
                )
            warnings = (
                *dict.fromkeys(warning for standing in standings for warning in _warnings(standing)),
                *_missing_capabilities(staged),
            )
            _write_archive(staged, [heading(standing) for standing in standings], warnings)
            files = sorted(
                path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file()
            )
            for path in list(staged.iterdir()):
                path.rename(output / path.name)
    finally:
        if created and not any(output.iterdir()):
            output.rmdir()
    return Export(str(output), str(output / ARCHIVE), count, tuple(files), warnings)


def _checked_standings(runs: Sequence[Path], trial: int) -> list[Standing]:
    standings = []
    owners: dict[int, Path] = {}
    for run in runs:
        with RunReader(run) as reader:
            if reader.info.faults:
                raise VakraError(
                    f"The run in {run} had faults injected, which upstream cannot replay.",
                    "Export a run made without --faults.",
                )
            if not 0 <= trial < reader.info.trials:
                raise VakraError(
                    f"The run in {run} has no trial {trial}.", f"Its last is {reader.info.trials - 1}."
                )
            for number in {number for number, _ in domains(reader)}:
                if number in owners:
                    raise VakraError(
                        f"{owners[number]} and {run} both hold capability {number}.", "Export them apart."
                    )
                owners[number] = run
            standings.append(standing_of(reader))
    if len({(standing.agent, standing.model, standing.rules, standing.split) for standing in standings}) > 1:
        raise VakraError("These runs differ in agent, model, rules or split.", "Export them apart.")
    return standings


def _write_run(standing: Standing, trial: int, staged: Path, output: Path) -> int:
    run, count = Path(standing.run), 0
    capability_ids = set()
    with RunReader(run) as reader:
        stored = (each for each, _ in reader.records() if each.trial == trial and each.ending != "missing")
        for (number, domain), group in groupby(stored, attrgetter("key.capability_id", "key.domain")):
            records = [_record(trajectory) for trajectory in group]
            path = staged / CAPABILITIES[number].folder / f"{safe_name(domain, 'domain')}.json"
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(msgspec.to_builtins(records), indent=2), "ascii")
            capability_ids.add(number)
            count += len(records)
    for number in capability_ids if standing.has_accuracy else ():
        folder = CAPABILITIES[number].folder
        write_results(
            run,
            number,
            staged / "results" / folder / "results.json",
            groundtruth_dir=Path(standing.suite, standing.split, folder, "output"),
            prediction_dir=output / folder,
            trial=trial,
        )
    return count


def _record(trajectory: Trajectory) -> SubmittedRecord:
    failed = trajectory.ending in (*ERROR_ENDINGS, "step_limit")
    # A call whose arguments could not be read was never made, and has no form that upstream takes.
    calls = [SubmittedCall(step.name, step.arguments) for step in trajectory.steps if step.malformed is None]
    record = SubmittedRecord(
        uuid=trajectory.key.uuid,
        domain=trajectory.key.domain,
        status="error" if failed else "success",
        error=(trajectory.error or trajectory.ending) if failed else "",
        duration_s=trajectory.duration_s,
        output=[SubmittedTurn(trajectory.turn_id, trajectory.query, trajectory.answer, CallSequence(calls))],
    )
    if trajectory.ending == "answered":
        return record
    return _UnansweredRecord(**structs.asdict(record), ending=trajectory.ending)


def _warnings(run: Standing) -> Iterator[str]:
    if run.is_baseline:
        yield f"The built-in agent '{run.agent}' is not a model. Do not submit it."
    if run.rules != "official":
        yield f"These are results of the {run.rules} rules. The leaderboard's come from --rules official."
    if run.split != "test":
        yield f"This is the {run.split} split. The leaderboard takes the test split."
    if run.state != "finished":
        planned = wording.results(run.planned, run.trials)
        yield f"The run is {run.state}: it holds {run.overall.tasks:,} of {planned}."
    if run.failed_in is not None:
        yield f"These are only the tasks that did not pass in {run.failed_in}. Do not submit them."
    if run.overall.errors:
        yield f"Ended in an error: {wording.results(run.overall.errors, run.trials)}."
    if run.has_accuracy and run.overall.undecided:
        yield f"Undecided, and so 0 in results.json: {wording.results(run.overall.undecided, run.trials)}."


def _missing_capabilities(staged: Path) -> Iterator[str]:
    if missing := [str(kind.id) for kind in CAPABILITIES.values() if not (staged / kind.folder).exists()]:
        yield f"Capabilities left out, which the leaderboard counts as zero: {', '.join(missing)}."


def _write_archive(staged: Path, titles: Sequence[str], warnings: Sequence[str]) -> None:
    (staged / ABOUT).write_text(
        "\n".join([*dict.fromkeys(titles), *warnings, ""]), "utf-8", "backslashreplace"
    )
    with zipfile.ZipFile(staged / ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in [staged / ABOUT, *sorted(staged.glob("capability_*/*.json"))]:
            archive.write(path, path.relative_to(staged))
