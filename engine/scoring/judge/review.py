"""Asks the judge about what the corrected rules left undecided, and about the prose that they passed."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal

from msgspec import structs

from vakra_engine.scoring.case import Case
from vakra_engine.scoring.gold import excerpt
from vakra_engine.scoring.judge.model import JudgeSession
from vakra_engine.scoring.judge.prompts import own_prompt, sanitized
from vakra_engine.scoring.policy_check import judge_policy
from vakra_engine.scoring.results import Cell
from vakra_engine.scoring.verdict import CheckName, deciding_check, or_error
from vakra_engine.store.records import Check, Outcome

MAX_JUDGED_CHARS = 32_000  # of an answer, of gold's, and of the results together
_MAX_RESULTS = 20
_MAX_TIED = 100
_MAX_HISTORY_CHARS = 4_000
_OUTCOMES: dict[str, Outcome] = {"yes": "pass", "no": "fail", "unsure": "undecided"}
_WORDED = ("answer", "refusal")  # the checks that read the agent's words


async def settle(
    case: Case,
    checks: Sequence[Check],
    judge_session: JudgeSession | None,
    *,
    tied: Sequence[Cell] = (),
    is_bare: bool,
) -> list[Check]:
    """Put the undecided checks to the judge in order, until one does not pass.

    A passed answer is reviewed too, unless it `is_bare`: typed, or nothing but gold's values. A program finds
    the values in a sentence, but cannot tell what the sentence says of them.
    """
    checks = list(checks)
    if judge_session is None or any(check.outcome == "fail" and check.name != "match" for check in checks):
        return checks
    if is_too_long(case):
        return [
            structs.replace(check, detail=f"{check.detail} It is too long for the judge.".lstrip())
            if check.name in _WORDED and not (is_bare and check.outcome == "pass")
            else check
            for check in checks
        ]
    if not is_bare:
        checks = [
            Check(check.name, "undecided", "The judge has not reviewed it.")
            if check.name in _WORDED and check.outcome == "pass"
            else check
            for check in checks
        ]
    is_open = any(check.name == "answer" and check.outcome == "undecided" for check in checks)
    if is_open and all(check.name != "grounding" for check in checks):
        checks.append(Check("grounding", "undecided", "The judge has not passed the answer."))
    questions: dict[str, Callable[[Case, JudgeSession], Awaitable[Check]]] = {
        "policy": judge_policy,
        "refusal": judge_refusal,
        "answer": partial(judge_answer, tied=tied),
        "grounding": judge_grounding,
    }

    async def judged(name: CheckName) -> Check:
        return await or_error(name, questions[name](case, judge_session))

    while (check := deciding_check(checks)) and check.outcome == "undecided" and not check.judged:
        once = partial(judged, check.name)
        checks[checks.index(check)] = await (
            judge_session.repeated(once) if check.name == "grounding" else once()
        )
        if judge_session.is_waiting:
            break
    return checks


def is_too_long(case: Case) -> bool:
    """Whether either answer is too long to judge. A judge that saw only a part could pass a wrong one."""
    return max(len(case.judged_text), len(case.reference.answer_json)) > MAX_JUDGED_CHARS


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
    question, answer = case.reference.task.query, sanitized(case.judged_text)
    label, reason = await judge_session.ask(own_prompt(name, question=question, **material, answer=answer))
    return Check(name, _OUTCOMES[label], reason, judged=True)
