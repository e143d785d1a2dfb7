"""Runs tool-calling agents on VAKRA-format suites, scores them by replay and explains their failures.

These names are the whole public API. Each is imported on first use, which keeps the command line fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vakra_engine.agents import Agent as Agent
    from vakra_engine.agents import Episode as Episode
    from vakra_engine.agents.blocking import Environment as Environment
    from vakra_engine.agents.blocking import SyncEpisode as SyncEpisode
    from vakra_engine.agents.protocol import AsyncEnvironment as AsyncEnvironment
    from vakra_engine.agents.protocol import AsyncEpisode as AsyncEpisode
    from vakra_engine.agents.protocol import EpisodeResult as EpisodeResult
    from vakra_engine.audit import audit_suite as audit_suite
    from vakra_engine.data.helpers.errors import VakraError as VakraError
    from vakra_engine.data.records import TaskKey as TaskKey
    from vakra_engine.forge.settings import Source as Source
    from vakra_engine.forge.suites import forge_suite as forge_suite
    from vakra_engine.models import ModelFailure as ModelFailure
    from vakra_engine.models import ModelReply as ModelReply
    from vakra_engine.models import ModelSettings as ModelSettings
    from vakra_engine.reports.compare import compare_runs as compare_runs
    from vakra_engine.reports.export import export_runs as export_runs
    from vakra_engine.reports.results import StoredResult as StoredResult
    from vakra_engine.reports.results import read_results as read_results
    from vakra_engine.reports.summary import build_report as build_report
    from vakra_engine.reports.training import export_chat as export_chat
    from vakra_engine.reports.training import export_preferences as export_preferences
    from vakra_engine.runs import Predictions as Predictions
    from vakra_engine.runs import RunOptions as RunOptions
    from vakra_engine.runs import RunResult as RunResult
    from vakra_engine.runs import RunSettings as RunSettings
    from vakra_engine.runs import ScoreOptions as ScoreOptions
    from vakra_engine.runs import arun as arun
    from vakra_engine.runs import run as run
    from vakra_engine.runs import score_predictions as score_predictions
    from vakra_engine.runs import score_run as score_run
    from vakra_engine.runs.environment import aopen_environment as aopen_environment
    from vakra_engine.runs.environment import open_environment as open_environment
    from vakra_engine.runs.sweep import run_sweep as run_sweep
    from vakra_engine.scoring.policy import PolicyCase as PolicyCase
    from vakra_engine.scoring.settings import ScoringSettings as ScoringSettings
    from vakra_engine.store.records import ModelTurn as ModelTurn
    from vakra_engine.store.records import Usage as Usage
    from vakra_engine.tool_runtime.toolbox import open_tools as open_tools

_NAMES_BY_MODULE = {
    "agents": ("Agent", "Episode"),
    "agents.blocking": ("Environment", "SyncEpisode"),
    "agents.protocol": ("AsyncEnvironment", "AsyncEpisode", "EpisodeResult"),
    "audit": ("audit_suite",),
    "data.helpers.errors": ("VakraError",),
    "data.records": ("TaskKey",),
    "forge.settings": ("Source",),
    "forge.suites": ("forge_suite",),
    "models": ("ModelFailure", "ModelReply", "ModelSettings"),
    "reports.compare": ("compare_runs",),
    "reports.export": ("export_runs",),
    "reports.results": ("StoredResult", "read_results"),
    "reports.summary": ("build_report",),
    "reports.training": ("export_chat", "export_preferences"),
    "runs.environment": ("aopen_environment", "open_environment"),
    "runs.predictions": ("Predictions", "score_predictions"),
    "runs.rescoring": ("ScoreOptions", "score_run"),
    "runs": ("RunOptions", "RunResult", "RunSettings", "arun", "run"),
    "scoring.policy": ("PolicyCase",),
    "scoring.settings": ("ScoringSettings",),
    "store.records": ("ModelTurn", "Usage"),
    "runs.sweep": ("run_sweep",),
    "tool_runtime.toolbox": ("open_tools",),
}

# Hidden from type checkers, which would otherwise accept any misspelled name.
if not TYPE_CHECKING:
    __all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
