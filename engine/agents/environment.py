"""The environment: opens episodes, and scores each when it is finished. Runs play their tasks through it."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from vakra_engine.agents.conversations import Conversations
from vakra_engine.agents.endings import TOO_LARGE, End, end_by, problem_of, trajectory_of
from vakra_engine.agents.episode import LiveEpisode, StepLimitReached
from vakra_engine.agents.episode_factory import EpisodeFactory
from vakra_engine.agents.protocol import Agent, EpisodeResult, Messages, Tools
from vakra_engine.agents.user_agent import CheckedEpisode, load_agent, own_agent
from vakra_engine.data.helpers.errors import VakraError, first_error
from vakra_engine.data.records import Task, TaskKey
from vakra_engine.models import Model, ModelReply
from vakra_engine.models.scheduling.lanes import leave_lane
from vakra_engine.scoring.scorer import Scorer
from vakra_engine.scoring.verdict import deciding_check
from vakra_engine.store.records import Evidence, ModelTurn, Step, Trajectory, Verdict
from vakra_engine.store.shown import Shown
from vakra_engine.tool_runtime.threads import in_thread_if_heavy

_OVER = "The episode is over, so this call was not made."


class EngineAgent:
    """An agent that is part of the engine, and so is given the live episode as well as the checked one."""

    def __init__(self, work: Callable[[LiveEpisode, CheckedEpisode], Awaitable[str]]) -> None:
        self.work = work


class LiveEnvironment:
    """Implements `AsyncEnvironment`."""

    def __init__(self, episodes: EpisodeFactory, scorer: Scorer, model: Model | None) -> None:
        self.tasks: tuple[TaskKey, ...] = ()  # a run lists its own
        self.toolbox = episodes.toolbox
        self.model = model
        self.being_scored = 0
        self._episodes = episodes
        self._scorer = scorer

    async def open(self, task: TaskKey | Task, trial: int = 0) -> "ScoredEpisode":
        if not isinstance(task, Task):
            task = await self._read(task)
        if not isinstance(trial, int) or trial < 0:
            raise VakraError(f"The trial cannot be {trial!r}.", "Trials are numbered from 0.")
        return ScoredEpisode(self, await self._episodes.set_up(task, trial))

    async def _read(self, key: TaskKey) -> Task:
        if not isinstance(key, TaskKey):
            raise VakraError(
                f"{key!r} does not name a task.",
                "Give one of the environment's `tasks`, or TaskKey(capability_id, domain, uuid).",
            )
        suite = self.toolbox.suite
        suite.check_unchanged(key)
        return await in_thread_if_heavy(key.domain, suite.record_bytes(key) // 8, partial(suite.task, key))

    async def score(self, trajectory: Trajectory, live: LiveEpisode | None = None) -> EpisodeResult:
        """Score a trajectory. Its episode, if that was played here, spares the replay."""
        if trajectory.ending == "too_large":
            return _result(trajectory, _too_large(trajectory.error))
        replies = None
        # Upstream's scorer replays the recorded arguments, which are not those that its agent sent.
        if live and live.conditions.rules.true_schemas and len(trajectory.steps) == len(live.replies):
            replies = live.replies
        self.being_scored += 1
        try:
            verdict = await self._scorer.score(trajectory, replies, task=live.task if live else None)
        except Exception as error:
            if not isinstance(first_error(error), TOO_LARGE):
                raise
            # The trajectory stays as it is, so that a larger machine can score it again.
            verdict = _too_large(problem_of(error))
        finally:
            self.being_scored -= 1
        return _result(trajectory, verdict)


class ScoredEpisode(CheckedEpisode):
    """Implements `AsyncEpisode`."""

    def __init__(self, environment: LiveEnvironment, live: LiveEpisode) -> None:
        super().__init__(live, Conversations(environment.model, live))
        live.is_stepped = True
        self.live = live
        self._environment = environment
        self._is_finished = False

    @property
    def done(self) -> bool:
        return self._is_finished or self.live.interruption is not None

    @property
    def shown(self) -> Shown:
        """The task as the model, or else the agent, was given it."""
        return Shown(self.task.policy, self._conversations.opening or self.prompt, self.tools)

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Step:
        self._check_open()
        try:
            if self.live.interruption is None:
                return await super().call(name, arguments)
        except (StepLimitReached, *TOO_LARGE):
            pass  # `finish` gives it as the cause
        return Step(str(name), {}, _OVER, failed=True)

    async def ask(self, messages: Messages, tools: Tools | None = None) -> ModelReply:
        self._check_open()
        try:
            if self.live.interruption is None:
                return await super().ask(messages, tools)
        except StepLimitReached:
            pass
        return ModelReply(ModelTurn())  # without calls, it ends the caller's loop

    async def finish(self, answer: str) -> EpisodeResult:
        if not isinstance(answer, str):
            raise VakraError(
                f"The answer must be text, not {type(answer).__name__}.",
                "Give a value as a typed answer: 'ANSWER: ' and its JSON.",
            )
        self._close()
        async with self.live.calling:  # a call in flight is part of the episode
            interruption = self.live.interruption
        return await self._score(end_by(interruption, self.live) if interruption else End("answered", answer))

    async def play(self, agent: Agent | EngineAgent) -> EpisodeResult:
        if not isinstance(agent, EngineAgent):
            agent = user_agent(agent)
        self._close()
        return await self._score(await self._end_of(agent))

    async def _end_of(self, agent: EngineAgent) -> End:
        live = self.live
        live.is_stepped = False
        try:
            with live.scope, live.deadline:
                if live.interruption is None:
                    answer = await agent.work(live, CheckedEpisode(live, self._conversations))
                    if live.interruption is None:
                        return End("answered", answer)
        except (Exception, SystemExit) as error:
            return end_by(live.interruption or error, live, self._conversations.last_failure)
        if live.interruption:
            return end_by(live.interruption, live)
        return End("timeout", error=f"No answer within {live.conditions.timeout_s:g} seconds.")

    async def _score(self, end: End) -> EpisodeResult:
        leave_lane()  # or a slow judge would keep the model's slot idle
        if (count := self._conversations.count) > 1:
            self.live.notes.append(f"The turns are of {count:,} conversations. The prompt is the first's.")
        return await self._environment.score(trajectory_of(self.live, end), self.live)

    def _close(self) -> None:
        self._check_open()
        self._is_finished = True

    def _check_open(self) -> None:
        if self._is_finished:
            raise VakraError("This episode is finished.", "Open another to try its task again.")


def user_agent(given: str | Agent) -> EngineAgent:
    agent = load_agent(given)
    return EngineAgent(lambda _, episode: own_agent(agent, episode))


def _too_large(problem: str) -> Verdict:
    return Verdict("error", cause="too_large", evidence=Evidence(problem))


def _result(trajectory: Trajectory, verdict: Verdict) -> EpisodeResult:
    policies = [check for check in verdict.checks if check.name == "policy"]
    policy = (deciding_check(policies) or policies[0]).outcome if policies else None
    reward = float(verdict.outcome == "pass")
    return EpisodeResult(reward, verdict.matched, policy, verdict.cause, verdict, trajectory)
