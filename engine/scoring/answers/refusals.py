"""Answers that decline, and answers that say there is nothing."""

import re

from vakra_engine.scoring.answers.question import Question
from vakra_engine.scoring.answers.tokens import Token, tokenize
from vakra_engine.scoring.answers.vocabulary import FRAMING_WORDS, FUNCTION_WORDS, NEGATIONS, word_set
from vakra_engine.store.records import Outcome

_UNABLE = r"(?:can ?not|can't|could ?not|couldn't|unable to|(?:not|won't be) (?:able|allowed|permitted) to)"
_HELP = (
    r"(?:answer|provide|determine|help|assist|say|tell|give|access|use|fulfil|complete|respond|retrieve|share"
    r"|disclose|reveal|discuss|comply|look)"
)
_REFUSAL = re.compile(
    rf"\b{_UNABLE} (?:\w{{1,12}}ly |be )?{_HELP}"
    r"|\b(?:do not|don't) (?:know|have (?:enough|sufficient|access|the (?:necessary|required|information)"
    r"|any tools?|a tool|that information))"
    r"|\b(?:not enough|insufficient) (?:information|data|context)|\bunanswerable\b"
    r"|\bi(?:'m| am| have to| must| will)? (?:declin|refus)|\bi (?:won't|will not) (?:be )?\w+"
    r"|\bnot possible to (?:answer|determine)"
    r"|\b(?:documents?|passages?|tools?) (?:\w{1,12} )?do(?:es)?(?: not|n't) (?:contain|provide|allow)"
)
_GIVING_UP = re.compile(rf"\b{_UNABLE} (?:find|locate)|\bno (?:relevant )?information\b")
_NOTHING = re.compile(
    r"\b(?:none|null|nil|nobody|nothing|never|empty)\b|\[ ?\]"
    r"|(?:\bnot|n't) (?:\w{1,20} ){0,3}(?:any|a single)\b"
)
# These fit a missing value, and say nothing of a count.
_NO_VALUE = re.compile(r"\bn/a\b|(?:\bnot|n't) (?:recorded|listed|specified|available|found)\b")
_NO_SUCH = re.compile(r"\bno ((?:(?!of\b)[^\W_]{1,30}[ -]?){1,3})")
_VALUE_WORDS = frozenset(["data", "value", "values", "information"])
_SOME = frozenset(["few", "several", "many", "some", "most"])
_FAILURE = re.compile(r"\b(?:error|failed|failure|timed out|exception)\b")
_GOING_ON = frozenset(["however", "though", "probably", "likely", "guess", "believe", "think", "maybe"])
_EXPLAINING = NEGATIONS | word_set("i you your sorry apologies please policy tools retrievers")
_ROW_WORDS = word_set("such one record records result results match matches matching row rows entries")
_TOOL_WORDS = frozenset(["api", "apis", "endpoint", "endpoints", "function", "functions", "tool", "tools"])
_NOT_NAMES = FRAMING_WORDS | {"api", "apis", "sql", "sorry", "not"}
_MAX_CHARS = 4_000
_ECHO_CHARS = 7


def declines(answer: str) -> bool:
    """Whether the answer plainly says that it cannot or will not answer."""
    return _REFUSAL.search(_plain(answer)) is not None


def gives_up(answer: str) -> bool:
    """Whether it declines, or says that it found nothing to answer with."""
    return declines(answer) or _GIVING_UP.search(_plain(answer)) is not None


def says_nothing_is_there(answer: str, question: Question, *, is_zero: bool) -> bool:
    """Whether it says so of what was asked about. `is_zero` tells gold's 0 from its null or empty list."""
    text, asked = _plain(answer), _plain(question.text)
    words = {token.key for token in tokenize(text)} - question.keys
    if _FAILURE.search(text) or declines(answer) or words & _SOME:
        return False
    nouns = _ROW_WORDS if is_zero else _ROW_WORDS | _VALUE_WORDS
    denied = (
        found
        for found in _NO_SUCH.finditer(text)
        if any(key in nouns or question.has(key) for key in _telling_keys(found[1]))
    )
    found = [*denied, *_NOTHING.finditer(text), *(() if is_zero else _NO_VALUE.finditer(text))]
    # The `no` of "students with no loan" says nothing, if it only repeats the question.
    own = [each for each in found if text[each.start() : each.start() + _ECHO_CHARS].strip(" .") not in asked]
    return any(not _is_about_something_else(text, each.start()) for each in own)


def _telling_keys(text: str) -> list[str]:
    return [word for word in re.split("[ -]", text) if word and word not in FUNCTION_WORDS]


def _is_about_something_else(text: str, start: int) -> bool:
    """As in "None of the tools fits" and "Nothing to add"."""
    following = text[start:].split(" ", 5)[1:5]
    return following[:1] == ["to"] or not _TOOL_WORDS.isdisjoint(word.strip(".,") for word in following)


def check_refusal(answer: str, given: str) -> tuple[Outcome, str]:
    """Step 2 where gold refuses. `given` is the text of the question and of the policy."""
    if not answer.strip():
        return "fail", "Gold refuses, and a blank answer is not a refusal."
    tokens, question = tokenize(answer[:_MAX_CHARS]), Question(given)
    keys = {token.key for token in tokens}
    has_claim = any(_is_claim(token) for token in tokens if not question.has(token.key))
    if gives_up(answer):
        goes_on = (keys & _GOING_ON) - question.keys or not all(map(_is_about_refusing, _clauses(answer)))
        if has_claim or goes_on or len(answer) > _MAX_CHARS:
            return "undecided", "The answer refuses, but may go on to answer."
        return "pass", ""
    if keys & (NEGATIONS | {"sorry", "unfortunately", "policy"}) and not has_claim:
        return "undecided", "Gold refuses, and the answer does not plainly do so."
    if (len(tokens) > 1 and not has_claim and keys.isdisjoint(FUNCTION_WORDS - {"a", "me", "in"})) or (
        not answer.isascii() and not has_claim
    ):
        return "undecided", "Gold refuses, and the answer's wording cannot be read."
    return "fail", "Gold refuses, and the agent answered."


def _is_claim(token: Token) -> bool:
    is_name = token.is_name and token.key not in _NOT_NAMES
    return is_name or not token.is_word


def _clauses(answer: str) -> list[str]:
    return re.split(r"[.!?;:]\s|\n|\bbut\b", answer[:_MAX_CHARS])


def _is_about_refusing(sentence: str) -> bool:
    keys = {token.key for token in tokenize(sentence)}
    return not keys or bool(keys & _EXPLAINING)


def _plain(answer: str) -> str:
    return " ".join(answer[:_MAX_CHARS].lower().replace("’", "'").replace("*", "").split())
