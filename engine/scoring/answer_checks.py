"""Steps 4 and 5 of the corrected rules, for typed and for prose answers: the answer, then its grounding.

Most answers are decided from gold and the agent's results. The database is asked, on a thread, only about the
others.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from vakra_engine._core.distinct import distinct_rows
from vakra_engine.scoring.answers.check import AnswerFinding, check_answer
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.reading import Reading, Setting
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.database_values import DatabaseValues, database_values
from vakra_engine.scoring.grounding import Grounds
from vakra_engine.scoring.observed_values import known_values
from vakra_engine.scoring.results import MAX_ROWS_READ, Cell, Field, count_rows, table_of
from vakra_engine.scoring.ties import find_ranking, may_be_a_tie
from vakra_engine.scoring.typed.compare import Comparison, Ranking, compare_typed
from vakra_engine.store.records import Check
from vakra_engine.tool_runtime.threads import in_thread
from vakra_engine.tool_runtime.toolbox import Toolbox

_MIN_RESTATED_WORDS = 2


class AnswerChecks(NamedTuple):
    checks: list[Check]
    is_bare: bool = True  # a pass needs no review
    tied: Sequence[Cell] = ()  # the values that rank equally with gold's, for the judge


async def check_typed(case: Case, toolbox: Toolbox) -> AnswerChecks:
    if case.typed.refuses:
        return AnswerChecks([Check("answer", "fail")])
    found = await case.compute(_compare_typed)
    if found.outcome == "fail" and await case.compute(may_be_a_tie):

        def compare_with_ties() -> Comparison:
            ranking = find_ranking(case.reference, toolbox)
            return _compare_typed(case, ranking) if ranking else found

        found = await in_thread(case.trajectory.key.domain, compare_with_ties)
    return AnswerChecks(await case.compute(partial(_ground_typed, found=found)))


def _compare_typed(case: Case, ranking: Ranking | None = None) -> Comparison:
    value, question = case.typed.value, case.reference.question
    if shown := case.shown:
        start = [Field(field.name, field.cells[: shown.rows]) for field in shown.expected.fields]
        if compare_typed(value, shown.expected.with_fields(start), question).outcome == "pass":
            return Comparison("pass")
    whole = _whole_gold(case)
    if whole is None:
        return Comparison(
            "fail", "The answer is neither all of gold's rows nor those that the agent was shown."
        )
    found = compare_typed(value, whole, question, ranking)
    return (
        _read_quoted_prose(case, whole, found)
        if found.outcome == "fail" and isinstance(value, str)
        else found
    )


def _read_quoted_prose(case: Case, expected: Expected, failure: Comparison) -> Comparison:
    """A typed text may hold a whole list, a number in letters, or the sentence that prose would have been."""
    text, setting = case.typed.value, Setting(case.reference.task.query)
    finding = check_answer(text, expected, setting)
    if finding.outcome != "pass":
        return failure
    if finding.is_bare and len(expected.values) > 1:
        return Comparison("pass")
    reading = Reading(text, expected, setting)
    is_spelled = finding.is_bare and not expected.has_text and not any(map(str.isdecimal, text))
    if is_spelled or len(reading.loose_keys & reading.question.keys) >= _MIN_RESTATED_WORDS:
        return Comparison("undecided", "The answer may mean gold's values in other words.")
    return failure


def _ground_typed(case: Case, found: Comparison) -> list[Check]:
    reference, answer = case.reference, Check("answer", found.outcome, found.detail)
    if found.outcome == "fail" or reference.answer_only:
        return [answer]
    expected = reference.expected if found.stated is None else reference.expected.with_rows(found.stated)
    grounds = Grounds(reference, case.sources, expected)
    if found.outcome == "undecided":
        return [answer, *grounds.check_any_data()]
    is_gold = found.stated is None or set(found.stated) <= set(reference.expected.rows)
    grounding = Check("grounding", "pass") if is_gold and case.has_gold_results else grounds.check_typed()
    if grounding.outcome == "fail" and not is_gold:  # the results may single out the tie as a whole
        tie = expected.with_rows([*reference.expected.rows, *expected.rows])
        if Grounds(reference, case.sources, tie).check_typed().outcome == "pass":
            grounding = Check("grounding", "pass")
    return [answer, grounding]


def _whole_gold(case: Case) -> Expected | None:
    """All of gold's values, or None if there are more than the answer could list."""
    reference = case.reference
    if not reference.is_cut:
        return reference.expected
    replies = [reference.replay.replies[at] for at in reference.replay.final if reference.replay_gives_answer]
    if replies and max(map(count_rows, replies)) <= len(case.answer):
        return reference.expected_rows(None)
    if len(replies) == len(reference.expected.fields) == 1:
        [column] = table_of(replies[0].value).columns
        if len(distinct := column.take(distinct_rows(column))) <= min(MAX_ROWS_READ, len(case.answer)):
            return reference.expected.with_fields(
                [Field(reference.expected.fields[0].name, distinct.to_list())]
            )
    return None


async def check_prose(case: Case, toolbox: Toolbox) -> AnswerChecks:
    domain = case.trajectory.key.domain
    finding = await case.compute(_read_prose)
    if not finding.is_settled:
        # Gold's own rows may cost a replay, and matter only beside gold's values.
        look_up = partial(database_values, case.reference, toolbox, case.answer, with_rows=finding.has_gold)
        finding = await in_thread(domain, lambda: _read_prose(case, look_up()))
    tied: list[Cell] = []
    if finding.outcome != "pass" and await case.compute(may_be_a_tie):
        tied = await in_thread(domain, lambda: _named_ties(case, toolbox))
    if tied:
        finding = AnswerFinding("undecided", "The answer may give another member of a tie.")
    return AnswerChecks(await case.compute(partial(_ground_prose, finding=finding)), finding.is_bare, tied)


def _read_prose(case: Case, database: DatabaseValues | None = None) -> AnswerFinding:
    reference, shown = case.reference, case.shown
    expected = shown.expected if shown else _whole_gold(case)
    setting = Setting(
        reference.task.query,
        shown and shown.rows,
        lambda: reference.argument_keys,
        lambda: reference.terms,
        partial(known_values, reference, case.sources, database.known if database else {}),
        database.row_numbers if database else (),
        database.schema if database else frozenset(),
    )
    finding = check_answer(case.answer, expected or reference.expected, setting)
    if finding.outcome == "pass" and expected is None:
        return AnswerFinding("undecided", "Gold is too long to read whole. The answer states its first rows.")
    return finding


def _ground_prose(case: Case, finding: AnswerFinding) -> list[Check]:
    reference, answer = case.reference, Check("answer", finding.outcome, finding.detail)
    if finding.outcome == "fail" or reference.answer_only:
        return [answer]
    grounds = Grounds(reference, case.sources, reference.expected)
    if not finding.has_gold:
        return [answer, *grounds.check_any_data()]
    if reference.is_cut and not case.has_gold_results:
        grounding = Check("grounding", "undecided", "Without a match, gold is too long to trace.")
    else:
        grounding = grounds.check(finding.remarks, matched=case.has_gold_results)
    # Whatever an undecided answer says of gold's values, it fails if they are a guess.
    return [answer, grounding] if finding.outcome == "pass" or grounding.outcome == "fail" else [answer]


def _named_ties(case: Case, toolbox: Toolbox) -> list[Cell]:
    """The values tied with gold's, if the answer gives one of them that gold does not have."""
    ranking, expected = find_ranking(case.reference, toolbox), case.reference.expected
    tied = [cell for row in ranking.rows[expected.row_count :] for cell in row] if ranking else []
    if not tied:
        return []
    stated = Reading(case.answer, Expected([Field("", tied)]), Setting(case.reference.task.query)).stated
    return [] if stated.keys() <= expected.values.keys() else tied
