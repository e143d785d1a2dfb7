"""A run's settings and options, with their defaults and limits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from vakra_engine.agents.episode_factory import EpisodeSettings
from vakra_engine.agents.offers import can_share
from vakra_engine.agents.protocol import Agent
from vakra_engine.agents.user_agent import BASELINES
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.field_types import convert_fields
from vakra_engine.data.records import check_capabilities
from vakra_engine.data.rules import RULES, RulesName, rules_named
from vakra_engine.models.settings import ModelSettings, with_upstream_defaults
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.store.info import PromptFile
from vakra_engine.tool_runtime.faults import FaultSettings

if TYPE_CHECKING:
    AnyPath = str | Path
    AgentOrName = str | Agent
else:
    AnyPath = str  # any path is accepted, and kept as absolute text so that settings can be stored
    AgentOrName = Any  # msgspec cannot check a function

REACT = "react"
COMMAND = "command"  # the agent of a run that has an `agent_command`
STORED = "stored"  # in place of an agent, where trajectories exist already and are only scored
MAX_STEPS = 10_000
MAX_TRIALS = 1_000
MAX_CONCURRENCY = 100_000
MAX_WORKERS = 1_024
COLLECTIONS = ("capabilities", "domains", "attach", "tasks")
PATHS = ("suite", "upstream", "system_prompt", "examples", "failed_in")

AnswerStyle = Literal["typed", "prose"]
ToolOrder = Literal["shared", "ranked"]


class Defaults(Struct, frozen=True):
    """The values of the settings that a user leaves unset."""

    top_k_tools: int = 128
    max_iterations: int = 30
    answers: AnswerStyle = "prose"
    tool_order: ToolOrder = "ranked"
    upstream_model: bool = True  # upstream's default model, temperature and context size
    tracks_agent_code: bool = False


# Every set of defaults that runs have begun with, oldest first. To change a default, add a set: a run
# records the number of its own and is resumed with it. A new setting's default in `Defaults` is what
# runs did before the setting existed.
DEFAULTS = {
    1: Defaults(),
    2: Defaults(answers="typed", tool_order="shared", upstream_model=False, tracks_agent_code=True),
}


class RunSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds everything that can change a result. A run can only be resumed with the same settings.

    Attributes:
        suite: The suite's folder. By default, where `vakra pull` put the dataset.
        upstream: A copy of upstream's repository, for its endpoints, descriptions and prompts.
        capabilities: Empty for all that the suite has. So is `domains`.
        agent: `react` (which drives `model`), `oracle`, `lexical`, or your own, as an async function or as
            `module:name`. Yours may be given a `model`, which it asks through its episode.
        scoring: The judge, and your own policy check.
        top_k_tools: The most tools offered for one task; 0 offers all. By default 128, or all
            for `oracle` and `lexical`.
        max_iterations: The most model turns for one task. By default 30 for a run with a `model`
            under `corrected` rules. An agent that records no turns uses one for each call.
        timeout_s: The deadline for one task. Waiting for the model's server does not count.
        faults: The name of a fault profile.
        attach: MCP servers that supply a domain's tools, each as `DOMAIN=COMMAND` or `DOMAIN=URL`.
        seed: Fixes the order of work, and so which tasks a sample holds.
        answers: `typed` has the agent end with an `ANSWER:` line. It is the default for a run with a
            `model` under `corrected` rules, and `prose` for any other.
        tool_order: `shared`, the default under `corrected` rules, lays out tools so that questions share
            a prefix. `ranked` puts each question's best first.
        system_prompt: A file of further instructions for the agent. `examples` is one of worked examples.
        agent_command: A command that is started for each task, in place of `agent`.
        tasks: The uuids of the only tasks to run.
        failed_in: A run's folder. Only the tasks that did not pass there are run.
    """

    suite: AnyPath | None = None
    upstream: AnyPath | None = None
    split: str = "train"
    capabilities: Sequence[int] = ()
    domains: Sequence[str] = ()
    max_samples_per_domain: int | None = None
    agent: AgentOrName = REACT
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
    answers: AnswerStyle | None = None
    tool_order: ToolOrder | None = None
    system_prompt: AnyPath | None = None
    examples: AnyPath | None = None
    agent_command: str | None = None
    tasks: Sequence[str] = ()
    failed_in: AnyPath | None = None
    # The two files are read once, when the run is planned: workers and later tasks get the same text.
    _system_prompt: PromptFile | None = None
    _examples: PromptFile | None = None
    _defers_judge: bool = False  # the judge works later, since it would swap with a model on its server

    def __post_init__(self) -> None:
        for name in PATHS:
            if isinstance(path := getattr(self, name), str | PathLike):
                force_setattr(self, name, str(Path(path).expanduser().resolve()))
        if self.agent_command is not None and self.agent == REACT:
            force_setattr(self, "agent", COMMAND)
        for name in COLLECTIONS:
            force_setattr(self, name, _listed(getattr(self, name)))
        if isinstance(self.rules, str):
            rules_named(self.rules)
        if isinstance(self.model, str):
            raise VakraError("A model is more than its name.", f"Give ModelSettings(model={self.model!r}).")
        convert_fields(self)
        for name in COLLECTIONS:
            force_setattr(self, name, tuple(sorted(set(getattr(self, name)))))
        self._check_choices()
        self._check_agent()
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
        return with_defaults(self).top_k_tools or 0

    @property
    def turn_limit(self) -> int:
        """`max_iterations`, with its default applied."""
        return with_defaults(self).max_iterations or MAX_STEPS

    @property
    def fault_settings(self) -> FaultSettings | None:
        return None if self.faults is None else FaultSettings(self.faults, self.fault_seed)

    def _check_choices(self) -> None:
        check_capabilities(self.capabilities)
        if self.fault_settings is None and self.fault_seed:
            raise VakraError("--fault-seed has no effect without faults.", "Add --faults PROFILE.")
        if self.answers == "typed" and RULES[self.rules].upstream_scoring:
            raise VakraError(
                "The official rules keep upstream's prompts, and do not read an ANSWER: line.",
                "Leave out --answers typed, or use --rules corrected.",
            )

    def _check_agent(self) -> None:
        if not (isinstance(self.agent, str) or callable(self.agent)):
            raise VakraError("RunSettings.agent has a bad value.", "Give a name or an async function.")
        if self.agent_command is not None and self.agent != COMMAND:
            raise VakraError("The run has two agents.", "Give either --agent or --agent-command.")
        if self.agent == COMMAND and not (self.agent_command or "").strip():
            raise VakraError("The agent's command is empty.", "Give it with --agent-command.")
        if self.agent == "lexical" and (self.system_prompt or self.examples):
            raise VakraError(
                "The lexical agent reads no prompt.", "Leave out --system-prompt and --examples."
            )
        if self.agent == REACT and self.model is None:
            raise VakraError("The run has no model.", "Give a model, or an agent that needs none.")
        if self.is_baseline and self.model is not None:
            raise VakraError(
                f"The agent '{self.agent}' does not take a model.",
                "Give either --agent or --provider and --model.",
            )


class RunOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a run is carried out. These may differ each time it is resumed.

    Attributes:
        concurrency: The most tasks in flight. By default it follows what the model's server can take.
        workers: Processes that run and score tasks. 0 uses this process, or with Ray one for each CPU.
        sample: Stop after this many tasks, drawn fairly from every capability and domain.
        until_ci: Stop once the 95% interval of the accuracy is this narrow, as a fraction.
        max_cost: Stop once the run, over all its attempts, has cost this many US dollars.
        retry_errors: Run again every task that ended in an error. Those that the server failed, or
            whose tools were not available, are run again without it.
        progress: Whether progress is shown on stderr.
        trace_endpoint: An OTLP/HTTP address, such as Phoenix's, that is sent a trace of each task.
        trace_project: The project that the traces are filed under.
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
    trace_endpoint: str | None = None
    trace_project: str = "enterprise-benchmark"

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


def with_defaults(settings: RunSettings, number: int | None = None) -> RunSettings:
    """Fill in what was left unset from that set of `DEFAULTS`, by default the newest."""
    defaults = DEFAULTS[number or max(DEFAULTS)]
    as_upstream = RULES[settings.rules].upstream_loop
    if as_upstream:
        defaults = DEFAULTS[1]  # no later default touches `official`
    has_model = settings.model is not None
    values = {
        "top_k_tools": 0 if settings.is_baseline else defaults.top_k_tools,
        "max_iterations": defaults.max_iterations if has_model and not as_upstream else MAX_STEPS,
        "answers": defaults.answers if has_model else "prose",
        "tool_order": defaults.tool_order if can_share(settings.top_k_tools) else "ranked",
    }
    unset: dict[str, Any] = {name: each for name, each in values.items() if getattr(settings, name) is None}
    if settings.model and defaults.upstream_model:
        unset["model"] = with_upstream_defaults(settings.model)
    return replace(settings, **unset) if unset else settings


def episode_settings(settings: RunSettings) -> EpisodeSettings:
    settings = with_defaults(settings)
    return EpisodeSettings(
        answers=settings.answers or "prose",
        tool_order=settings.tool_order or "ranked",
        system_prompt=settings._system_prompt,
        examples=settings._examples,
        rules=settings.rules,
        tool_limit=settings.tool_limit,
        turn_limit=settings.turn_limit,
        timeout_s=settings.timeout_s,
        has_model=not settings.is_baseline,
        faults=settings.fault_settings,
        attach=tuple(settings.attach),
    )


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
    name
    for name in RunSettings.__struct_fields__
    if name not in ("agent", "model", "scoring") and not name.startswith("_")
)
SCORING_FIELDS = ScoringSettings.__struct_fields__
OPTION_FIELDS = RunOptions.__struct_fields__


def settings_from(values: Mapping[str, Any], agent: str | None, model: ModelSettings | None) -> RunSettings:
    """Build settings from one flat table of values, as flags and sweep files give them."""
    scoring = ScoringSettings(**_picked(values, SCORING_FIELDS))
    return RunSettings(**_picked(values, RUN_FIELDS), agent=agent or REACT, model=model, scoring=scoring)


def options_from(values: Mapping[str, Any]) -> RunOptions:
    return RunOptions(**_picked(values, OPTION_FIELDS))


def _picked(values: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}
