"""Gives each finished trajectory its verdict."""

import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from anyio import to_thread

from vakra_engine._core.table import Table
from vakra_engine.data.records import Gold, Task, TaskKey
from vakra_engine.data.rules import Rules
from vakra_engine.data.suite import Suite
from vakra_engine.scoring import official
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.causes import diagnose_ending
from vakra_engine.scoring.corrected import corrected_checks, match_check, names_one_of
from vakra_engine.scoring.executed_calls import executed_calls, replay_steps
from vakra_engine.scoring.judge import review
from vakra_engine.scoring.judge.model import Judge, JudgeError, JudgeSession, open_judge
from vakra_engine.scoring.policy import PolicyHook
from vakra_engine.scoring.policy_check import ask_hook, check_policy, judge_policy, load_hook
from vakra_engine.scoring.reference import Reference, replay_for_scoring
from vakra_engine.scoring.results import Cell
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.scoring.ties import may_name_a_tie, tied_cells
from vakra_engine.scoring.traits import traits_of
from vakra_engine.scoring.verdict import conclude, deciding_check
from vakra_engine.store.records import Check, Evidence, Traits, Trajectory, Usage, Verdict
from vakra_engine.tool_runtime.faults import FaultSettings
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import Toolbox, ToolsUnavailable

if TYPE_CHECKING:
    from vakra_engine.data.upstream.prompts import JudgePrompts

T = TypeVar("T")

MAX_MEMO_BYTES = 32 * 2**20
_BYTES_PER_REFERENCE = 16 * 2**10
_MAX_INLINE_CHARS = 12_000  # more takes over a few milliseconds, and so goes to a thread
_log = logging.getLogger(__name__)


class Scorer:
    """Scores trajectories on one event loop. Gold is replayed once for a task, within a memory bound."""

    def __init__(
        self,
        suite: Suite,
        toolbox: Toolbox,
        rules: Rules,
        *,
        judge: Judge | None = None,
        policy_hook: PolicyHook | None = None,
        faults: FaultSettings | None = None,
    ) -> None:
        self._suite = suite
        self._toolbox = toolbox
        self._rules = rules
        self._judge = judge
        self._hook = policy_hook
        self._faults = faults
        self._references: OrderedDict[TaskKey, Reference] = OrderedDict()
        self._memo_bytes = 0
        self._reported_policies: set[str] = set()
        self._prompts: JudgePrompts | None = None
        if judge and rules.upstream_scoring and toolbox.upstream:
            self._prompts = toolbox.upstream.judge_prompts
        elif judge and rules.upstream_scoring:
            _log.warning("There is no copy of upstream, so the judge is asked in this project's own words.")

    async def score(
        self, trajectory: Trajectory, replies: Sequence[Reply | None] | None = None, task: Task | None = None
    ) -> Verdict:
        """`replies` are what each step returned in this process. They and `task` only spare work."""
        if trajectory.ending in ("missing", "not_run") or not self._suite.has_gold(trajectory.key):
            return await self._unscored(trajectory)
        try:
            reference = await self._reference(trajectory.key, task)
        except ToolsUnavailable as error:
            return Verdict("error", cause="tool_not_offered", evidence=Evidence(str(error)))
        if replies is None:
            replies = await replay_steps(self._toolbox, reference.task, trajectory, self._faults)
        case = Case(
            reference, trajectory, executed_calls(trajectory, replies, faulty=self._faults is not None)
        )
        judge_session = JudgeSession(self._judge) if self._judge else None
        size = len(trajectory.answer) + len(reference.answer_json) + sum(map(_size, replies))
        is_official = self._rules.upstream_scoring
        checks = await (
            self._official(case, judge_session) if is_official else self._corrected(case, judge_session, size)
        )
        usage = judge_session.usage if judge_session else Usage()
        return await _run(size, lambda: conclude(case, checks, usage, ending_counts=not is_official))

    async def _corrected(self, case: Case, judge_session: JudgeSession | None, size: int) -> list[Check]:
        checks = await self._policy_checks(case)
        if case.trajectory.ending != "answered" or any(check.outcome == "fail" for check in checks):
            return [*checks, await _run(size, lambda: match_check(case))]
        checks += await _run(size, lambda: corrected_checks(case))
        tied = await self._named_ties(case, checks)
        if tied:
            tie = Check("answer", "undecided", "The answer may give another member of a tie.")
            checks = [tie if check.name == "answer" else check for check in checks]
        if judge_session is None or review.is_too_long(case):
            return checks
        if any(check.name == "answer" and check.outcome == "undecided" for check in checks) and (
            checks[-1].name != "grounding"
        ):
            checks.append(Check("grounding", "undecided", "The judge has not passed the answer."))
        return await self._judged(case, checks, judge_session, tied)

    async def _judged(
        self, case: Case, checks: list[Check], judge_session: JudgeSession, tied: list[Cell]
    ) -> list[Check]:
        """Settle the undecided checks in order, until one does not pass."""
        questions: dict[str, Callable[[], Awaitable[Check]]] = {
            "policy": lambda: self._judge_policy(case, judge_session),
            "refusal": lambda: review.judge_refusal(case, judge_session),
            "answer": lambda: review.judge_answer(case, judge_session, tied),
            "grounding": lambda: review.judge_grounding(case, judge_session),
        }
        while (check := deciding_check(checks)) and check.outcome == "undecided" and not check.judged:
            checks[checks.index(check)] = await _or_error(check.name, questions[check.name]())
        return checks

    async def _official(self, case: Case, judge_session: JudgeSession | None) -> list[Check]:
        checks = await self._policy_checks(case) if case.trajectory.key.capability_id == 4 else []
        if judge_session and checks and checks[0].outcome == "undecided":
            checks = [await _or_error("policy", self._judge_policy(case, judge_session))]
        if checks and checks[0].outcome in ("fail", "error"):
            return checks
        gold, predicted = await official.replay_texts(self._toolbox, case, self._faults)
        checks.append(official.check_match(gold, predicted))
        if checks[-1].outcome == "fail":
            checks.append(
                await _or_error("answer", official.judge_correctness(case, judge_session, self._prompts))
            )
        if checks[-1].outcome == "pass":
            asked = official.judge_groundedness(case, predicted, judge_session, self._prompts)
            checks.append(await _or_error("grounding", asked))
        return checks

    async def _policy_checks(self, case: Case) -> list[Check]:
        policy, key = case.reference.policy, case.trajectory.key
        if policy is None:
            return []
        if self._hook:
            task = await to_thread.run_sync(self._suite.task, key)
            if check := await ask_hook(self._hook, case, policy, task):
                return [check]
        if policy.forbids is None and policy.text not in self._reported_policies:
            self._reported_policies.add(policy.text)
            _log.warning(
                "The policy of task %r is not understood, so it needs a judge: %.200r", key.uuid, policy.text
            )
        return [check_policy(case, policy, self._suite.topic(key.domain))]

    async def _judge_policy(self, case: Case, judge_session: JudgeSession) -> Check:
        assert case.reference.policy is not None
        return await judge_policy(case, case.reference.policy, judge_session)

    async def _named_ties(self, case: Case, checks: Sequence[Check]) -> list[Cell]:
        """The values tied with gold's, if an answer that did not pass gives one of them."""
        is_open = any(check.name == "answer" and check.outcome != "pass" for check in checks)
        if not is_open or not may_name_a_tie(case):
            return []

        def search() -> list[Cell]:
            tied = tied_cells(case.reference, self._toolbox)
            return tied if tied and names_one_of(case, tied) else []

        return await to_thread.run_sync(search)

    async def _unscored(self, trajectory: Trajectory) -> Verdict:
        task, gold = await self._read(trajectory.key)
        traits = traits_of(task, gold) if gold else Traits()
        if ended := diagnose_ending(trajectory):
            return Verdict(ended[0], False, *ended[1], traits=traits)
        return Verdict("undecided", evidence=Evidence("This task has no gold, so it cannot be scored."))

    async def _read(self, key: TaskKey, task: Task | None = None) -> tuple[Task, Gold | None]:
        suite = self._suite
        return await _run(
            self._suite.record_bytes(key) // 8, lambda: (task or suite.task(key), suite.gold(key))
        )

    async def _reference(self, key: TaskKey, task: Task | None) -> Reference:
        if reference := self._references.get(key):
            self._references.move_to_end(key)
            return reference
        task, gold = await self._read(key, task)
        assert gold is not None
        replay, statements = await replay_for_scoring(self._toolbox, task, gold)
        size = self._suite.record_bytes(key) // 8
        reference = await _run(size, lambda: Reference(task, gold, replay, statements))
        if key not in self._references:
            self._references[key] = reference
            self._memo_bytes += _BYTES_PER_REFERENCE + reference.weight
        while self._memo_bytes > MAX_MEMO_BYTES:
            self._memo_bytes -= _BYTES_PER_REFERENCE + self._references.popitem(last=False)[1].weight
        return reference


@asynccontextmanager
async def open_scorer(
    suite: Suite,
    toolbox: Toolbox,
    rules: Rules,
    settings: ScoringSettings,
    *,
    faults: FaultSettings | None = None,
) -> AsyncIterator[Scorer]:
    """`faults` are those that the trajectories were played under."""
    hook = load_hook(settings.policy_hook) if settings.policy_hook else None
    async with open_judge(settings) as judge:
        yield Scorer(suite, toolbox, rules, judge=judge, policy_hook=hook, faults=faults)


async def _run(size: int, work: Callable[[], T]) -> T:
    return work() if size <= _MAX_INLINE_CHARS else await to_thread.run_sync(work)


def _size(reply: Reply | None) -> int:
    """The work of reading a reply, counted in characters."""
    value: Any = reply.value if reply else None
    if isinstance(value, Table):
        return len(value) // 8
    return len(reply.text) if reply else 0


async def _or_error(
    name: Literal["policy", "refusal", "match", "answer", "grounding"], asked: Awaitable[Check]
) -> Check:
    try:
        return await asked
    except JudgeError as error:
        return Check(name, "error", str(error), judged=True)
