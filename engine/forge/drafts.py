"""Candidate tasks, before the tools have proved them."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from vakra_engine.data.documents import Document
from vakra_engine.data.policy_rules import PolicyRule
from vakra_engine.data.records import Call
from vakra_engine.forge.direct_sql import Rows
from vakra_engine.forge.questions.hops import Hop
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.tools.chains import Chain

Origin = Literal["made", "pair", "own", "policy", "passage"]  # also the start of the task's id
# Of a rule: it leaves the question alone, it adds a call to the answer, or it forbids answering.
Side = Literal["free", "required_call", "refused"]

REFUSAL = "I can not answer"  # gold's answer where the policy forbids the needed tools
_LINKING_WORDS = {"a", "an", "the", "of", "by", "for", "with", "in", "and", "is", "get", "list", "find"}


class DraftCall(Struct, frozen=True):
    """A call to an endpoint or a retriever, and what it must bring back."""

    call: Call
    rows: Rows
    passages: tuple[Document, ...] = ()  # a search must find one of them


class DraftTurn(Struct, frozen=True):
    question: str
    rows: Rows  # the answer, found without the tools
    calls: tuple[DraftCall, ...] = ()


class Draft(Struct, frozen=True):
    capability_id: int
    turns: tuple[DraftTurn, ...]
    chains: tuple[Chain, ...] = ()  # capability 1: ways to answer, of which the first that works is kept
    hops: tuple[Hop, ...] = ()
    policy: str = ""
    refused: bool = False
    origin: Origin = "made"
    sql: str = ""  # that a chain stands for
    rules: tuple[PolicyRule, ...] = ()
    side: Side = "free"
    place: str = ""  # of a task in the tasks file
    pair_number: int = 0

    @property
    def last(self) -> DraftTurn:
        return self.turns[-1]


def document_of(passage_id: object) -> str:
    """The name of the file that a passage is from."""
    return str(passage_id).rpartition("#")[0]


def mentions(text: str, value: Any) -> bool:
    """Whether a text holds a value as whole words."""
    spelled = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip().casefold()
    plain = re.sub(r"(?<=\d),(?=\d{3})", "", text) if not isinstance(value, str) else text
    if not spelled or spelled not in (plain := plain.casefold()):
        return False
    return bool(re.search(rf"(?<!\w)(?<!\d\.){re.escape(spelled)}(?!\w|\.\d)", plain))


def states_answer(text: str, rows: Rows) -> bool:
    return all(mentions(text, cell) for row in rows for cell in row if cell is not None)


def check_wording(draft: Draft) -> None:
    """Rejects a question that states its answer, a value on the way to it, or its tool's name."""
    last, said = draft.last, ""
    # "Which is older, A or B?" has to name its answer.
    is_choice = draft.origin == "pair" and " or " in last.question
    for turn in draft.turns:
        said += f" {turn.question}"
        if states_answer(said, turn.rows) and not is_choice:
            raise Rejected("given_away")
        said += "".join(f" {cell}" for row in turn.rows for cell in row) if turn is not last else ""
    if any(states_answer(said, step.rows) for step in last.calls[:-1]):
        raise Rejected("skippable_hop")
    if draft.origin == "made" and any(_repeats_tool_name(last.question, s.call.name) for s in last.calls):
        raise Rejected("echoes_tool")


def _repeats_tool_name(question: str, tool: str) -> bool:
    name = _content_words(tool.split("_"))
    return name.count(" ") > 2 and name in _content_words(re.findall(r"\w+", question.lower()))


def _content_words(words: Iterable[str]) -> str:
    return f" {' '.join(word for word in words if word not in _LINKING_WORDS)} "
