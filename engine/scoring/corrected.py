"""Steps 2 to 5 of the corrected rules, as far as a program can take them."""

from functools import partial

from vakra_engine.scoring.answers.check import AnswerFinding, Setting, check_answer, read
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.refusals import check_refusal, declines
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.grounding import Grounds
from vakra_engine.scoring.matching import holds_gold_columns
from vakra_engine.scoring.observed_values import known_values, rows_shown
from vakra_engine.scoring.results import Cell, Field, fields_of
from vakra_engine.store.records import Check


def corrected_checks(case: Case) -> list[Check]:
    reference, answer = case.reference, case.answer
    if reference.traits.should_refuse:
        given = f"{reference.task.query}\n{reference.policy.text if reference.policy else ''}"
        return [Check("refusal", *check_refusal(answer, given))]
    match = match_check(case)
    finding = _read_answer(case)
    if finding.outcome == "fail" and declines(answer):
        return [Check("refusal", "fail", "The agent refused a question that gold answers."), match]
    checks = [match, Check("answer", finding.outcome, finding.detail)]
    grounds = Grounds(reference, case.sources)
    if finding.outcome == "pass":
        checks.append(grounds.check(finding.remarks, matched=case.is_matched and not reference.is_stale))
    elif finding.outcome == "undecided" and grounds.has_nothing:
        checks.append(
            Check("grounding", "fail", "No call gave the agent any data, so its answer is a guess.")
        )
    return checks


def match_check(case: Case) -> Check:
    found = sum(source is not None for source in case.matches.values())
    detail = f"{found} of the {len(case.matches)} needed gold results are among the agent's."
    return Check("match", "pass" if case.is_matched else "fail", detail)


def shown_rows(case: Case) -> int | None:
    return rows_shown(case.reference, case.matches, case.trajectory.steps) if case.is_matched else None


def names_one_of(case: Case, cells: list[Cell]) -> bool:
    """Whether the answer gives one of these values that gold does not have."""
    rivals = Expected([Field("", cells)])
    stated = read(case.answer, rivals, Setting(case.reference.task.query)).stated
    return not stated.keys() <= case.reference.expected.values.keys()


def _read_answer(case: Case) -> AnswerFinding:
    reference = case.reference
    known = partial(known_values, reference, case.sources)
    shown = shown_rows(case)
    expected = reference.expected if shown is None else _in_the_agents_order(case)
    setting = Setting(
        reference.task.query, shown, lambda: reference.argument_keys, lambda: reference.terms, known
    )
    finding = check_answer(case.answer, expected, setting)
    if finding.is_incomplete and not case.is_matched and holds_gold_columns(reference, case.sources):
        return AnswerFinding(
            "undecided", "The agent reached gold's rows another way, and lists only some of them."
        )
    return finding


def _in_the_agents_order(case: Case) -> Expected:
    """Gold's values as a matching agent's tables hold them, since it was shown their first rows."""
    reference = case.reference
    sources = list(dict.fromkeys(source for source in case.matches.values() if source))
    if not reference.replay.is_chain or reference.is_stale:
        return reference.expected
    fields = [field for source in sources for field in fields_of(source.value)]
    if len(sources) > 1 and fields != list(reference.expected.fields) and reference.expected.aligned:
        # Columns fetched apart, in orders of their own, no longer say which cells belong together.
        return reference.expected
    return Expected(fields, aligned=reference.expected.aligned)
