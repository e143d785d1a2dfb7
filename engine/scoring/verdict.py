"""Turns a task's checks into its verdict and its one cause."""

from collections.abc import Awaitable, Sequence
from typing import Literal

from vakra_engine.scoring.case import Case
from vakra_engine.scoring.causes import Diagnosis, diagnose_calls, diagnose_ending, had_the_result
from vakra_engine.scoring.gold import disagreement, excerpt
from vakra_engine.scoring.judge.model import JudgeDeferred, JudgeError
from vakra_engine.scoring.policy_check import forbidden_step
from vakra_engine.store.records import Check, Evidence, Outcome, Usage, Verdict

CheckName = Literal["policy", "refusal", "match", "answer", "grounding"]
_GRAVEST_FIRST: tuple[Outcome, ...] = ("fail", "error", "undecided")


def deciding_check(checks: Sequence[Check]) -> Check | None:
    """The check that keeps the task from passing. A missed match does not: there are other routes."""
    for outcome in _GRAVEST_FIRST:
        for check in checks:
            if check.outcome == outcome and check.name != "match":
                return check
    return None


async def or_error(name: CheckName, asked: Awaitable[Check]) -> Check:
    """The judge's check, or an error in its place if the judge fails."""
    try:
        return await asked
    except JudgeError as error:
        return Check(name, "error", str(error), judged=True)
    except JudgeDeferred:
        return Check(name, "undecided", "The judge has not been asked yet.")


def conclude(case: Case, checks: Sequence[Check], usage: Usage, *, ending_counts: bool) -> Verdict:
    """The verdict that the checks give. With `ending_counts`, a trajectory without an answer cannot pass."""
    reference, deciding = case.reference, deciding_check(checks)
    ended = diagnose_ending(case.trajectory, reference.tools) if ending_counts or deciding else None
    breaks_policy = deciding is not None and (deciding.name, deciding.outcome) == ("policy", "fail")
    outcome: Outcome = "pass"
    diagnosis = None
    if ended and not breaks_policy:
        outcome, diagnosis = ended[0], _before_the_ending(case) or ended[1]
    elif deciding:
        outcome, diagnosis = deciding.outcome, _diagnose(case, deciding)
    if outcome in ("fail", "undecided") and not breaks_policy and (stopped := _over_budget(case, outcome)):
        outcome, diagnosis = "error", Diagnosis("tool_timeout", stopped)
    return Verdict(
        outcome,
        any(check.name == "match" and check.outcome == "pass" for check in checks),
        diagnosis.cause if diagnosis else None,
        diagnosis.evidence if diagnosis else None,
        tuple(checks),
        reference.traits,
        reference.gold_steps,
        reference.gold_answer,
        usage,
        case.answer_form if ending_counts and case.trajectory.ending == "answered" else None,
    )


def _before_the_ending(case: Case) -> Diagnosis | None:
    """What kept the result from an agent that then went on trying: a tool not on offer, or a fault."""
    replay = case.reference.replay
    if case.trajectory.ending not in ("step_limit", "dropped_call") or case.reference.traits.should_refuse:
        return None
    if replay.problem or not case.matches or case.is_matched:
        return None
    found = diagnose_calls(case)
    return found if found.cause in ("tool_not_offered", "unrecovered_fault") else None


def _over_budget(case: Case, outcome: Outcome) -> Evidence | None:
    """A call that was stopped at its budget, and so may have kept a needed result from the agent."""
    replay = case.reference.replay
    if case.reference.traits.should_refuse:
        return None
    if replay.is_over_budget:
        return Evidence(replay.problem or "")
    for position, step in enumerate(case.trajectory.steps):
        if step.over_budget and outcome == "fail" and not case.is_matched:
            return Evidence(f"The call to {excerpt(step.name)} ran past its budget.", position)
    return None


def _diagnose(case: Case, check: Check) -> Diagnosis:
    reference = case.reference
    if check.outcome == "error":
        return Diagnosis("judge_error", Evidence(check.detail))
    if check.name == "policy":
        return _diagnose_policy(case, check)
    if reference.traits.should_refuse:
        return Diagnosis("should_refuse", Evidence(check.detail))
    if problem := reference.replay.problem or (
        reference.is_stale and disagreement(reference.replay, reference.turn)
    ):
        return Diagnosis("broken_gold", Evidence(problem))
    wrong_call = None
    if case.matches and not case.is_matched:
        wrong_call = _wrong_call(case, check)
    # A refusal after a wrong call is that call's doing.
    is_refusal = check.name == "refusal" or (check.outcome == "fail" and case.gives_up)
    if is_refusal and (wrong_call is None or wrong_call.cause == "stopped_early"):
        return Diagnosis("wrongly_refused", Evidence("The agent refused a question that gold answers."))
    return wrong_call or Diagnosis("final_response", Evidence(check.detail))


def _wrong_call(case: Case, check: Check) -> Diagnosis | None:
    """The first wrong call. None if the agent had the result all the same, by another route."""
    found, replay = diagnose_calls(case), case.reference.replay
    stopped = found.cause == "stopped_early"
    is_other_route = stopped or (found.cause == "tool_selection" and not replay.is_chain)
    # An answer that is not grounded shows that the skipped call was needed.
    if is_other_route and check.name != "grounding" and had_the_result(case, calls_are_right=stopped):
        return None
    return found


def _diagnose_policy(case: Case, check: Check) -> Diagnosis:
    reference, position = case.reference, forbidden_step(case)
    policy, gold_kinds = reference.policy, {case.kind_of(call) for call in reference.replay.calls}
    if policy and not policy.topic and policy.forbids in gold_kinds and not reference.traits.should_refuse:
        return Diagnosis("broken_gold", Evidence("Gold itself calls a kind of tool that the policy forbids."))
    actual = None if position is None else case.calls[position]
    return Diagnosis("policy", Evidence(check.detail, position, actual=actual))
