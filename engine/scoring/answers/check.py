"""Step 4 of the corrected rules: does the answer state the gold values, and nothing against them?"""

from collections.abc import Callable, Collection, Mapping, Set
from itertools import chain, takewhile

from msgspec import Struct

from vakra_engine.scoring.answers.absence import excuses
from vakra_engine.scoring.answers.claim import Claim
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.extras import Extras
from vakra_engine.scoring.answers.objections import DOUBTS, Objection
from vakra_engine.scoring.answers.reading import Known, Reading, read_question
from vakra_engine.scoring.answers.refusals import declines, gives_up, says_nothing_is_there
from vakra_engine.scoring.answers.roles import ROLE_DOUBTS
from vakra_engine.scoring.answers.tokens import Key, Phrase, Token, tokenize
from vakra_engine.scoring.answers.verbatim import is_verbatim
from vakra_engine.store.records import Outcome

MAX_ANSWER_CHARS = 500_000
_MAX_NAMED = 3


class Setting(Struct, frozen=True):
    """What an answer is read against, besides gold's values.

    Attributes:
        shown_rows: How far a list must go, where the agent matched gold but was shown only its start.
        arguments: Gives the keys of the values that gold's calls were given.
        terms: Gives the words of gold's tools, arguments and columns.
        known: Gives the values that the agent saw, among those that start with one of the given keys.
    """

    question: str
    shown_rows: int | None = None
    arguments: Callable[[], Collection[Key]] = tuple
    terms: Callable[[], Set[Key]] = set
    known: Callable[[set[Key]], Mapping[Phrase, Known]] | None = None


class AnswerFinding(Struct, frozen=True):
    outcome: Outcome
    detail: str = ""
    remarks: tuple[Token, ...] = ()  # other names and figures in a passing answer
    is_incomplete: bool = False  # all that it gives is gold's, but not all of gold's


def check_answer(answer: str, expected: Expected, setting: Setting) -> AnswerFinding:
    if not answer.strip():
        return AnswerFinding("fail", "The answer is blank.")
    if is_verbatim(answer, expected, setting.shown_rows):
        return AnswerFinding("pass")
    if len(answer) > MAX_ANSWER_CHARS:
        return AnswerFinding("undecided", f"The answer is longer than {MAX_ANSWER_CHARS:,} characters.")
    reading = read(answer, expected, setting)
    if expected.is_nothing and not reading.stated:
        return _check_nothing(answer, reading, setting)
    required = dict.fromkeys(value for column in expected.columns for value in column[: setting.shown_rows])
    missing = [value for value in required if value and value not in reading.stated]
    missing = _less_repeated_subjects(reading, missing)
    if missing or not reading.stated:
        return _check_lacking(answer, reading, missing or list(expected.values))
    return _weigh_doubts(reading, setting)


def read(answer: str, expected: Expected, setting: Setting) -> Reading:
    tokens = _split_lists(tokenize(answer), expected)
    ending = "".join(takewhile(lambda letter: not letter.isalnum(), reversed(answer)))[::-1]
    question = read_question(setting.question)
    reading = Reading(tokens, ending, question, expected, {})
    # Going through the agent's results is most of the work, and a plain answer cannot name any of them.
    known = setting.known({token.key for token in tokens}) if setting.known and not reading.is_plain else None
    return Reading(tokens, ending, question, expected, known) if known else reading


def _split_lists(tokens: list[Token], expected: Expected) -> list[Token]:
    """`101,102` is two numbers where gold has those two and not the whole."""
    if len(expected.values) < 2:
        return tokens
    split = []
    for token in tokens:
        parts = (
            token.text.split(",") if token.kind == "number" and (token.key,) not in expected.values else ()
        )
        if len(parts) > 1 and all(part.isdecimal() and (int(part),) in expected.values for part in parts):
            gaps = [token.gap, *[","] * len(parts)]
            split += [Token("number", int(part), part, gap) for part, gap in zip(parts, gaps, strict=False)]
        else:
            split.append(token)
    return split


def _less_repeated_subjects(reading: Reading, missing: list[Phrase]) -> list[Phrase]:
    """A column that only repeats what the question gave needs no stating of its own."""
    columns = reading.expected.columns
    if not missing or len(columns) < 2:
        return missing
    constant = {column[0] for column in columns if len(set(column)) == 1}
    echoed = {mention.value for mention in reading.mentions if mention.role == "echo"}
    return [value for value in missing if value not in constant or value not in echoed]


def _weigh_doubts(reading: Reading, setting: Setting) -> AnswerFinding:
    extras = Extras(reading, setting.arguments)
    first: Objection | None = None
    claim = Claim(reading, setting.terms)
    roles = (find(claim) for find in ROLE_DOUBTS)
    for doubt in chain(*(find(reading) for find in DOUBTS), extras.doubts(), *roles):
        if doubt.outcome == "fail":
            return AnswerFinding(*doubt)
        first = first or doubt
    return AnswerFinding(*first) if first else AnswerFinding("pass", remarks=tuple(extras.remarks))


def _check_nothing(answer: str, reading: Reading, setting: Setting) -> AnswerFinding:
    symbols = {
        cell.strip() for field in reading.expected.fields for cell in field.cells if isinstance(cell, str)
    }
    is_quoted = any(symbol and symbol in answer for symbol in symbols) and not reading.figures
    has_zero = any(token.key == 0 and not token.is_word for token in reading.tokens)
    if (
        is_quoted
        or says_nothing_is_there(answer, reading.question, is_zero=bool(reading.expected.values))
        or (has_zero and not reading.expected.values)
    ):
        return _weigh_doubts(reading, setting)
    has_claim = any(token.key != 0 for token in reading.figures) or any(
        m.role != "echo" for m in reading.mentions
    )
    if has_claim or declines(answer) or not (symbols or has_zero or reading.loose_keys & {"not", "no"}):
        return AnswerFinding("fail", "Gold is empty, null or 0, and the answer gives something else.")
    return AnswerFinding("undecided", "Gold is empty, null or 0, and the answer does not plainly say so.")


def _check_lacking(answer: str, reading: Reading, missing: list[Phrase]) -> AnswerFinding:
    is_refusal = not reading.stated and not reading.figures and gives_up(answer)
    if not is_refusal and (excuse := next(excuses(reading, missing), None)):
        return AnswerFinding("undecided", excuse)
    named = ", ".join(repr(reading.expected.values[value])[:60] for value in missing[:_MAX_NAMED])
    more = f" and {len(missing) - _MAX_NAMED:,} more" if len(missing) > _MAX_NAMED else ""
    has_rival = any(mention.role == "rival" for mention in reading.mentions)
    return AnswerFinding(
        "fail",
        f"The answer does not state {named}{more}.",
        is_incomplete=bool(reading.stated) and not has_rival,
    )
