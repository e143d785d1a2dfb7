"""The corrected rules: policy, refusal, match, answer and grounding, then the judge for what is left."""

from collections.abc import Awaitable, Callable
from functools import partial

from vakra_engine.scoring.answers.check import AnswerFinding, Setting, check_answer, read
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.refusals import check_refusal, declines
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.grounding import Grounds
from vakra_engine.scoring.judge import review
from vakra_engine.scoring.judge.model import JudgeSession
from vakra_engine.scoring.matching import holds_gold_columns
from vakra_engine.scoring.observed_values import known_values
from vakra_engine.scoring.policy_check import PolicyChecker, judge_policy
from vakra_engine.scoring.results import MAX_ROWS_READ, Cell, Field, count_rows, fields_of
from vakra_engine.scoring.ties import may_name_a_tie, tied_cells
from vakra_engine.scoring.verdict import deciding_check, or_error
from vakra_engine.store.records import Check
from vakra_engine.tool_runtime.threads import in_thread
from vakra_engine.tool_runtime.toolbox import Toolbox


async def corrected_checks(
    toolbox: Toolbox, policies: PolicyChecker, case: Case, judge_session: JudgeSession | None
) -> list[Check]:
    checks = await policies.checks(case)
    if case.trajectory.ending != "answered" or any(check.outcome == "fail" for check in checks):
        return [*checks, await case.compute(_match_check)]
    checks += await case.compute(_checks_by_program)
    tied: list[Cell] = []
    is_open = any(check.name == "answer" and check.outcome != "pass" for check in checks)
    if is_open and await case.compute(may_name_a_tie):
        tied = await in_thread(case.trajectory.key.domain, lambda: _named_ties(case, toolbox))
    if tied:
        tie = Check("answer", "undecided", "The answer may give another member of a tie.")
        checks = [tie if check.name == "answer" else check for check in checks]
    if judge_session is None or review.is_too_long(case):
        return checks
    return await _judged(case, checks, judge_session, tied)


async def _judged(
    case: Case, checks: list[Check], judge_session: JudgeSession, tied: list[Cell]
) -> list[Check]:
    """Settle the undecided checks in order, until one does not pass."""
    is_open = any(check.name == "answer" and check.outcome == "undecided" for check in checks)
    if is_open and checks[-1].name != "grounding":
        checks.append(Check("grounding", "undecided", "The judge has not passed the answer."))
    questions: dict[str, Callable[[Case, JudgeSession], Awaitable[Check]]] = {
        "policy": judge_policy,
        "refusal": review.judge_refusal,
        "answer": partial(review.judge_answer, tied=tied),
        "grounding": review.judge_grounding,
    }
    while (check := deciding_check(checks)) and check.outcome == "undecided" and not check.judged:
        checks[checks.index(check)] = await or_error(check.name, questions[check.name](case, judge_session))
    return checks


def _checks_by_program(case: Case) -> list[Check]:
    reference, answer = case.reference, case.answer
    if reference.traits.should_refuse:
        given = f"{reference.task.query}\n{reference.policy.text if reference.policy else ''}"
        return [Check("refusal", *check_refusal(answer, given))]
    match = _match_check(case)
    finding = _read_answer(case)
    if finding.outcome == "fail" and declines(answer):
        return [Check("refusal", "fail", "The agent refused a question that gold answers."), match]
    checks = [match, Check("answer", finding.outcome, finding.detail)]
    grounds = Grounds(reference, case.sources)
    matched = case.is_matched and not reference.is_stale
    if finding.outcome == "pass" and reference.is_cut and not matched:
        checks.append(Check("grounding", "undecided", "Without a match, gold is too long to trace."))
    elif finding.outcome == "pass":
        checks.append(grounds.check(finding.remarks, matched=matched))
    elif finding.outcome == "undecided" and grounds.has_nothing:
        checks.append(
            Check("grounding", "fail", "No call gave the agent any data, so its answer is a guess.")
        )
    return checks


def _match_check(case: Case) -> Check:
    found = sum(source is not None for source in case.matches.values())
    detail = f"{found} of the {len(case.matches)} needed gold results are among the agent's."
    return Check("match", "pass" if case.is_matched else "fail", detail)


def _named_ties(case: Case, toolbox: Toolbox) -> list[Cell]:
    """The values tied with gold's, if the answer gives one of them that gold does not have."""
    tied = tied_cells(case.reference, toolbox)
    if not tied:
        return []
    stated = read(case.answer, Expected([Field("", tied)]), Setting(case.reference.task.query)).stated
    return [] if stated.keys() <= case.reference.expected.values.keys() else tied


def _read_answer(case: Case) -> AnswerFinding:
    reference = case.reference
    known = partial(known_values, reference, case.sources)
    shown = case.shown_rows
    expected = reference.expected if shown is None else _in_the_agents_order(case)
    is_partial = reference.is_cut and shown is None
    if is_partial and _could_list_all(case):
        expected, is_partial = reference.expected_rows(None), False
    setting = Setting(
        reference.task.query, shown, lambda: reference.argument_keys, lambda: reference.terms, known
    )
    finding = check_answer(case.answer, expected, setting)
    if finding.outcome == "pass" and is_partial:
        return AnswerFinding("undecided", "Gold is too long to read whole. The answer states its first rows.")
    if finding.is_incomplete and not case.is_matched and holds_gold_columns(reference, case.sources):
        return AnswerFinding(
            "undecided", "The agent reached gold's rows another way, and lists only some of them."
        )
    return finding


def _could_list_all(case: Case) -> bool:
    """Whether the answer has a character for each row of a long gold result."""
    replay = case.reference.replay
    rows = (
        [count_rows(replay.replies[at]) for at in replay.final] if case.reference.replay_gives_answer else []
    )
    return MAX_ROWS_READ < max(rows, default=0) <= len(case.answer)


def _in_the_agents_order(case: Case) -> Expected:
    """Gold's values as a matching agent's tables hold them, since it was shown their first rows."""
    reference = case.reference
    sources = list(dict.fromkeys(source for source in case.matches.values() if source))
    if not reference.replay.is_chain or reference.is_stale:
        return reference.expected
    fields = [field for source in sources for field in fields_of(source.value, MAX_ROWS_READ)]
    if len(sources) > 1 and fields != list(reference.expected.fields) and reference.expected.aligned:
        # Columns fetched apart, in orders of their own, no longer say which cells belong together.
        return reference.expected
    return Expected(fields, aligned=reference.expected.aligned)
