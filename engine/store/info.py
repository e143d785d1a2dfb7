"""Decides whether a stored run may be continued."""

import platform
import sqlite3
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import RulesName


class RunInfo(Struct, frozen=True, kw_only=True):
    label: str  # how reports name the run
    agent: str  # `react`, `oracle`, `lexical`, `module:name`, or `imported` for prediction files
    model: str | None = None  # None where no model played
    provider: str | None = None
    rules: RulesName  # of the harness
    scored_under: RulesName | None = None  # where scoring was redone under the other rules
    suite: str  # an absolute path
    split: str = "train"
    upstream: str | None = None
    suite_digests: dict[str, str] = {}  # from `Suite.digests`
    trials: int = 1
    planned: int = 0  # tasks times trials
    faults: str | None = None
    fault_seed: int = 0
    settings: dict[str, Any] = {}  # all that changes results; a run is resumed only under equal ones
    details: dict[str, Any] = {}  # recorded but free to differ, such as concurrency or a model's digest
    notes: tuple[str, ...] = ()
    stopped: str | None = None  # why the run ended before `planned`
    versions: dict[str, str] = {}  # filled in by the store
    created: str = ""  # ISO 8601, filled in by the store


def current_versions() -> dict[str, str]:
    from importlib.metadata import version

    return {
        "vakra-engine": version("vakra-engine"),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
    }


_NEXT_STEP = "Choose another --output, or delete run.sqlite there to start again."


def resumed(stored: RunInfo, asked: RunInfo, folder: Path) -> RunInfo:
    """The info of the continued run. Results of different settings or data are never mixed."""
    before, now = _identity(stored), _identity(asked)
    if changes := [
        f"{name}: {before.get(name)!r} there, {now.get(name)!r} now"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    ]:
        shown = "; ".join(changes[:4]) + ("; ..." if len(changes) > 4 else "")
        raise VakraError(f"{folder} holds a run with other settings ({shown}).", _NEXT_STEP)
    if stored.scored_under not in (None, stored.rules):
        raise VakraError(
            f"The run in {folder} was scored again under the {stored.scored_under} rules.",
            f"To resume it, first run `vakra score {folder} --rules {stored.rules}`.",
        )
    for part, digest in asked.suite_digests.items():
        if stored.suite_digests.get(part, digest) != digest:
            capability_id, _, domain = part.partition("/")
            raise VakraError(
                f"The tasks, gold or database of {domain!r} (capability {capability_id}) have changed "
                f"since the run in {folder} began.",
                _NEXT_STEP,
            )
    digests = {**stored.suite_digests, **asked.suite_digests}
    return structs.replace(asked, suite_digests=digests, versions=stored.versions, created=stored.created)


def _identity(info: RunInfo) -> dict[str, Any]:
    named = ("agent", "provider", "model", "rules", "split", "faults", "fault_seed")
    return {name: getattr(info, name) for name in named} | _flattened(info.settings)


def _flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
