"""What is recorded about a run as a whole, and whether a stored run may be continued."""

import platform
import sqlite3
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import RulesName
from vakra_engine.store.records import ModelInfo


class ModelIdentity(Struct, frozen=True, omit_defaults=True):
    provider: str
    model: str
    temperature: float | None  # None where it is left out of requests
    context_size: int | None
    max_output_tokens: int | None
    reasoning: str | None
    seed: int | None
    recover_text_calls: bool
    extra_body: str | None = None  # JSON


class ScoringIdentity(Struct, frozen=True, omit_defaults=True):
    judge_provider: str | None
    judge_model: str | None
    policy_hook: str | None
    others: dict[str, Any] = {}  # the further fields of `ScoringSettings` that change verdicts, where given


class PromptFile(Struct, frozen=True):
    """A file of instructions or examples, as it was when the run began."""

    path: str
    text: str


class RunIdentity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings that change results. A run resumes only under equal ones, and its folder is named by them.

    A field added here, or to the records within, takes as its default what runs did before it existed.
    Defaults are not written, so older runs keep their identity and their folder's name.
    """

    capabilities: tuple[int, ...] = ()
    tasks: str = ""  # their number and a hash of their keys
    trials: int | None = None
    model: ModelIdentity | None = None
    top_k_tools: int | None = None
    max_iterations: int | None = None
    timeout_s: float | None = None
    wording: str = ""  # whose prompts: `upstream` or `own`
    shortening: str | None = None
    scoring: ScoringIdentity | None = None
    predictions: str = ""  # the path of imported prediction files
    domains: tuple[str, ...] = ()  # of imported predictions
    answers: str = "prose"
    tool_order: str = "ranked"
    # These three are digests: of the two files' text, and of the code and command of the user's agent.
    system_prompt: str = ""
    examples: str = ""
    agent_code: str = ""
    chosen_by_failure: bool = False


class RunDetails(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is recorded about a run but may differ when it is resumed or scored again."""

    options: dict[str, object] | None = None  # a copy of `RunOptions`, only ever shown
    model: dict[str, object] | None = None  # likewise of `ModelSettings`
    seed: int | None = None
    server: ModelInfo = ModelInfo()
    attached: tuple[str, ...] = ()  # the domains whose tools came from an MCP server
    judge: str | UnsetType | None = UNSET  # unset until the run is imported or scored again
    policy_hook: str | UnsetType | None = UNSET
    gold_folders: dict[int, str] = {}
    unknown_predictions: dict[str, list[str]] = {}  # for each domain, the uuids that have no gold
    system_prompt: PromptFile | None = None
    examples: PromptFile | None = None
    warnings: tuple[str, ...] = ()  # those of the run's notes that arose while it was played
    not_submitted: int = 0  # tasks with gold that were left out for want of a prediction


class RunInfo(Struct, frozen=True, kw_only=True):
    label: str  # how reports name the run
    agent: str  # `react`, `oracle`, `lexical`, `module:name`, a command, or `imported` for prediction files
    model: str | None = None  # None where no model was asked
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
    settings: RunIdentity = RunIdentity()
    defaults: int = 1  # which set of defaults the run began with (`DEFAULTS` in runs/settings.py)
    details: RunDetails = msgspec.field(default_factory=RunDetails)
    failed_in: str | None = None  # the run whose failures were chosen: this one then has no accuracy
    named_tasks: bool = False  # its tasks were chosen by their uuids
    fair_sample: int | None = None  # the stored trials that are a prefix of the planned order, where known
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
_DIGESTED = {
    "agent_code": "The agent's code",
    "system_prompt": "The text of --system-prompt",
    "examples": "The text of --examples",
}


def resumed(stored: RunInfo, asked: RunInfo, folder: Path) -> RunInfo:
    """The info of the continued run. Results of different settings or data are never mixed."""
    before, now = _identity(stored), _identity(asked)
    for name, what in _DIGESTED.items():
        if name in before and name in now and before[name] != now[name] and stored.agent == asked.agent:
            raise VakraError(f"{what} has changed since the run in {folder} began.", _NEXT_STEP)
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
    if changed := changed_part(stored, asked.suite_digests):
        raise VakraError(f"{changed} have changed since the run in {folder} began.", _NEXT_STEP)
    warnings = stored.details.warnings
    return structs.replace(
        asked,
        suite_digests=stored.suite_digests | asked.suite_digests,
        details=structs.replace(asked.details, server=stored.details.server, warnings=warnings),
        notes=(*asked.notes, *warnings),
        versions=stored.versions,
        created=stored.created,
    )


def changed_part(stored: RunInfo, digests: dict[str, str]) -> str | None:
    """Names the first part of the suite whose digest is not the one that the run recorded."""
    for part, digest in digests.items():
        if stored.suite_digests.get(part, digest) != digest:
            capability_id, _, domain = part.partition("/")
            return f"The tasks, gold or database of {domain!r} (capability {capability_id})"
    return None


def _identity(info: RunInfo) -> dict[str, Any]:
    named = ("agent", "provider", "model", "rules", "split", "faults", "fault_seed")
    return {name: getattr(info, name) for name in named} | flattened(msgspec.to_builtins(info.settings))


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
