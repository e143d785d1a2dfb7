"""Chooses a run's tasks from its suite: by capability and domain, by uuid, or by failure in another run."""

import logging
from pathlib import Path

from vakra_engine.data.helpers.errors import VakraError, nearest
from vakra_engine.data.records import TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.runs.settings import RunSettings
from vakra_engine.store import queries
from vakra_engine.store.reader import RunReader

_FILTERS = "--capability_id, --domain and --max-samples-per-domain"
_log = logging.getLogger(__name__)


def open_suite(settings: RunSettings) -> Suite:
    """The suite that is named. Without one, that of the run in `failed_in`, or else the pulled dataset."""
    if settings.suite or not settings.failed_in:
        return Suite(settings.suite, settings.split, settings.upstream)
    with RunReader(Path(settings.failed_in)) as reader:
        info = reader.info
    return Suite(info.suite, info.split, settings.upstream or info.upstream)


def chosen_keys(suite: Suite, settings: RunSettings) -> list[TaskKey]:
    """The tasks that every one of the settings' filters lets through, in the suite's order."""
    keys = suite.keys(settings.capabilities, settings.domains, settings.max_samples_per_domain)
    is_narrowed = bool(settings.capabilities or settings.domains or settings.max_samples_per_domain)
    if settings.tasks:
        keys = _named(keys, settings, suite, is_narrowed)
    if settings.failed_in:
        keys = _failed(keys, Path(settings.failed_in), suite, is_narrowed or bool(settings.tasks))
    return keys


def _named(keys: list[TaskKey], settings: RunSettings, suite: Suite, is_narrowed: bool) -> list[TaskKey]:
    known = {key.uuid for key in keys}
    by_lower_case = {uuid.lower(): uuid for uuid in known}
    wanted = set()
    for given in settings.tasks:
        if not (uuid := given if given in known else by_lower_case.get(given.strip().lower())):
            close = nearest(given, known)
            raise VakraError(
                f"There is no task {given!r} among the {len(keys):,} chosen from {suite.root / suite.split}.",
                f"Did you mean {close!r}?"
                if close
                else f"Check its uuid, and {_FILTERS if is_narrowed else '--suite and --split'}.",
            )
        wanted.add(uuid)
    return [key for key in keys if key.uuid in wanted]


def _failed(keys: list[TaskKey], run: Path, suite: Suite, is_narrowed: bool) -> list[TaskKey]:
    """Those of `keys` with a trial in `run` that did not pass. One that it never played did not fail."""
    with RunReader(run) as reader:
        if not queries.is_scored(reader):
            raise VakraError(
                f"The run in {run} has no verdicts, so no task is known to have failed.",
                "Give --failed-in a run that was scored.",
            )
        marks = queries.trial_marks(reader)
    failed = {TaskKey(*key) for key in queries.task_keys(task for task in marks if set(marks[task]) != {"p"})}
    if not failed:
        raise VakraError(f"Every task passed in {run}, so there is nothing to run.", "Leave out --failed-in.")
    if not (found := [key for key in keys if key in failed]):
        raise VakraError(
            f"No task that failed in {run} is among those chosen from {suite.root / suite.split}.",
            f"Check --task, {_FILTERS}." if is_narrowed else "Leave out --suite to use that run's own.",
        )
    if len(found) < len(failed) and not is_narrowed:
        lacking = len(failed) - len(found)
        _log.warning("%s lacks %d of the %d tasks that failed in %s.", suite.root, lacking, len(failed), run)
    return found
