"""Opens the environment for a user's program, with a run's settings, checks and defaults."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypedDict, Unpack

from anyio import to_thread
from anyio.from_thread import start_blocking_portal

from vakra_engine.agents.blocking import Environment
from vakra_engine.agents.protocol import AsyncEnvironment
from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.helpers.event_loop import LOOP_OPTIONS
from vakra_engine.data.rules import RulesName
from vakra_engine.models import ModelSettings, load_environment, open_model
from vakra_engine.runs.plan import Plan, make_plan
from vakra_engine.runs.settings import AnswerStyle, RunOptions, RunSettings, ToolOrder
from vakra_engine.runs.task_runner import open_live_environment
from vakra_engine.scoring.settings import ScoringSettings

_log = logging.getLogger(__name__)


class EnvironmentSettings(TypedDict, total=False):
    """The fields of `RunSettings` that an environment takes."""

    upstream: str | Path | None
    split: str
    capabilities: Sequence[int]
    domains: Sequence[str]
    max_samples_per_domain: int | None
    tasks: Sequence[str]
    failed_in: str | Path | None
    model: ModelSettings | None
    scoring: ScoringSettings
    rules: RulesName
    top_k_tools: int | None
    max_iterations: int | None
    timeout_s: float
    faults: str | None
    fault_seed: int
    attach: Sequence[str]
    answers: AnswerStyle | None
    tool_order: ToolOrder | None
    system_prompt: str | Path | None
    examples: str | Path | None


@contextmanager
def open_environment(
    suite: str | Path | None = None, **settings: Unpack[EnvironmentSettings]
) -> Iterator[Environment]:
    """Open a suite as an environment, for a program without asyncio. Only the cache is written to.

    The settings are those of `RunSettings`. Under `corrected` rules, `answers` is `typed` by default,
    because prose can be undecided and so earn nothing.

    Raises:
        VakraError: The suite or a setting is bad.
    """
    with (
        start_blocking_portal(backend_options=LOOP_OPTIONS) as portal,
        portal.wrap_async_context_manager(aopen_environment(suite, **settings)) as environment,
    ):
        yield Environment(environment, portal.call(asyncio.get_running_loop))


@asynccontextmanager
async def aopen_environment(
    suite: str | Path | None = None, **settings: Unpack[EnvironmentSettings]
) -> AsyncIterator[AsyncEnvironment]:
    """Do what `open_environment` does, on the caller's asyncio loop."""
    load_environment()
    plan = await to_thread.run_sync(_plan, suite, dict(settings), abandon_on_cancel=True)
    async with (
        open_model(plan.settings.model) if plan.settings.model else nullcontext() as model,
        open_live_environment(plan.settings, plan.suite, model) as environment,
    ):
        environment.tasks = tuple(plan.keys)
        yield environment


def _plan(suite: str | Path | None, given: dict[str, Any]) -> Plan:
    known = EnvironmentSettings.__annotations__
    if unknown := given.keys() - known:
        raise VakraError(f"An environment has no setting '{min(unknown)}'.", suggest(min(unknown), known))
    if given.get("answers") is None and given.get("rules", "corrected") == "corrected":
        given["answers"] = "typed"
    plan = make_plan(RunSettings(suite=suite, agent=_caller, **given), RunOptions())
    plan.suite.digests(plan.keys)  # so that a database that is only touched is not taken to have changed
    if without_gold := sum(not plan.suite.has_gold(key) for key in plan.keys):
        _log.warning(
            "%d of the %d tasks have no gold, so they can earn no reward.", without_gold, len(plan.keys)
        )
    return plan


async def _caller(_: object) -> str:
    """Stands for the program that steps the episodes, so that they get the defaults of a user's agent."""
    raise NotImplementedError
