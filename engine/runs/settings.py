"""Builds settings and options from one flat table of values, as flags and sweep files give them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from vakra_engine.agents.episode_factory import EpisodeSettings
from vakra_engine.agents.user_agent import BASELINES
from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.helpers.field_types import convert_fields
from vakra_engine.data.records import check_capabilities
from vakra_engine.data.rules import RULES, RulesName
from vakra_engine.models.settings import ModelSettings
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.tool_runtime.faults import FaultSettings

if TYPE_CHECKING:
    Folder = str | Path
else:
    Folder = str  # any path is accepted, and kept as absolute text so that settings can be stored

REACT = "react"
DEFAULT_TOP_K = 128
DEFAULT_ITERATIONS = 30
MAX_STEPS = 10_000
MAX_TRIALS = 1_000
MAX_CONCURRENCY = 100_000
MAX_WORKERS = 1_024
_COLLECTIONS = ("capabilities", "domains", "attach")


class RunSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Everything that can change a result. A run can only be resumed with the same settings.

    Attributes:
        suite: The suite's folder. By default, where `vakra pull` put the dataset.
        upstream: A copy of upstream's repository, for its endpoints, descriptions and prompts.
        capabilities: Empty for all that the suite has. So is `domains`.
        agent: `react` (which drives `model`), `oracle`, `lexical`, or your own as `module:name`.
        scoring: The judge, and your own policy check.
        top_k_tools: The most tools offered for one task; 0 offers all. By default 128, or all
            for `oracle` and `lexical`.
        max_iterations: The most model turns for one task. By default 30 for `react` under
            `corrected` rules. An agent that records no turns uses one for each call.
        timeout_s: The deadline for one task. Waiting for a turn at the model does not count.
        faults: The name of a fault profile.
        attach: MCP servers that supply a domain's tools, each as `DOMAIN=COMMAND` or `DOMAIN=URL`.
        seed: Fixes the order of work, and so which tasks a sample holds.
    """

    suite: Folder | None = None
    upstream: Folder | None = None
    split: str = "train"
    capabilities: Sequence[int] = ()
    domains: Sequence[str] = ()
    max_samples_per_domain: int | None = None
    agent: str = REACT
    model: ModelSettings | None = None
    scoring: ScoringSettings = ScoringSettings()
    rules: RulesName = "corrected"
    trials: int = 1
    top_k_tools: int | None = None
    max_iterations: int | None = None
    timeout_s: float = 300.0
    faults: str | None = None
    fault_seed: int = 0
    attach: Sequence[str] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("suite", "upstream"):
            if isinstance(folder := getattr(self, name), str | PathLike):
                force_setattr(self, name, str(Path(folder).expanduser().resolve()))
        for name in _COLLECTIONS:
            force_setattr(self, name, _listed(getattr(self, name)))
        if isinstance(self.rules, str) and self.rules not in RULES:
            raise VakraError(f"There are no rules called '{self.rules}'.", suggest(self.rules, RULES))
        if isinstance(self.model, str):
            raise VakraError("A model is more than its name.", f"Give ModelSettings(model={self.model!r}).")
        convert_fields(self)
        for name in _COLLECTIONS:
            force_setattr(self, name, tuple(sorted(set(getattr(self, name)))))
        self._check_choices()
        _check_range("--trials", self.trials, 1, MAX_TRIALS)
        _check_range("--top-k-tools", self.top_k_tools, 0)
        _check_range("--max-iterations", self.max_iterations, 1, MAX_STEPS)
        _check_range("--max-samples-per-domain", self.max_samples_per_domain, 1)
        _check_range("--timeout", self.timeout_s, 0.001)

    @property
    def is_baseline(self) -> bool:
        return self.agent in BASELINES

    @property
    def attached_domains(self) -> list[str]:
        return [server.partition("=")[0].strip() for server in self.attach]

    @property
    def tool_limit(self) -> int:
        """`top_k_tools`, with its default applied."""
        if self.top_k_tools is not None:
            return self.top_k_tools
        return 0 if self.is_baseline else DEFAULT_TOP_K

    @property
    def turn_limit(self) -> int:
        """`max_iterations`, with its default applied."""
        limited = self.agent == REACT and not RULES[self.rules].upstream_loop
        return self.max_iterations or (DEFAULT_ITERATIONS if limited else MAX_STEPS)

    @property
    def fault_settings(self) -> FaultSettings | None:
        return None if self.faults is None else FaultSettings(self.faults, self.fault_seed)

    @property
    def episode(self) -> EpisodeSettings:
        return EpisodeSettings(
            rules=self.rules,
            tool_limit=self.tool_limit,
            turn_limit=self.turn_limit,
            timeout_s=self.timeout_s,
            has_model=not self.is_baseline,
            faults=self.fault_settings,
            attach=tuple(self.attach),
        )

    def _check_choices(self) -> None:
        check_capabilities(self.capabilities)
        if self.fault_settings is None and self.fault_seed:
            raise VakraError("--fault-seed has no effect without faults.", "Add --faults PROFILE.")
        if self.agent == REACT and self.model is None:
            raise VakraError("The run has no model.", "Give a model, or an agent that needs none.")
        if self.agent != REACT and self.model is not None:
            raise VakraError(
                f"The agent '{self.agent}' does not take a model.",
                "Give either --agent or --provider and --model.",
            )


class RunOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a run is carried out. These may differ each time it is resumed.

    Attributes:
        concurrency: The most tasks in flight. By default it follows what the model's server can take.
        workers: Processes that play and score tasks. 0 uses this process, or with Ray one for each CPU.
        sample: Stop after this many tasks, drawn fairly from every capability and domain.
        until_ci: Stop once the 95% interval of the accuracy is this narrow, as a fraction.
        max_cost: Stop once the run, over all its attempts, has cost this many US dollars.
        retry_errors: Play again every task that ended in an error. Those that the server failed, or
            whose tools were not available, are played again without it.
        progress: Whether progress is shown on stderr.
    """

    concurrency: int | None = None
    workers: int = 0
    executor: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    sample: int | None = None
    until_ci: float | None = None
    max_cost: float | None = None
    retry_errors: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        if self.executor not in ("local", "ray"):
            raise VakraError(f"There is no executor called '{self.executor}'.", "Choose local or ray.")
        convert_fields(self)
        if self.ray_address and self.executor != "ray":
            raise VakraError("--ray-address has no effect on a local run.", "Add --executor ray.")
        _check_range("--concurrency", self.concurrency, 1, MAX_CONCURRENCY)
        _check_range("--workers", self.workers, 0, MAX_WORKERS)
        _check_range("--sample", self.sample, 1)
        _check_range("--until-ci", self.until_ci, 0.001, 0.999)
        _check_range("--max-cost", self.max_cost, 0.000001)


def _listed(values: object) -> list[object]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [] if values is None else [values]


def _check_range(flag: str, value: float | None, low: float, high: float | None = None) -> None:
    if value is None or (math.isfinite(value) and low <= value and (high is None or value <= high)):
        return
    allowed = f"of at least {low}" if high is None else f"from {low} to {high:,}"
    raise VakraError(f"{flag} cannot be {value}.", f"Give a number {allowed}.")


RUN_FIELDS = tuple(
    name for name in RunSettings.__struct_fields__ if name not in ("agent", "model", "scoring")
)
SCORING_FIELDS = ScoringSettings.__struct_fields__
OPTION_FIELDS = RunOptions.__struct_fields__


def settings_from(values: Mapping[str, Any], agent: str | None, model: ModelSettings | None) -> RunSettings:
    scoring = ScoringSettings(**_picked(values, SCORING_FIELDS))
    return RunSettings(**_picked(values, RUN_FIELDS), agent=agent or REACT, model=model, scoring=scoring)


def options_from(values: Mapping[str, Any]) -> RunOptions:
    return RunOptions(**_picked(values, OPTION_FIELDS))


def _picked(values: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}
