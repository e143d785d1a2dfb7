"""Runs one task through the environment, or only scores it. Each process has one runner."""

import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Protocol

from anyio import to_thread
from msgspec import Struct

from vakra_engine.agents.endings import TOO_LARGE as TOO_LARGE
from vakra_engine.agents.endings import problem_of
from vakra_engine.agents.environment import EngineAgent, LiveEnvironment, user_agent
from vakra_engine.agents.episode import Timing
from vakra_engine.agents.episode_factory import open_episode_factory
from vakra_engine.agents.lexical import lexical
from vakra_engine.agents.loop_throttle import LoopThrottle
from vakra_engine.agents.oracle import oracle
from vakra_engine.agents.react import react
from vakra_engine.data.records import Task, TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.models import Model
from vakra_engine.runs.settings import REACT, STORED, RunSettings, episode_settings
from vakra_engine.scoring.scorer import open_scorer
from vakra_engine.store.records import Ending, Trajectory, Usage, Verdict
from vakra_engine.store.shown import PackedShown, pack
from vakra_engine.tool_runtime.toolbox import ToolsUnavailable

BASELINE_CONCURRENCY = 32
OWN_AGENT_CONCURRENCY = 8  # each is a process, or probably asks a model whose limits are unknown here
MAX_SCORING_BACKLOG = 256


class Job(Struct, frozen=True):
    """One trial of a task, to be run and scored, or only scored if it comes with its trajectory."""

    key: TaskKey
    trial: int
    large_bytes: int = 0  # the size of its records, if they are large
    task: Task | None = None  # where it has been read already; a large one is read when it starts
    trajectory: Trajectory | None = None


class TaskResult(Struct, frozen=True):
    trajectory: Trajectory
    verdict: Verdict
    shown: PackedShown | None = None
    timings: tuple[Timing, ...] = ()


class Executor(Protocol):
    """Carries out jobs: a `TaskRunner`, or a pool of them in other processes."""

    @property
    def capacity(self) -> int:
        """How many tasks are worth having in flight just now."""

    @property
    def abandoned(self) -> Usage:
        """What was spent on tasks that were cancelled, as far as it is known."""

    async def run(self, job: Job) -> TaskResult: ...


class TaskRunner:
    """Carries out jobs in this process. Without a `concurrency`, it follows what the model can take."""

    def __init__(
        self, environment: LiveEnvironment, agent: EngineAgent | None, concurrency: int | None
    ) -> None:
        self.abandoned = Usage()
        self._environment = environment
        self._agent = agent
        self._concurrency = concurrency

    @property
    def capacity(self) -> int:
        model = self._environment.model
        if self._concurrency or model is None:
            return self._concurrency or OWN_AGENT_CONCURRENCY
        # A task that waits for the judge leaves the model free for another.
        return model.useful_concurrency + min(self._environment.being_scored, MAX_SCORING_BACKLOG)

    async def run(self, job: Job) -> TaskResult:
        if job.trajectory:
            return await self._score(job.trajectory)
        assert self._agent is not None
        task, suite = job.task, self._environment.toolbox.suite
        try:
            task = task or await to_thread.run_sync(suite.task, job.key, abandon_on_cancel=True)
            episode = await self._environment.open(task, job.trial)
        except (*TOO_LARGE, ToolsUnavailable) as error:
            return await self._score(not_started(job.key, job.trial, error, task))
        started = time.time_ns()
        try:
            result = await episode.play(self._agent)
        except BaseException:
            self.abandoned += episode.live.usage
            raise
        timings = (Timing("task", started, time.time_ns()), *episode.live.timings)
        return TaskResult(result.trajectory, result.verdict, pack(episode.shown), timings)

    async def _score(self, trajectory: Trajectory) -> TaskResult:
        return TaskResult(trajectory, (await self._environment.score(trajectory)).verdict)


@asynccontextmanager
async def open_live_environment(
    settings: RunSettings, suite: Suite, model: Model | None
) -> AsyncIterator[LiveEnvironment]:
    most_tools = model.max_tools if model else None
    with open_episode_factory(episode_settings(settings), suite, most_tools) as episodes:
        toolbox, faults = episodes.toolbox, settings.fault_settings
        scoring, defers = settings.scoring, settings._defers_judge
        async with open_scorer(
            suite, toolbox, toolbox.rules, scoring, faults=faults, defers_judge=defers
        ) as scorer:
            yield LiveEnvironment(episodes, scorer, model)


@asynccontextmanager
async def open_task_runner(
    settings: RunSettings, suite: Suite, model: Model | None, concurrency: int | None
) -> AsyncIterator[TaskRunner]:
    if model and not settings.agent_command:
        concurrency = None  # the model's settings have it
    elif concurrency is None:
        concurrency = BASELINE_CONCURRENCY if settings.is_baseline else OWN_AGENT_CONCURRENCY
    async with (
        open_live_environment(settings, suite, model) as environment,
        _open_agent(settings, environment) as agent,
    ):
        yield TaskRunner(environment, agent, concurrency)


def not_started(key: TaskKey, trial: int, error: BaseException, task: Task | None = None) -> Trajectory:
    """The trajectory of a task that could not be read or set up."""
    ending: Ending = "too_large" if isinstance(error, TOO_LARGE) else "not_run"
    query, turn_id = (task.query, task.turn_id) if task else ("", 0)
    return Trajectory(key, trial, query, ending, turn_id=turn_id, error=problem_of(error))


def _open_agent(
    settings: RunSettings, environment: LiveEnvironment
) -> AbstractAsyncContextManager[EngineAgent | None]:
    if settings.agent_command:
        from vakra_engine.agents.command.agent import open_command_agent

        return open_command_agent(settings.agent_command, environment.model)
    return nullcontext(None if settings.agent == STORED else _agent(settings, environment))


def _agent(settings: RunSettings, environment: LiveEnvironment) -> EngineAgent:
    if settings.agent == REACT and (model := environment.model):
        throttle = LoopThrottle()
        return EngineAgent(lambda live, _: react(model, throttle, live))
    if settings.agent == "oracle":
        typed = settings.answers == "typed"
        return EngineAgent(lambda live, _: oracle(environment.toolbox, live, typed=typed))
    if settings.agent == "lexical":
        return EngineAgent(lambda live, _: lexical(live))
    return user_agent(settings.agent)
