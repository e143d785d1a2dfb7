"""Expands models by settings into the runs of a sweep, and names each by what sets it apart."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.models import ModelSettings
from vakra_engine.models.providers import PROVIDERS
from vakra_engine.runs.agent_identity import code_digest
from vakra_engine.runs.plan import label_of
from vakra_engine.runs.settings import COLLECTIONS, RunOptions, RunSettings, settings_from, with_defaults
from vakra_engine.scoring.settings import ScoringSettings

MAX_RUNS = 256
MODEL_FIELDS = tuple(name for name in ModelSettings.__struct_fields__ if not name.startswith("_"))
VARIABLE = (
    "temperature",
    "context_size",
    "max_output_tokens",
    "reasoning",
    "recover_text_calls",
    "extra_body",
    "rules",
    "top_k_tools",
    "max_iterations",
    "timeout_s",
    "faults",
    "fault_seed",
    "answers",
    "tool_order",
    "system_prompt",
    "examples",
    "agent",
)
_PROMPT_SETTINGS = ("answers", "system_prompt", "examples")
_UNSET = "none"  # TOML has no null


class Grid(Struct, frozen=True):
    """A sweep as flags or a file describe it. Keys are fields of the settings and options."""

    values: dict[str, Any] = {}
    model_values: dict[str, Any] = {}  # for every model that does not give its own
    models: list[dict[str, Any]] = []
    agents: list[str] = []
    vary: dict[str, list[Any]] = {}
    commands: list[str] = []

    def overridden_by(self, other: "Grid") -> "Grid":
        """Merge two grids. `other`'s settings win, even over a single model's; its models replace these."""
        names_agents = other.models or other.agents or other.commands
        own_models = [model | other.model_values for model in self.models]
        fixed = other.values.keys() | other.model_values.keys()
        return Grid(
            self.values | other.values,
            self.model_values | other.model_values,
            other.models if names_agents else own_models,
            other.agents if names_agents else self.agents,
            {name: values for name, values in self.vary.items() if name not in fixed} | other.vary,
            other.commands if names_agents else self.commands,
        )


class Stopping(Struct, frozen=True):
    """The settings that only a sweep has, named as the arguments of `run_sweep`."""

    until_decided: bool = False
    margin: float | None = None


def named_model(name: str, provider: str | None) -> dict[str, Any]:
    """Split `provider/model`, unless a provider is given apart: a model's own name may hold a slash."""
    prefix, slash, rest = name.strip().partition("/")
    if provider is None and slash and prefix.lower() in PROVIDERS:
        return {"provider": prefix.lower(), "model": rest}
    return {"model": name}


def checked(name: str, value: Any, owners: Sequence[type[Struct]], place: str) -> Any:
    """Convert `value` to the type of the field `name` of the first of `owners` to have it."""
    types = {field.name: field.type for owner in reversed(owners) for field in msgspec.structs.fields(owner)}
    types = {known: kind for known, kind in types.items() if not known.startswith("_")}
    if name not in types:
        raise VakraError(f"{place}: there is no setting '{name}'.", suggest(name, types))
    if name in (*COLLECTIONS, "base_urls") and not isinstance(value, list):
        value = [value]
    try:
        return msgspec.convert(
            None if value == _UNSET and name != "judge_temperature" else value, types[name], strict=False
        )
    except (msgspec.ValidationError, UnicodeError) as error:
        raise VakraError(f"{place}: '{name}' has a bad value. {error}.", "Correct it.") from None


def checked_choices(name: str, choices: Sequence[Any], place: str) -> list[Any]:
    if name not in VARIABLE:
        raise VakraError(f"{place}: '{name}' cannot be varied.", suggest(name, VARIABLE))
    if not choices:
        raise VakraError(f"{place}: '{name}' has no values.", "List at least one.")
    if name == "agent":
        return [str(choice) for choice in choices]
    return [checked(name, choice, (RunSettings, ModelSettings), place) for choice in choices]


def checked_value(name: str, value: Any, place: str) -> Any:
    return checked(name, value, (RunSettings, RunOptions, ScoringSettings, ModelSettings, Stopping), place)


def expand(grid: Grid) -> list[RunSettings]:
    """Every model and agent under every combination of the varied settings."""
    agents = len(grid.models) + len(grid.agents) + len(grid.commands)
    if not agents:
        raise VakraError("The sweep has no models.", "Name them with --model, or in a file's `models`.")
    if "agent" in grid.vary and not grid.models:
        raise VakraError("The agent can only be varied for a model.", "List agents without one with --agent.")
    if (count := agents * math.prod(map(len, grid.vary.values()))) > MAX_RUNS:
        raise VakraError(f"The sweep has {count:,} runs, and the limit is {MAX_RUNS}.", "Vary less.")
    combinations = [dict(zip(grid.vary, choice, strict=True)) for choice in product(*grid.vary.values())]
    _check_addresses(grid)
    runs = [
        _run(grid.values, varied, varied.get("agent"), grid.model_values | model)
        for model in grid.models
        for varied in combinations
    ]
    runs += [_run(grid.values, varied, agent, None) for agent in grid.agents for varied in combinations]
    runs += [
        _run(grid.values | {"agent_command": command}, varied, None, None)
        for command in grid.commands
        for varied in combinations
    ]
    return list(dict.fromkeys(runs))  # an agent is the same at every temperature


def labels(runs: Sequence[RunSettings]) -> list[str]:
    described = [(label_of(with_defaults(run)), _described(run)) for run in runs]
    for setting in ("system_prompt", "examples"):
        paths = {own[setting] for _, own in described if own[setting]}
        start = os.path.commonpath([Path(path).parent for path in paths]) if paths else ""
        for _, own in described:
            own[setting] = own[setting] and str(Path(own[setting]).relative_to(start))
    names = []
    for name, own in described:
        rivals = [values for other, values in described if other == name]
        apart = [
            f"{key}={_UNSET if value is None else value}"
            for key, value in own.items()
            if any(r.get(key) != value for r in rivals)
        ]
        names.append(" ".join([name, *apart]))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise VakraError(
            f"The sweep lists {repeated[0]} more than once, with the same settings.",
            "For several servers of one model, give one entry with several base_urls.",
        )
    return names


def _described(run: RunSettings) -> dict[str, Any]:
    own = {name: getattr(run, name) for name in VARIABLE if name not in (*MODEL_FIELDS, "agent")}
    if callable(run.agent):  # functions made by one factory have one name
        own["code"] = code_digest(run)[:6]
    return own | {"trials": run.trials} | (run.model.identity() if run.model else {})


def _run(
    values: Mapping[str, Any], varied: Mapping[str, Any], agent: str | None, model: Mapping[str, Any] | None
) -> RunSettings:
    of_model = {name: value for name, value in varied.items() if name in MODEL_FIELDS}
    merged = {**values, **varied}
    if merged.get("faults") is None and "faults" in varied:
        merged.pop("fault_seed", None)
    if agent == "lexical":  # it reads no prompt, and is in the sweep only as its floor
        merged = {name: value for name, value in merged.items() if name not in _PROMPT_SETTINGS}
    return settings_from(merged, agent, None if model is None else ModelSettings(**{**model, **of_model}))


def _check_addresses(grid: Grid) -> None:
    """Refuse one address or key for several providers, since a server would be sent another's key."""
    default = grid.model_values.get("provider", "ollama")
    for field in ("base_urls", "key_variable"):
        shared = grid.model_values.get(field)
        users = {
            model.get("provider", default) for model in grid.models if model.get(field, shared) == shared
        }
        if shared and len(users) > 1:
            raise VakraError(
                f"One {field.removesuffix('s')} is given for several providers: {', '.join(sorted(users))}.",
                "Give each model its own in a sweep file, or use the providers' variables.",
            )
