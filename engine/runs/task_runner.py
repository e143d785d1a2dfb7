"""Plays and scores one task at a time. Each process of a run has one player."""

import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Protocol

from msgspec import Struct

from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.episode_factory import EpisodeFactory, open_episode_factory
from vakra_engine.agents.lexical import lexical
from vakra_engine.agents.loop_throttle import LoopThrottle
from vakra_engine.agents.oracle import oracle
from vakra_engine.agents.react import react
from vakra_engine.agents.user_agent import load_agent, own_agent
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import first_error
from vakra_engine.data.records import Task
from vakra_engine.data.suite import Suite
from vakra_engine.models import Model, ModelFailure
from vakra_engine.runs.settings import RunSettings
from vakra_engine.scoring.scorer import Scorer, open_scorer
from vakra_engine.store.records import Ending, Trajectory, Usage, Verdict
from vakra_engine.tool_runtime.toolbox import Toolbox, ToolsUnavailable

BASELINE_CONCURRENCY = 32
OWN_AGENT_CONCURRENCY = 8  # it probably asks a model of its own, whose limits are unknown here
MAX_SCORING_BACKLOG = 256
_PACKAGE = "vakra_engine."

_Agent = Callable[[LiveEpisode], Awaitable[str]]


class TaskResult(Struct, frozen=True):
    trajectory: Trajectory
    verdict: Verdict


class Executor(Protocol):
    """A player, or several in other processes."""

    @property
    def capacity(self) -> int:
        """How many tasks are worth having in flight just now."""

    @property
    def abandoned(self) -> Usage:
        """What was spent on tasks that were cancelled, as far as it is known."""

    async def play(self, task: Task, trial: int) -> TaskResult: ...


class _End(Struct, frozen=True):
    ending: Ending
    answer: str = ""
    error: str = ""


class TaskRunner:
    def __init__(
        self, episodes: EpisodeFactory, agent: _Agent, scorer: Scorer, model: Model | None, concurrency: int
    ) -> None:
        self.abandoned = Usage()
        self._episodes = episodes
        self._agent = agent
        self._scorer = scorer
        self._model = model
        self._concurrency = concurrency
        self._being_scored = 0

    @property
    def capacity(self) -> int:
        if self._model is None:
            return self._concurrency
        # A task that waits for the judge leaves the model free for another.
        return self._model.useful_concurrency + min(self._being_scored, MAX_SCORING_BACKLOG)

    async def play(self, task: Task, trial: int) -> TaskResult:
        try:
            episode = await self._episodes.set_up(task, trial)
        except ToolsUnavailable as error:
            not_run = Trajectory(
                task.key, trial, task.query, "not_run", turn_id=task.turn_id, error=str(error)
            )
            return TaskResult(not_run, await self._scorer.score(not_run))
        try:
            trajectory = _trajectory(episode, await self._act(episode))
            return TaskResult(trajectory, await self._score(trajectory, episode))
        except BaseException:
            self.abandoned += episode.usage
            raise

    async def _act(self, episode: LiveEpisode) -> _End:
        try:
            with episode.step_limit, episode.deadline:
                return _End("answered", await self._agent(episode))
        except ModelFailure as failure:
            return _End(failure.ending, error=str(failure))
        except VakraError:
            raise
        except (Exception, SystemExit) as error:
            return _End("agent_error", error=_described(error))
        if episode.step_limit.cancel_called:
            return _End("step_limit", error=f"No answer after {len(episode.steps):,} calls.")
        return _End("timeout", error=f"No answer within {episode.conditions.timeout_s:g} seconds.")

    async def _score(self, trajectory: Trajectory, episode: LiveEpisode) -> Verdict:
        # Upstream's scorer replays the recorded arguments, which are not those that its agent sent.
        live = episode.conditions.rules.true_schemas and len(trajectory.steps) == len(episode.replies)
        self._being_scored += 1
        try:
            return await self._scorer.score(trajectory, episode.replies if live else None, task=episode.task)
        finally:
            self._being_scored -= 1


@asynccontextmanager
async def open_task_runner(
    settings: RunSettings, suite: Suite, model: Model | None, concurrency: int | None
) -> AsyncIterator[TaskRunner]:
    """`concurrency` is for an agent without a model."""
    async with AsyncExitStack() as stack:
        episodes = stack.enter_context(
            open_episode_factory(settings.episode, suite, model.max_tools if model else None)
        )
        toolbox = episodes.toolbox
        scorer = await stack.enter_async_context(
            open_scorer(suite, toolbox, toolbox.rules, settings.scoring, faults=settings.fault_settings)
        )
        default = BASELINE_CONCURRENCY if settings.is_baseline else OWN_AGENT_CONCURRENCY
        yield TaskRunner(
            episodes, _agent(settings.agent, model, toolbox), scorer, model, concurrency or default
        )


def _agent(name: str, model: Model | None, toolbox: Toolbox) -> _Agent:
    if model:
        return partial(react, model, LoopThrottle())
    baselines: dict[str, _Agent] = {"oracle": partial(oracle, toolbox), "lexical": lexical}
    return baselines.get(name) or partial(own_agent, load_agent(name))


def _trajectory(episode: LiveEpisode, end: _End) -> Trajectory:
    task, notes, steps = episode.task, episode.notes, tuple(episode.steps)
    if steps and end.ending != "answered" and not episode.conditions.rules.keeps_partial_trajectory:
        notes, steps = [*notes, f"The calls made before the end ({len(steps):,}) were discarded."], ()
    return Trajectory(
        task.key,
        episode.trial,
        task.query,
        end.ending,
        end.answer,
        steps,
        turn_id=task.turn_id,
        turns=tuple(episode.turns),
        offered=episode.offered,
        notes=tuple(notes),
        error=end.error,
        usage=episode.usage,
        duration_s=episode.deadline.elapsed_s,
    )


def _described(error: BaseException) -> str:
    from vakra_engine.models.credentials import Scrubber, keys_in_environment

    error = first_error(error)
    frames = list(traceback.walk_tb(error.__traceback__))
    # The first code that is not the engine's is the agent's, and its last line there says most.
    foreign = [frame for frame, _ in frames if not frame.f_globals.get("__name__", "").startswith(_PACKAGE)]
    own = [each for each in frames if not foreign or each[0].f_globals is foreign[0].f_globals]
    place = f" ({own[-1][0].f_code.co_filename}, line {own[-1][1]})" if own else ""
    # A client library may quote the request that failed, key and all.
    return Scrubber(keys_in_environment(), ()).error(f"{type(error).__name__}: {error}{place}")
