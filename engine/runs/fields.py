"""Builds settings and options from one flat table of values, as flags and sweep files give them."""

from collections.abc import Mapping
from typing import Any

from vakra_engine.models import ModelSettings
from vakra_engine.runs.settings import REACT, RunOptions, RunSettings
from vakra_engine.scoring.settings import ScoringSettings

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
