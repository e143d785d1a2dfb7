"""The corrected rules: policy, refusal, match, answer and grounding, then the judge for what is left."""

from vakra_engine.scoring.answer_checks import AnswerChecks, check_prose, check_typed
from vakra_engine.scoring.answers.refusals import check_refusal, declines
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.judge import review
from vakra_engine.scoring.judge.model import JudgeSession
from vakra_engine.scoring.policy_check import PolicyChecker
from vakra_engine.store.records import Check
from vakra_engine.tool_runtime.toolbox import Toolbox

_MAX_PLAIN_REFUSAL_WORDS = 6


async def corrected_checks(
    toolbox: Toolbox, policies: PolicyChecker, case: Case, judge_session: JudgeSession | None
) -> list[Check]:
    checks = await policies.checks(case)
    if case.trajectory.ending != "answered" or any(check.outcome == "fail" for check in checks):
        return [*checks, await case.compute(_match_check)]
    if case.reference.traits.should_refuse:
        found = await case.compute(_check_refusal)
        checks += found.checks
    else:
        match = await case.compute(_match_check)
        found = await (check_typed if case.answer_form == "typed" else check_prose)(case, toolbox)
        if found.checks[0].outcome == "fail" and (case.typed.refuses or declines(case.judged_text)):
            checks += [Check("refusal", "fail", "The agent refused a question that gold answers."), match]
        else:
            checks += [match, *found.checks]
    return await review.settle(case, checks, judge_session, tied=found.tied, is_bare=found.is_bare)


def _check_refusal(case: Case) -> AnswerChecks:
    reference, typed = case.reference, case.typed
    given = f"{reference.task.query}\n{reference.policy.text if reference.policy else ''}"
    if typed.form != "typed":
        is_bare = len(case.answer.split()) <= _MAX_PLAIN_REFUSAL_WORDS
        return AnswerChecks([Check("refusal", *check_refusal(case.answer, given))], is_bare)
    text = typed.value if isinstance(typed.value, str) else ""
    if typed.refuses or text.upper() == "REFUSE":
        return AnswerChecks([Check("refusal", "pass")])
    if case.gives_up:
        return AnswerChecks([Check("refusal", *check_refusal(text, given))], is_bare=False)
    return AnswerChecks([Check("refusal", "fail", "Gold refuses, and the agent answered.")])


def _match_check(case: Case) -> Check:
    found = sum(source is not None for source in case.matches.values())
    detail = f"{found} of the {len(case.matches)} needed gold results are among the agent's."
    return Check("match", "pass" if case.is_matched else "fail", detail)
