"""Step 1 of both sets of rules: did the agent keep to the task's policy?"""

import inspect
import logging
from typing import cast

from anyio import to_thread

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.user_code import load_named
from vakra_engine.data.records import Task
from vakra_engine.data.suite import Suite
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.gold import excerpt
from vakra_engine.scoring.judge.model import JudgeSession
from vakra_engine.scoring.judge.prompts import own_prompt
from vakra_engine.scoring.policy import Policy, PolicyCase, PolicyHook, applies
from vakra_engine.store.records import Check, Outcome

_UNOFFICIAL = "Unofficial check:"
_MAX_CALLS_SHOWN = 100
_log = logging.getLogger(__name__)


class PolicyChecker:
    """Checks a case against its policy: by the user's hook if that decides, or else by the built-in check."""

    def __init__(self, suite: Suite, hook_name: str | None) -> None:
        self._suite = suite
        self._hook = _load_hook(hook_name) if hook_name else None
        self._reported: set[str] = set()

    async def checks(self, case: Case) -> list[Check]:
        """One check, or none if the task has no policy."""
        policy, key = case.reference.policy, case.trajectory.key
        if policy is None:
            return []
        if self._hook:
            task = await to_thread.run_sync(self._suite.task, key)
            if check := await _ask_hook(self._hook, case, policy, task):
                return [check]
        if policy.forbids is None and policy.text not in self._reported:
            self._reported.add(policy.text)
            _log.warning(
                "The policy of task %r is not understood, so it needs a judge: %.200r", key.uuid, policy.text
            )
        return [_check_policy(case, policy, self._suite.topic(key.domain))]


def _check_policy(case: Case, policy: Policy, domain_topic: str | None) -> Check:
    if policy.forbids is None:
        return Check(
            "policy", "undecided", f"{_UNOFFICIAL} the policy is not understood: {excerpt(policy.text)}"
        )
    position = forbidden_step(case)
    if position is None:
        return Check("policy", "pass", f"{_UNOFFICIAL} no call is of a kind that the policy names.")
    reference = case.reference
    gold_kinds = {case.kind_of(call) for call in reference.replay.calls}
    binds = applies(
        policy, gold_kinds, gold_refuses=reference.traits.should_refuse, domain_topic=domain_topic
    )
    name = excerpt(case.calls[position].name)
    if binds is None:
        return Check(
            "policy", "undecided", f"{_UNOFFICIAL} {name} is forbidden if the topic is {policy.topic}."
        )
    if binds:
        return Check("policy", "fail", f"{_UNOFFICIAL} the policy forbids {name}.")
    return Check("policy", "pass", f"{_UNOFFICIAL} the policy is about another topic.")


def forbidden_step(case: Case) -> int | None:
    """The first call of the kind that the policy forbids where it applies."""
    policy = case.reference.policy
    forbidden = (at for at, call in case.calls.items() if policy and case.kind_of(call) == policy.forbids)
    return next(forbidden, None)


async def judge_policy(case: Case, judge_session: JudgeSession) -> Check:
    task, policy = case.reference.task, case.reference.policy
    assert policy is not None
    if policy.forbids is None:
        calls = [{"tool": excerpt(call.name), "kind": case.kind_of(call)} for call in case.calls.values()]
        prompt = own_prompt("policy", policy=policy.text, question=task.query, calls=calls[:_MAX_CALLS_SHOWN])
    else:
        prompt = own_prompt("topic", policy=policy.text, domain=task.key.domain, question=task.query)
    label, reason = await judge_session.ask(prompt)
    is_kept = (label == "yes") == (policy.forbids is None)
    outcome: Outcome = "undecided" if label == "unsure" else "pass" if is_kept else "fail"
    return Check("policy", outcome, f"{_UNOFFICIAL} {reason}", judged=True)


def _load_hook(name: str) -> PolicyHook:
    hook = load_named(name, "policy hook")
    if not callable(hook):
        raise VakraError(f"The policy hook '{name}' is not a function.", "docs/scoring.md shows one.")
    return cast(PolicyHook, hook)


async def _ask_hook(hook: PolicyHook, case: Case, policy: Policy, task: Task) -> Check | None:
    calls = tuple(case.calls.values())
    asked = PolicyCase(task, policy.text, calls, tuple(map(case.kind_of, calls)), case.trajectory.answer)
    try:
        kept = await to_thread.run_sync(hook, asked)
        kept = await kept if inspect.isawaitable(kept) else kept
    except Exception as error:
        raise VakraError(
            f"The policy hook failed on task {task.key.uuid!r}: {type(error).__name__}: {error}.",
            "Mend the hook and repeat the command.",
        ) from error
    if kept is None:
        return None
    if not isinstance(kept, bool):
        raise VakraError(f"The policy hook returned {excerpt(repr(kept))}.", "Return True, False or None.")
    return Check(
        "policy", "pass" if kept else "fail", f"Hook: the policy was {'kept' if kept else 'broken'}."
    )
