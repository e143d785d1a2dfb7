"""Runs one task: sets it up, lets the agent work and scores the result. Each process has one runner."""

import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol

from anyio import to_thread
from msgspec import Struct, structs

from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.episode_factory import EpisodeFactory, open_episode_factory
from vakra_engine.agents.lexical import lexical
from vakra_engine.agents.loop_throttle import LoopThrottle
from vakra_engine.agents.oracle import oracle
from vakra_engine.agents.react import react
from vakra_engine.agents.user_agent import load_agent, own_agent
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.helpers.event_loop import first_error
from vakra_engine.data.records import Task, TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.models import Model, ModelFailure
from vakra_engine.runs.settings import COMMAND, REACT, STORED, RunSettings, episode_settings
from vakra_engine.scoring.scorer import Scorer, open_scorer
from vakra_engine.store.records import Ending, Evidence, PromptMessage, Step, Trajectory, Usage, Verdict
from vakra_engine.store.shown import PackedShown, Shown, pack
from vakra_engine.tool_runtime.toolbox import Toolbox, ToolsUnavailable

BASELINE_CONCURRENCY = 32
OWN_AGENT_CONCURRENCY = 8  # it probably asks a model of its own, whose limits are unknown here
MAX_SCORING_BACKLOG = 256
MAX_RESPONSE_CHARS = 256_000  # stored of one call's response
MAX_RESPONSES_CHARS = 4_000_000  # of a trajectory's; past that, each keeps `MIN_RESPONSE_CHARS`
MIN_RESPONSE_CHARS = 1_000
MAX_ANSWER_CHARS = 16_000_000
TOO_LARGE = (TaskTooLarge, MemoryError)
_PACKAGE = "vakra_engine."

_Agent = Callable[[LiveEpisode], Awaitable[str]]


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


class Executor(Protocol):
    """Carries out jobs: a `TaskRunner`, or a pool of them in other processes."""

    @property
    def capacity(self) -> int:
        """How many tasks are worth having in flight just now."""

    @property
    def abandoned(self) -> Usage:
        """What was spent on tasks that were cancelled, as far as it is known."""

    async def run(self, job: Job) -> TaskResult: ...


class _End(Struct, frozen=True):
    ending: Ending
    answer: str = ""
    error: str = ""


class TaskRunner:
    """Carries out jobs in this process. `concurrency` is for an agent without a model."""

    def __init__(
        self,
        episodes: EpisodeFactory,
        scorer: Scorer,
        settings: RunSettings,
        model: Model | None,
        concurrency: int,
    ) -> None:
        self.abandoned = Usage()
        self._episodes = episodes
        self._scorer = scorer
        self._agent = None if settings.agent == STORED else _agent(settings, model, episodes.toolbox)
        self._model = model
        self._concurrency = concurrency
        self._being_scored = 0

    @property
    def capacity(self) -> int:
        if self._model is None:
            return self._concurrency
        # A task that waits for the judge leaves the model free for another.
        return self._model.useful_concurrency + min(self._being_scored, MAX_SCORING_BACKLOG)

    async def run(self, job: Job) -> TaskResult:
        if job.trajectory:
            return await self._score(job.trajectory)
        task, suite = job.task, self._episodes.toolbox.suite
        try:
            task = task or await to_thread.run_sync(suite.task, job.key, abandon_on_cancel=True)
            episode = await self._episodes.set_up(task, job.trial)
        except (*TOO_LARGE, ToolsUnavailable) as error:
            return await self._score(not_started(job.key, job.trial, error, task))
        try:
            result = await self._score(_trajectory(episode, await self._act(episode)), episode)
            return structs.replace(result, shown=_shown(episode))
        except BaseException:
            self.abandoned += episode.usage
            raise

    async def _act(self, episode: LiveEpisode) -> _End:
        assert self._agent is not None
        try:
            with episode.step_limit, episode.deadline:
                return _End("answered", await self._agent(episode))
        except ModelFailure as failure:
            return _End(failure.ending, error=str(failure))
        except (Exception, SystemExit) as error:
            if isinstance(first_error(error), TOO_LARGE):
                return _End("too_large", error=_problem(error))
            if isinstance(error, VakraError):
                raise
            return _End("agent_error", error=_described(error))
        if episode.step_limit.cancel_called:
            return _End("step_limit", error=f"No answer after {len(episode.steps):,} calls.")
        return _End("timeout", error=f"No answer within {episode.conditions.timeout_s:g} seconds.")

    async def _score(self, trajectory: Trajectory, episode: LiveEpisode | None = None) -> TaskResult:
        if trajectory.ending == "too_large":
            return _too_large(trajectory, trajectory.error)
        replies = None
        # Upstream's scorer replays the recorded arguments, which are not those that its agent sent.
        if (
            episode
            and episode.conditions.rules.true_schemas
            and len(trajectory.steps) == len(episode.replies)
        ):
            replies = episode.replies
        self._being_scored += 1
        try:
            verdict = await self._scorer.score(trajectory, replies, task=episode.task if episode else None)
        except Exception as error:
            if not isinstance(first_error(error), TOO_LARGE):
                raise
            # The trajectory stays as it is, so that a larger machine can score it again.
            return _too_large(trajectory, _problem(error))
        finally:
            self._being_scored -= 1
        return TaskResult(trajectory, verdict)


@asynccontextmanager
async def open_task_runner(
    settings: RunSettings, suite: Suite, model: Model | None, concurrency: int | None
) -> AsyncIterator[TaskRunner]:
    concurrency = concurrency or (BASELINE_CONCURRENCY if settings.is_baseline else OWN_AGENT_CONCURRENCY)
    most_tools = model.max_tools if model else None
    with open_episode_factory(episode_settings(settings), suite, most_tools) as episodes:
        toolbox, faults = episodes.toolbox, settings.fault_settings
        async with open_scorer(suite, toolbox, toolbox.rules, settings.scoring, faults=faults) as scorer:
            yield TaskRunner(episodes, scorer, settings, model, concurrency)


def not_started(key: TaskKey, trial: int, error: BaseException, task: Task | None = None) -> Trajectory:
    """The trajectory of a task that could not be read or set up."""
    ending: Ending = "too_large" if isinstance(error, TOO_LARGE) else "not_run"
    query, turn_id = (task.query, task.turn_id) if task else ("", 0)
    return Trajectory(key, trial, query, ending, turn_id=turn_id, error=_problem(error))


def _too_large(trajectory: Trajectory, problem: str) -> TaskResult:
    return TaskResult(trajectory, Verdict("error", cause="too_large", evidence=Evidence(problem)))


def _problem(error: BaseException) -> str:
    error = first_error(error)
    return "The task ran out of memory." if isinstance(error, MemoryError) else str(error)


def _agent(settings: RunSettings, model: Model | None, toolbox: Toolbox) -> _Agent:
    name = settings.agent
    if model and name == REACT:
        return partial(react, model, LoopThrottle())
    if name == COMMAND:
        raise VakraError("This version cannot run an agent's command.", "Use --agent.")
    if not isinstance(name, str):
        return partial(own_agent, name)
    baselines: dict[str, _Agent] = {"oracle": partial(oracle, toolbox), "lexical": lexical}
    return baselines.get(name) or partial(own_agent, load_agent(name))


def _trajectory(episode: LiveEpisode, end: _End) -> Trajectory:
    task, notes, steps = episode.task, episode.notes, tuple(_bounded(episode.steps))
    if len(end.answer) > MAX_ANSWER_CHARS:
        problem = f"The answer has {len(end.answer):,} characters, and the limit is {MAX_ANSWER_CHARS:,}."
        end = _End("too_large", error=problem)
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


def _shown(episode: LiveEpisode) -> PackedShown:
    prompt = tuple(PromptMessage(message.role, message.content) for message in episode.prompt)
    return pack(Shown(episode.task.policy, prompt, episode.tools))


def _bounded(steps: list[Step]) -> Iterator[Step]:
    """Cut long responses for the store. Scoring replays the calls, and so has them whole."""
    room = MAX_RESPONSES_CHARS
    for step in steps:
        limit = max(MIN_RESPONSE_CHARS, min(MAX_RESPONSE_CHARS, room))
        room -= min(limit, len(step.response))
        if (left_out := len(step.response) - limit) > 0:
            yield structs.replace(
                step, response=f"{step.response[:limit]} [{left_out:,} more characters not stored]"
            )
        else:
            yield step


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
