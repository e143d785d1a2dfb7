"""Upstream's scorer, accidents included: a match of response texts, then its two judges."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vakra_engine.data.records import OPENING_CALL, Call, GoldTurn
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.gold import is_retriever, stored_passages, tools_by_name
from vakra_engine.scoring.judge.model import JudgeSession
from vakra_engine.scoring.judge.prompts import JudgePrompt, inert, own_prompt, quoted
from vakra_engine.scoring.judge.verdicts import read_first_label, read_verdict
from vakra_engine.scoring.results import passages_of
from vakra_engine.store.records import Check
from vakra_engine.tool_runtime.coercion import coerce_arguments
from vakra_engine.tool_runtime.faults import FaultSettings, settled, with_faults
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import Toolbox

if TYPE_CHECKING:
    from vakra_engine.data.upstream.prompts import JudgePrompts

RESPONSES_READ = 20
_REFUSAL = "i can not answer"
_OWN_WORDING = "Asked in this project's words, as there is no copy of upstream."


async def replay_texts(
    toolbox: Toolbox, case: Case, faults: FaultSettings | None
) -> tuple[list[str], list[str]]:
    """The texts of gold's responses, and of the prediction's last ones."""
    turn, steps = case.reference.turn, case.trajectory.steps
    gold_calls = turn.calls[1:] if turn.calls and turn.calls[0].name == OPENING_CALL else turn.calls
    calls = [Call(step.name, step.arguments) for step in steps if step.malformed is None]
    gold = await _texts(toolbox, case, gold_calls, stored=turn)
    return gold, (await _texts(toolbox, case, calls, faults=faults))[-RESPONSES_READ:]


def check_match(gold: Sequence[str], predicted: Sequence[str]) -> Check:
    missing = sum(text not in predicted for text in gold)
    detail = f"{len(gold) - missing} of {len(gold)} gold responses are among the last {RESPONSES_READ}."
    return Check("match", "fail" if missing else "pass", detail)


async def judge_correctness(
    case: Case, judge_session: JudgeSession | None, prompts: "JudgePrompts | None"
) -> Check:
    question, gold = _plain(case.reference.turn.query), _plain(gold_text(case.reference.turn.answer))
    answer = _plain(quoted(case.trajectory.answer))
    if not gold and not answer:
        return Check("answer", "pass", "Gold and the answer are both empty.")
    if judge_session is None:
        return Check("answer", "undecided", "Without a match, only a judge can pass the answer.")
    if prompts is None:
        label, reason = await judge_session.ask(
            own_prompt("answer", question=question, gold=gold, answer=answer)
        )
        reason = f"{_OWN_WORDING} {reason}"
    else:
        text = prompts.correctness.format(question=question, answer=gold, prediction=answer)
        label, reason = await judge_session.ask(JudgePrompt(text), read_verdict)
    return Check("answer", "pass" if label == "yes" else "fail", reason, judged=True)


async def judge_groundedness(
    case: Case, responses: Sequence[str], judge_session: JudgeSession | None, prompts: "JudgePrompts | None"
) -> Check:
    turn, trajectory = case.reference.turn, case.trajectory
    is_idle = not trajectory.steps or trajectory.answer in ("", " ")
    if trajectory.key.capability_id == 4 and is_idle and _REFUSAL in gold_text(turn.answer).lower():
        return Check("grounding", "pass", "Gold refuses, and the prediction has no calls or no answer.")
    if judge_session is None:
        return Check("grounding", "undecided", "Only a judge can say whether the answer is grounded.")
    results, answer = inert(" ".join(map(_plain, responses))), _plain(quoted(trajectory.answer))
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
    if not isinstance(answer, list):
        return "" if answer is None else str(answer)
    cells = (cell for row in answer for cell in (row[:1] if isinstance(row, list) else [row]))
    return ", ".join(map(str, cells))


async def _texts(
    toolbox: Toolbox,
    case: Case,
    calls: Sequence[Call],
    *,
    stored: GoldTurn | None = None,
    faults: FaultSettings | None = None,
) -> list[str]:
    task = case.reference.task
    session = await toolbox.asession(task.key.capability_id, task.key.domain, task.start)
    # Upstream lists tools once for a domain, before it switches to any task's table.
    listed = tools_by_name((await toolbox.asession(task.key.capability_id, task.key.domain)).tools)
    if faults:
        session = with_faults(session, faults, task.key, case.trajectory.trial)
    opening = [(await session.acall("get_data", {})).text] if task.start else []
    replies = []
    for index, call in enumerate(calls):
        if stored and stored.responses and is_retriever(call.name, listed):
            replies.append(Reply("", value=stored_passages(stored, index)))
        else:
            schema = listed[call.name].input_schema if call.name in listed else None
            replies.append(await session.acall(call.name, coerce_arguments(call.arguments, schema)))
    kept = settled([call.name for call in calls], replies) if faults else enumerate(replies)
    has_retrievers = task.key.capability_id == 4
    return opening + [
        str(passages_of(reply.value))
        if has_retrievers and is_retriever(calls[at].name, listed)
        else reply.text
        for at, reply in kept
    ]


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
