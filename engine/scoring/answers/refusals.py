"""Answers that decline, and answers that say there is nothing."""

import re

from vakra_engine.scoring.answers.reading import Question
from vakra_engine.scoring.answers.tokens import Token, tokenize
from vakra_engine.scoring.answers.vocabulary import FRAMING_WORDS, NEGATIONS
from vakra_engine.store.records import Outcome

_UNABLE = r"(?:can ?not|can't|could ?not|couldn't|unable to|(?:not|won't be) (?:able|allowed|permitted) to)"
_HELP = r"(?:answer|provide|determine|help|assist|say|tell|give|access|use|fulfil|complete|respond|retrieve)"
_REFUSAL = re.compile(
    rf"\b{_UNABLE} (?:\w{{1,12}}ly |be )?{_HELP}"
    r"|\b(?:do not|don't) (?:know|have (?:enough|sufficient|access|the (?:necessary|required|information)"
    r"|any tools?|a tool|that information))"
    r"|\b(?:not enough|insufficient) (?:information|data|context)|\bunanswerable\b|\bmust decline\b"
    r"|\bnot possible to (?:answer|determine)"
    r"|\b(?:documents?|passages?|tools?) (?:\w{1,12} )?do(?:es)?(?: not|n't) (?:contain|provide|allow)"
)
_GIVING_UP = re.compile(rf"\b{_UNABLE} (?:find|locate)|\bno (?:relevant )?information\b")
_NOTHING = re.compile(
    r"\b(?:none|null|nil|nobody|nothing|never|empty|n/a)\b|\[ ?\]|\bno (?!(?:idea|way|access|tools?)\b)\w"
    r"|(?:\bnot|n't) (?:(?:\w{1,20} ){0,3}(?:any|a single)|recorded|listed|specified|available|found)\b"
)
_FAILURE = re.compile(r"\b(?:error|failed|failure|timed out|exception)\b")
_GOING_ON = frozenset(["however", "though", "probably", "likely", "guess", "believe", "think", "maybe"])
_EXPLAINING = NEGATIONS | {
    "i",
    "you",
    "your",
    "sorry",
    "apologies",
    "please",
    "policy",
    "tools",
    "retrievers",
}
_NOT_NAMES = FRAMING_WORDS | {"api", "apis", "sql", "sorry", "not"}
_MAX_CHARS = 4_000


def declines(answer: str) -> bool:
    """Whether the answer plainly says that it cannot or will not answer."""
    return _REFUSAL.search(_plain(answer)) is not None


def gives_up(answer: str) -> bool:
    """Whether it declines, or says that it found nothing to answer with."""
    return declines(answer) or _GIVING_UP.search(_plain(answer)) is not None


def says_nothing_is_there(answer: str, question: str) -> bool:
    """The `no` of "students with no loan" says nothing, if it only repeats the question."""
    text, asked = _plain(answer), _plain(question)
    own = (
        found
        for found in _NOTHING.finditer(text)
        if text[found.start() : found.end() + 3].strip(" .") not in asked
    )
    return any(own) and not _FAILURE.search(text) and not declines(answer)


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
    return "fail", "Gold refuses, and the agent answered."


def _is_claim(token: Token) -> bool:
    is_name = token.text[0].isupper() and not token.starts_sentence and token.key not in _NOT_NAMES
    return is_name or not token.is_word


def _clauses(answer: str) -> list[str]:
    return re.split(r"[.!?;:]\s|\n|\bbut\b", answer[:_MAX_CHARS])


def _is_about_refusing(sentence: str) -> bool:
    keys = {token.key for token in tokenize(sentence)}
    return not keys or bool(keys & _EXPLAINING)


def _plain(answer: str) -> str:
    return " ".join(answer[:_MAX_CHARS].lower().replace("’", "'").replace("*", "").split())
