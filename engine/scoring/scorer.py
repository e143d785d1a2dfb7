"""Gives each finished trajectory its verdict, by the procedure of `corrected` or `official`."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path

from cachetools import LRUCache
from msgspec import structs

from vakra_engine.data.records import Task, TaskKey
from vakra_engine.data.rules import Rules
from vakra_engine.data.suite import Suite
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.causes import diagnose_ending, wrong_argument
from vakra_engine.scoring.corrected import corrected_checks
from vakra_engine.scoring.executed_calls import executed_calls, replay_steps
from vakra_engine.scoring.gold import traits_of
from vakra_engine.scoring.judge.model import Judge, JudgeSession, open_judge
from vakra_engine.scoring.official import official_checks
from vakra_engine.scoring.policy_check import PolicyChecker
from vakra_engine.scoring.reference import Reference, load_reference, read_records
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.scoring.verdict import conclude
from vakra_engine.store.records import Evidence, Traits, Trajectory, Usage, Verdict
from vakra_engine.tool_runtime.faults import FaultSettings
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.threads import in_thread_if_heavy
from vakra_engine.tool_runtime.toolbox import Toolbox, ToolsUnavailable

MAX_MEMO_BYTES = 32 * 2**20
_log = logging.getLogger(__name__)


class Scorer:
    """Scores trajectories on one event loop. Gold is replayed once for a task, within a memory bound."""

    def __init__(
        self,
        toolbox: Toolbox,
        rules: Rules,
        policies: PolicyChecker,
        judge: Judge | None,
        faults: FaultSettings | None,
    ) -> None:
        self._toolbox = toolbox
        self._rules = rules
        self._judge = judge
        self._faults = faults
        self._references: LRUCache[TaskKey, Reference] = LRUCache(MAX_MEMO_BYTES, attrgetter("weight"))
        self._checks = partial(corrected_checks, toolbox, policies)
        if rules.upstream_scoring:
            prompts = toolbox.upstream.judge_prompts if judge and toolbox.upstream else None
            if judge and not prompts:
                _log.warning(
                    "There is no copy of upstream, so the judge is asked in this project's own words."
                )
            self._checks = partial(official_checks, toolbox, policies, faults, prompts)

    async def score(
        self, trajectory: Trajectory, replies: Sequence[Reply | None] | None = None, task: Task | None = None
    ) -> Verdict:
        """Give a trajectory its verdict.

        `replies` are what each step returned in this process. They and `task` only spare work.
        """
        if trajectory.ending in ("missing", "not_run") or not self._toolbox.suite.has_gold(trajectory.key):
            return await self._unscored(trajectory)
        try:
            reference = await self._reference(trajectory.key, task)
        except ToolsUnavailable as error:
            return Verdict("error", cause="tool_not_offered", evidence=Evidence(str(error)))
        if replies is None:
            replies = await replay_steps(self._toolbox, reference.task, trajectory, self._faults)
        played = await in_thread_if_heavy(
            trajectory.key.domain,
            sum(reply.weight() for reply in replies if reply),
            partial(executed_calls, trajectory, replies, faulty=self._faults is not None),
        )
        case = Case(reference, trajectory, played)
        judge_session = JudgeSession(self._judge) if self._judge else None
        checks = await self._checks(case, judge_session)
        usage = judge_session.usage if judge_session else Usage()
        ending_counts = not self._rules.upstream_scoring
        verdict = await case.compute(
            partial(conclude, checks=checks, usage=usage, ending_counts=ending_counts)
        )
        evidence = verdict.evidence if verdict.cause == "tool_selection" else None
        if evidence and (found := await wrong_argument(self._toolbox, case, evidence)):
            verdict = structs.replace(verdict, cause=found.cause, evidence=found.evidence)
        if judge_session and judge_session.is_waiting:
            return structs.replace(verdict, awaits_judge=True)
        return verdict

    async def _unscored(self, trajectory: Trajectory) -> Verdict:
        task, gold = await read_records(self._toolbox.suite, trajectory.key)
        traits = traits_of(task, gold) if gold else Traits()
        if ended := diagnose_ending(trajectory):
            return Verdict(ended[0], False, *ended[1], traits=traits)
        return Verdict("undecided", evidence=Evidence("This task has no gold, so it cannot be scored."))

    async def _reference(self, key: TaskKey, task: Task | None) -> Reference:
        reference = self._references.get(key)
        if reference is None:
            reference = await load_reference(self._toolbox, key, task)
            if reference.weight <= MAX_MEMO_BYTES:
                self._references[key] = reference
        return reference


@asynccontextmanager
async def open_scorer(
    suite: Suite,
    toolbox: Toolbox,
    rules: Rules,
    settings: ScoringSettings,
    *,
    faults: FaultSettings | None = None,
    defers_judge: bool = False,
) -> AsyncIterator[Scorer]:
    """Open a scorer and its judge. `faults` are those that the trajectories were played under.

    With `defers_judge` the judge is not opened, and each verdict that needs it has `awaits_judge`.
    """
    if settings.policy_judge_path:
        from vakra_engine.scoring.judge.upstream_policy import UpstreamPolicyJudge

        policies: PolicyChecker = UpstreamPolicyJudge(suite, Path(settings.policy_judge_path), rules)
    else:
        policies = PolicyChecker(suite, settings.policy_hook)
    async with open_judge(settings, is_deferred=defers_judge) as judge:
        yield Scorer(toolbox, rules, policies, judge, faults)
