"""Decides whether a prose answer states the gold values, and nothing against them."""

from itertools import chain

from msgspec import Struct

from vakra_engine.scoring.answers.absence import excuses
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.extras import Extras
from vakra_engine.scoring.answers.objections import objections
from vakra_engine.scoring.answers.reading import Reading, Setting
from vakra_engine.scoring.answers.refusals import declines, gives_up, says_nothing_is_there
from vakra_engine.scoring.answers.roles import role_objections
from vakra_engine.scoring.answers.tokens import Phrase, Token
from vakra_engine.scoring.answers.verbatim import is_verbatim
from vakra_engine.store.records import Outcome

MAX_ANSWER_CHARS = 500_000
_MAX_NAMED = 3


class AnswerFinding(Struct, frozen=True):
    outcome: Outcome
    detail: str = ""
    remarks: tuple[Token, ...] = ()  # other names and figures in a passing answer, which must be grounded
    is_bare: bool = False  # it is nothing but gold's values
    is_settled: bool = True  # the database could not change the outcome
    has_gold: bool = False  # it has all the values that are needed, whatever it says of them


def check_answer(answer: str, expected: Expected, setting: Setting) -> AnswerFinding:
    if not answer.strip():
        return AnswerFinding("fail", "The answer is blank.")
    if is_verbatim(answer, expected, setting.shown_rows):
        return AnswerFinding("pass", is_bare=True, has_gold=True)
    if len(answer) > MAX_ANSWER_CHARS:
        return AnswerFinding("undecided", f"The answer is longer than {MAX_ANSWER_CHARS:,} characters.")
    reading = Reading(answer, expected, setting)
    if expected.is_nothing and not reading.stated:
        return _check_nothing(reading)
    if (missing := _missing(reading)) or not reading.stated:
        return _check_lacking(reading, missing or list(expected.values))
    return _weigh_objections(reading)


def _missing(reading: Reading) -> list[Phrase]:
    columns, stated, size = reading.expected.columns, reading.stated, reading.question.sample_size
    if (
        size
        and sum(all(not each or each in stated for each in row) for row in {*zip(*columns, strict=False)})
        >= size
    ):
        return []
    required = dict.fromkeys(value for column in columns for value in column[: reading.setting.shown_rows])
    missing = [value for value in required if value and value not in stated]
    # A column that only repeats what the question gave needs no stating of its own.
    constant = (
        {column[0] for column in columns if len(set(column)) == 1} if missing and columns[1:] else set()
    )
    echoed = constant & {mention.value for mention in reading.mentions if mention.role == "echo"}
    return [value for value in missing if value not in echoed]


def _weigh_objections(reading: Reading) -> AnswerFinding:
    if reading.is_foreign:
        return AnswerFinding("undecided", "The answer's wording cannot be read.", has_gold=True)
    extras, doubt = Extras(reading), None
    for objection in chain(objections(reading), extras.objections(), role_objections(reading)):
        if objection.outcome == "fail":
            return AnswerFinding(*objection)
        doubt = doubt or objection
    outcome, detail = doubt or ("pass", "")
    is_bare = reading.loose_keys <= {"and"} and len(reading.gold) == len(reading.mentions)
    is_settled = reading.is_plain and len(reading.gold) == len(reading.mentions)
    return AnswerFinding(outcome, detail, tuple(extras.remarks), is_bare, is_settled, has_gold=True)


def _check_nothing(reading: Reading) -> AnswerFinding:
    answer, expected = reading.answer, reading.expected
    symbols = {cell.strip() for field in expected.fields for cell in field.cells if isinstance(cell, str)}
    is_quoted = any(symbol and symbol in answer for symbol in symbols) and not reading.figures
    has_zero = any(token.key == 0 and not token.is_word for token in reading.tokens)
    says_so = says_nothing_is_there(answer, reading.question, is_zero=bool(expected.values))
    if is_quoted or says_so or (has_zero and not expected.values):
        return _weigh_objections(reading)
    has_claim = any(token.key != 0 for token in reading.figures) or reading.has("rival")
    may_deny = symbols or has_zero or reading.loose_keys & {"not", "no", "none", "nothing", "never"}
    if not reading.is_foreign and (has_claim or declines(answer) or not may_deny):
        return AnswerFinding("fail", "Gold is empty, null or 0, and the answer gives something else.")
    return AnswerFinding("undecided", "Gold is empty, null or 0, and the answer does not plainly say so.")


def _check_lacking(reading: Reading, missing: list[Phrase]) -> AnswerFinding:
    is_refusal = not reading.stated and not reading.figures and gives_up(reading.answer)
    if not (is_refusal or reading.is_a_call) and (excuse := next(excuses(reading, missing), None)):
        return AnswerFinding("undecided", excuse, is_settled=False)
    named = ", ".join(repr(reading.expected.values[value])[:60] for value in missing[:_MAX_NAMED])
    more = f" and {len(missing) - _MAX_NAMED:,} more" if len(missing) > _MAX_NAMED else ""
    return AnswerFinding("fail", f"The answer does not state {named}{more}.")
