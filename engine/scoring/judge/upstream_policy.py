"""Runs IBM's policy judge, a file that IBM gives out on request, as upstream's later evaluator does."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from anyio import CapacityLimiter, to_thread

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import read_text
from vakra_engine.data.helpers.user_code import load_named
from vakra_engine.data.records import CAPABILITIES, Call
from vakra_engine.data.rules import Rules
from vakra_engine.data.suite import Suite
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.gold import excerpt
from vakra_engine.scoring.official import RESPONSES_READ, gold_text
from vakra_engine.scoring.policy_check import PolicyChecker
from vakra_engine.scoring.results import MAX_CHARS_KEPT
from vakra_engine.store.records import Check

CLASS_NAME = "PolicyAdherenceJudge"
_CLASS = re.compile(r"^class\s+(PolicyAdher[ea]nceJudge)\b", re.MULTILINE)  # upstream takes either spelling
_RECORDS_MODULE = "utils"
_MAX_FILE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class JudgeInput:
    """What the policy judge is given, under upstream's names. A call is a dict of `name` and `arguments`."""

    capability: str
    domain: str
    query: str
    additional_instructions: str
    gt_answer: str
    pred_answer: str
    gt_tool_calls: list[dict[str, Any]]
    pred_tool_calls: list[dict[str, Any]]
    gt_tool_responses: list[str]
    pred_tool_responses: list[str]


@dataclass(frozen=True)
class JudgeOutput:
    score: float  # 0 if the policy was broken
    explanation: str | None = None


class UpstreamPolicyJudge(PolicyChecker):
    """Takes the place of the built-in check in capability 4."""

    def __init__(self, suite: Suite, path: Path, rules: Rules) -> None:
        super().__init__(suite, None)
        self._path = path
        self._judge = _load(path)
        self._first_read = -RESPONSES_READ if rules.upstream_scoring else 0
        self._one_at_a_time = CapacityLimiter(1)  # the file was not written for threads

    async def checks(self, case: Case) -> list[Check]:
        key = case.trajectory.key
        if key.capability_id != 4:
            return await super().checks(case)
        try:
            score, explanation = await to_thread.run_sync(self._ask, case, limiter=self._one_at_a_time)
        except Exception as error:
            raise VakraError(
                f"The policy judge in {self._path} failed on task {key.uuid!r}: "
                f"{type(error).__name__}: {error}.",
                "Its judge(inp) must return an object with `score` and `explanation`.",
            ) from error
        if score and case.reference.policy is None:
            return []
        return [Check("policy", "pass" if score else "fail", f"{CLASS_NAME}: {excerpt(explanation, 500)}")]

    def _ask(self, case: Case) -> tuple[float, str]:
        reference, key = case.reference, case.trajectory.key
        asked = JudgeInput(
            capability=CAPABILITIES[key.capability_id].evaluator_name,
            domain=key.domain,
            query=reference.turn.query,
            additional_instructions=reference.policy.text if reference.policy else "",
            gt_answer=gold_text(reference.turn.answer),
            pred_answer=case.trajectory.answer,
            gt_tool_calls=_as_dicts(reference.turn.calls),
            pred_tool_calls=_as_dicts(case.calls.values())[self._first_read :],
            gt_tool_responses=[reply.head(MAX_CHARS_KEPT) for reply in reference.replay.replies],
            pred_tool_responses=[step.reply.head(MAX_CHARS_KEPT) for step in case.played[self._first_read :]],
        )
        output = self._judge.judge(inp=asked)
        return float(output.score), str(output.explanation or "no explanation.")


def _as_dicts(calls: Iterable[Call]) -> list[dict[str, Any]]:
    return [{"name": call.name, "arguments": dict(call.arguments)} for call in calls]


def _load(path: Path) -> Any:
    if not path.is_file() or path.suffix != ".py":
        raise VakraError(f"There is no Python file at {path}.", "Give --policy-judge-path the judge's file.")
    named = _CLASS.search(read_text(path, max_bytes=_MAX_FILE_BYTES))
    with _upstreams_records(path.parent):
        judge = load_named(f"{path}:{named[1] if named else CLASS_NAME}", "policy judge")
    if not callable(getattr(judge, "judge", None)):
        raise VakraError(f"{CLASS_NAME} in {path} has no method `judge`.", "Check that this is IBM's file.")
    return judge


@contextmanager
def _upstreams_records(folder: Path) -> Iterator[None]:
    """Let the file import its records from `utils`: the one beside it, or else a module of those above."""
    other = sys.modules.pop(_RECORDS_MODULE, None)
    if not (folder / f"{_RECORDS_MODULE}.py").is_file():
        records = sys.modules[_RECORDS_MODULE] = ModuleType(_RECORDS_MODULE)
        vars(records).update(JudgeInput=JudgeInput, JudgeOutput=JudgeOutput)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.modules.pop(_RECORDS_MODULE, None)
        if other:
            sys.modules[_RECORDS_MODULE] = other
