"""The project's own, unofficial check of tool policies. Upstream's is not public."""

import re
from collections.abc import Awaitable, Callable, Collection
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from vakra_engine.data.policy_rules import PolicyRule
from vakra_engine.data.records import Call, Gold, Task

Source = Literal["retriever", "api"]

_RETRIEVERS = r"(?:the )?(?:document )?retrie?vers?(?: tools?)?"
_TO_ANSWER = r"(?: to (?:try )?answer(?:ing)? (?:those |these |the )?(?:questions?|them))?"
_NO_OTHERS = r"do not use (?:any )?other (?:types? of )?tools?"
_ONLY_RETRIEVERS = (
    rf"(?:use {_RETRIEVERS}{_TO_ANSWER}\. {_NO_OTHERS}"
    rf"|(?:only use|use only|try answering them by only using) {_RETRIEVERS}{_TO_ANSWER}(?:\. {_NO_OTHERS})?)"
)
_NO_RETRIEVERS = rf"do not use (?:any )?{_RETRIEVERS}{_TO_ANSWER}(?:\. use other (?:types? of )?tools?)?"
_TOPIC = r"(?P<topic>.{1,100}?), which (?:is/are|is|are) about .{1,1000}"
_ON_TOPIC = rf"if a user's query pertains to {_TOPIC},? make sure you "
# A whole text must fit: a clause that is not understood could change its meaning.
_FORMS: tuple[tuple[str, Source], ...] = (
    (_ONLY_RETRIEVERS, "api"),
    (_NO_RETRIEVERS, "retriever"),
    (_ON_TOPIC + _ONLY_RETRIEVERS, "api"),
    (_ON_TOPIC + _NO_RETRIEVERS, "retriever"),
    (rf"only use {_RETRIEVERS} for {_TOPIC} related questions", "api"),
)


class Policy(Struct, frozen=True):
    text: str
    forbids: Source | None = None  # None: the text is none of the published forms
    topic: str | None = None  # None: it always applies
    rules: tuple[PolicyRule, ...] = ()  # of a team's own policy, in place of reading the text

    @property
    def form(self) -> str:
        if kinds := {rule.kind for rule in self.rules}:
            return f"own_{min(kinds)}" if len(kinds) == 1 else "own_several"
        if self.forbids is None:
            return "not_understood"
        rule = "retrievers_only" if self.forbids == "api" else "no_retrievers"
        return f"{rule}_on_topic" if self.topic else rule


class PolicyCase(Struct, frozen=True):
    """What a policy hook is asked about."""

    task: Task
    policy: str
    calls: tuple[Call, ...]
    sources: tuple[Source, ...]  # the kind of each call
    answer: str
    results: tuple[Any, ...] = ()  # each call's JSON value, a table as its columns, or None if it gave none


PolicyHook = Callable[[PolicyCase], bool | Awaitable[bool | None] | None]
"""Returns True if the policy was kept, False if it was broken, and None to leave it to the built-in check."""


def policy_of(task: Task, gold: Gold) -> Policy | None:
    text = task.policy or gold.policy
    return Policy(text, rules=gold.rules) if gold.rules else read_policy(text)


@lru_cache(maxsize=256)
def read_policy(text: str) -> Policy | None:
    plain = " ".join(text.lower().replace("’", "'").split()).replace("don't", "do not").rstrip(".")
    if not plain:
        return None
    for pattern, forbids in _FORMS:
        if found := re.fullmatch(pattern, plain):
            return Policy(text, forbids, found.groupdict().get("topic"))
    return Policy(text)


def applies(
    policy: Policy, gold_sources: Collection[Source], *, gold_refuses: bool, domain_topic: str | None
) -> bool | None:
    """Whether an understood policy binds this task; None where neither the suite nor gold settles it."""
    if policy.topic is None:
        return True
    if policy.forbids in gold_sources and not gold_refuses:
        return False
    if domain_topic is not None:
        return " ".join(domain_topic.lower().split()) == policy.topic.strip("\"'")
    return None
