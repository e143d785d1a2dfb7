"""The official rules, upstream's accidents included: a match of response texts, then two judges."""

from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING, Any

from vakra_engine._core.matching import same_result
from vakra_engine._core.replay import Replay
from vakra_engine._core.table import Table
from vakra_engine.data.helpers.errors import TaskTooLarge
from vakra_engine.data.records import OPENING_CALL, Call, LargeValue
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.gold import is_retriever, stored_passages
from vakra_engine.scoring.judge.model import JudgeSession
from vakra_engine.scoring.judge.prompts import JudgePrompt, own_prompt, sanitized, without_tags
from vakra_engine.scoring.judge.verdicts import read_first_label, read_verdict
from vakra_engine.scoring.policy_check import PolicyChecker, judge_policy
from vakra_engine.scoring.results import MAX_CHARS_KEPT, passages_of
from vakra_engine.scoring.verdict import or_error
from vakra_engine.store.records import Check
from vakra_engine.tool_runtime.faults import FaultSettings, settled
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.threads import in_thread_if_heavy
from vakra_engine.tool_runtime.toolbox import Toolbox, tools_by_name

if TYPE_CHECKING:
    from vakra_engine.data.upstream.prompts import JudgePrompts

RESPONSES_READ = 20
_MAX_JUDGED_CHARS = 16_000_000  # upstream sends responses whole, and no judge reads this many
_REFUSAL = "i can not answer"
_OWN_WORDING = "Asked in this project's words, as there is no copy of upstream."


async def official_checks(
    toolbox: Toolbox,
    policies: PolicyChecker,
    faults: FaultSettings | None,
    prompts: "JudgePrompts | None",
    case: Case,
    judge_session: JudgeSession | None,
) -> list[Check]:
    checks = await policies.checks(case) if case.trajectory.key.capability_id == 4 else []
    if judge_session and checks and checks[0].outcome == "undecided":
        checks = [await or_error("policy", judge_policy(case, judge_session))]
    if checks and checks[0].outcome in ("fail", "error"):
        return checks
    published = case.reference.turn.calls
    opens_table = bool(published) and published[0].name == OPENING_CALL
    gold = await _responses(toolbox, case, published[opens_table:], is_gold=True)
    calls = [Call(step.name, step.arguments) for step in case.trajectory.steps if step.malformed is None]
    predicted = (await _responses(toolbox, case, calls, faults=faults))[-RESPONSES_READ:]
    domain, weight = case.trajectory.key.domain, sum(reply.weight() for reply in (*gold, *predicted))
    checks.append(await in_thread_if_heavy(domain, weight, lambda: _match_check(gold, predicted)))
    if checks[-1].outcome == "fail":
        checks.append(await or_error("answer", _judge_correctness(case, judge_session, prompts)))
    if checks[-1].outcome == "pass":

        def grounded() -> Awaitable[Check]:
            return or_error("grounding", _judge_groundedness(case, predicted, judge_session, prompts))

        checks.append(await (judge_session.repeated(grounded) if judge_session else grounded()))
    return checks


async def _responses(
    toolbox: Toolbox,
    case: Case,
    calls: Sequence[Call],
    *,
    is_gold: bool = False,
    faults: FaultSettings | None = None,
) -> list[Reply]:
    """Replay calls as upstream does: labels stay unresolved, and gold's searches give stored passages."""
    task, turn = case.reference.task, case.reference.turn
    opened = await toolbox.aopen_task(task, faults, case.trajectory.trial)
    # Upstream lists tools once for a domain, before it switches to any task's table.
    listed = tools_by_name((await toolbox.asession(task.key.capability_id, task.key.domain)).tools)
    searches = [at for at, call in enumerate(calls) if is_retriever(call.name, listed)]
    stored = {at: Reply(value=stored_passages(turn, at)) for at in searches if is_gold and turn.responses}
    replies = (await Replay(calls, listed, known=stored).arun(opened.session.acall)).replies
    kept = settled([call.name for call in calls], replies) if faults else enumerate(replies)
    return ([opened.opening] if opened.opening else []) + [
        Reply(str(passages_of(reply.value))) if task.key.capability_id == 4 and at in searches else reply
        for at, reply in kept
    ]


def _same_text(gold: Reply, other: Reply) -> bool:
    """Whether two replies read the same. Long ones are compared by their start, length and rows."""
    start = gold.head(MAX_CHARS_KEPT)
    if start != other.head(MAX_CHARS_KEPT):
        return False
    if len(start) < MAX_CHARS_KEPT:
        return True
    if gold.length() != other.length():
        return False
    rows, other_rows = gold.columns(), other.columns()
    if rows is None or other_rows is None:
        return gold.text == other.text
    return same_result(Table(rows.names, rows.columns, is_sorted=True), other_rows)


def _match_check(gold: Sequence[Reply], predicted: Sequence[Reply]) -> Check:
    found = sum(any(_same_text(wanted, reply) for reply in predicted) for wanted in gold)
    detail = f"{found} of {len(gold)} gold responses are among the last {RESPONSES_READ}."
    return Check("match", "pass" if found == len(gold) else "fail", detail)


async def _judge_correctness(
    case: Case, judge_session: JudgeSession | None, prompts: "JudgePrompts | None"
) -> Check:
    question, gold = _plain(case.reference.turn.query), _plain(gold_text(case.reference.turn.answer))
    answer = _plain(sanitized(case.trajectory.answer))
    if not gold and not answer:
        return Check("answer", "pass", "Gold and the answer are both empty.")
    if judge_session is None:
        return Check("answer", "undecided", "Without a match, only a judge can pass the answer.")
    if isinstance(case.reference.turn.answer, LargeValue):
        raise TaskTooLarge("Gold's answer is too large to be put to the judge.")
    if prompts is None:
        label, reason = await judge_session.ask(
            own_prompt("answer", question=question, gold=gold, answer=answer)
        )
        reason = f"{_OWN_WORDING} {reason}"
    else:
        text = prompts.correctness.format(question=question, answer=gold, prediction=answer)
        label, reason = await judge_session.ask(JudgePrompt(text), read_verdict)
    return Check("answer", "pass" if label == "yes" else "fail", reason, judged=True)


async def _judge_groundedness(
    case: Case, responses: Sequence[Reply], judge_session: JudgeSession | None, prompts: "JudgePrompts | None"
) -> Check:
    turn, trajectory = case.reference.turn, case.trajectory
    is_idle = not trajectory.steps or trajectory.answer in ("", " ")
    if trajectory.key.capability_id == 4 and is_idle and _REFUSAL in gold_text(turn.answer).lower():
        return Check("grounding", "pass", "Gold refuses, and the prediction has no calls or no answer.")
    if judge_session is None:
        return Check("grounding", "undecided", "Only a judge can say whether the answer is grounded.")
    results = without_tags(" ".join(_plain(_for_judge(reply)) for reply in responses))
    answer = _plain(sanitized(trajectory.answer))
    if prompts is None:
        label, reason = await judge_session.ask(
            own_prompt("grounding", question=turn.query, results=results, answer=answer)
        )
        reason = f"{_OWN_WORDING} {reason}"
    else:
        text = prompts.groundedness.format(doc=f"QUERY: {turn.query} {results}", response=answer)
        label, reason = await judge_session.ask(JudgePrompt(text), read_first_label)
    return Check("grounding", "pass" if label == "yes" else "fail", reason, judged=True)


def gold_text(answer: Any) -> str:
    """Gold as upstream's judge sees it: only the first cell of each row."""
    if isinstance(answer, LargeValue):
        return answer.head(MAX_CHARS_KEPT)
    if not isinstance(answer, list):
        return "" if answer is None else str(answer)
    cells = (cell for row in answer for cell in (row[:1] if isinstance(row, list) else [row]))
    return ", ".join(map(str, cells))


def _for_judge(reply: Reply) -> str:
    text = reply.head(_MAX_JUDGED_CHARS + 1)
    if len(text) > _MAX_JUDGED_CHARS:
        raise TaskTooLarge(f"A response of over {_MAX_JUDGED_CHARS:,} characters cannot be put to the judge.")
    return text


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
