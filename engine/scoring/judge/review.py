"""Asks the judge about the checks that the corrected rules left undecided."""

from collections.abc import Sequence
from typing import Any, Literal

from vakra_engine.scoring.case import Case
from vakra_engine.scoring.gold import excerpt
from vakra_engine.scoring.judge.model import JudgeSession
from vakra_engine.scoring.judge.prompts import own_prompt, sanitized
from vakra_engine.scoring.results import Cell
from vakra_engine.store.records import Check, Outcome

MAX_JUDGED_CHARS = 32_000  # of an answer, of gold's, and of the results together
_MAX_RESULTS = 20
_MAX_TIED = 100
_MAX_HISTORY_CHARS = 4_000
_OUTCOMES: dict[str, Outcome] = {"yes": "pass", "no": "fail", "unsure": "undecided"}


def is_too_long(case: Case) -> bool:
    """Whether either answer is too long to judge. A judge that saw only a part could pass a wrong one."""
    return max(len(case.answer), len(case.reference.answer_json)) > MAX_JUDGED_CHARS


async def judge_refusal(case: Case, judge_session: JudgeSession) -> Check:
    return await _ask("refusal", case, judge_session)


async def judge_answer(case: Case, judge_session: JudgeSession, tied: Sequence[Cell]) -> Check:
    expected = case.reference.expected
    columns = [list(field.cells) for field in expected.fields]
    gold = (
        columns[0] if len(columns) == 1 else list(zip(*columns, strict=True)) if expected.aligned else columns
    )
    ties = list(dict.fromkeys(tied))[:_MAX_TIED] or None
    return await _ask(
        "answer", case, judge_session, gold=gold, tied_with_gold=ties, rows_shown=case.shown_rows
    )


async def judge_grounding(case: Case, judge_session: JudgeSession) -> Check:
    steps = [source.played for source in case.sources[-_MAX_RESULTS:]]
    share = MAX_JUDGED_CHARS // max(1, len(steps))
    results = [
        {"tool": step.call.name, "arguments": sanitized(excerpt(str(step.call.arguments), 500))}
        | {"result": excerpt(step.reply.text, share)}
        for step in steps
    ]
    history = case.reference.history[-_MAX_HISTORY_CHARS:] or None
    check = await _ask("grounding", case, judge_session, earlier_turns=history, results=results)
    is_cut = len(case.sources) > len(steps) or any(len(step.reply.text) > share for step in steps)
    if check.outcome == "fail" and is_cut:
        return Check(
            "grounding", "undecided", f"The judge saw only part of the results. {check.detail}", True
        )
    return check


async def _ask(
    name: Literal["refusal", "answer", "grounding"], case: Case, judge_session: JudgeSession, **material: Any
) -> Check:
    question, answer = case.reference.task.query, sanitized(case.answer)
    label, reason = await judge_session.ask(own_prompt(name, question=question, **material, answer=answer))
    return Check(name, _OUTCOMES[label], reason, judged=True)
