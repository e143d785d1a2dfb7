"""What a run is: who played, on what, under which settings."""

import platform
import sqlite3
from typing import Any

from msgspec import Struct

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
