"""The kind of a task, read from its gold."""

from typing import Literal

from vakra_engine.data.records import Gold, Task
from vakra_engine.scoring.gold import is_retriever, own_calls, refuses
from vakra_engine.scoring.policy import policy_of
from vakra_engine.store.records import Traits

_MIXES: dict[frozenset[bool], Literal["api", "documents", "both", "none"]] = {
    frozenset(): "none",
    frozenset([False]): "api",
    frozenset([True]): "documents",
    frozenset([False, True]): "both",
}


def traits_of(task: Task, gold: Gold) -> Traits:
    calls = own_calls(gold.last)
    is_chain = task.key.capability_id == 1
    policy = policy_of(task, gold)
    return Traits(
        hops=None if is_chain else len(calls),
        chain_length=len(calls) if is_chain else None,
        family=task.start.family if task.start else None,
        source_mix=_MIXES[frozenset(is_retriever(call.name, {}) for call in calls)],
        policy_form=policy.form if policy else None,
        should_refuse=refuses(gold.last),
        turns=len(gold.turns),
    )
