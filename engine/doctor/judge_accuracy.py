"""Measures a judge on labelled answers, which a model wrote and labelled for this project."""

from collections import Counter
from importlib.resources import files
from typing import Any

import anyio
import msgspec
from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError, first_error
from vakra_engine.doctor.checks import CheckResult, check_memory
from vakra_engine.reports.statistics import wilson_interval
from vakra_engine.reports.wording import dollars
from vakra_engine.scoring.judge.model import Judge, JudgeError, JudgeSession, open_judge, try_judge
from vakra_engine.scoring.judge.prompts import own_prompt, sanitized
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.store.records import Usage

_GOOD, _USABLE = 0.05, 0.15  # the highest share of mistakes of any one sort
_KINDS_NAMED = 4


class LabelledAnswer(Struct, frozen=True):
    kind: str  # what makes it hard
    right: bool
    material: dict[str, Any]  # what the judge is shown
    subject: str = "answer"  # which of the judge's questions is asked


class Misjudged(Struct, frozen=True):
    kind: str
    question: str
    answer: str
    right: bool
    verdict: str  # `yes`, `no`, `unsure` or `error`
    reason: str


class JudgeAccuracy(Struct, frozen=True):
    right_answers: int
    wrong_answers: int
    false_passes: int  # of the wrong answers
    false_fails: int  # of the right ones
    undecided: int  # of all: the judge was unsure, or gave no verdict
    usage: Usage
    misjudged: tuple[Misjudged, ...]


def labelled_answers() -> list[LabelledAnswer]:
    lines = files("vakra_engine.doctor").joinpath("labelled_answers.jsonl").read_bytes()
    return msgspec.json.Decoder(LabelledAnswer).decode_lines(lines)


def check_judge(settings: ScoringSettings) -> tuple[list[CheckResult], JudgeAccuracy | None]:
    """Try the judge, then put every labelled answer to it as scoring would."""
    try:
        accuracy, memory = anyio.run(_measure, settings)
    except Exception as raised:
        if not isinstance(error := first_error(raised), VakraError):
            raise
        return [CheckResult("judge", "failed", error.problem, error.next_step)], None
    return [*_findings(accuracy), *memory], accuracy


async def _measure(settings: ScoringSettings) -> tuple[JudgeAccuracy, list[CheckResult]]:
    usage, answers = await try_judge(settings), labelled_answers()
    verdicts: dict[int, tuple[str, str]] = {}
    async with open_judge(settings) as opened:
        assert opened and opened.model
        session = JudgeSession(Judge(opened.model, warns=False))

        async def ask(number: int, each: LabelledAnswer) -> None:
            material = each.material | {"answer": sanitized(each.material["answer"])}
            try:
                verdicts[number] = await session.ask(own_prompt(each.subject, **material))
            except JudgeError as error:
                verdicts[number] = "error", str(error)

        async with anyio.create_task_group() as group:
            for number, each in enumerate(answers):
                group.start_soon(ask, number, each)
        memory = check_memory(opened.model.info, "judge memory")
    misjudged = tuple(
        Misjudged(
            each.kind, each.material["question"], each.material["answer"], each.right, *verdicts[number]
        )
        for number, each in enumerate(answers)
        if verdicts[number][0] != ("yes" if each.right else "no")
    )
    given, right = Counter(each.verdict for each in misjudged), sum(each.right for each in answers)
    undecided = given["unsure"] + given["error"]
    accuracy = JudgeAccuracy(
        right, len(answers) - right, given["yes"], given["no"], undecided, usage + session.usage, misjudged
    )
    return accuracy, memory


def _findings(accuracy: JudgeAccuracy) -> list[CheckResult]:
    total, usage = accuracy.right_answers + accuracy.wrong_answers, accuracy.usage
    cost = f", for {dollars(usage.cost)}" if usage.cost else ""
    return [
        CheckResult("judge", "ok", f"It was asked about {total} model-labelled answers{cost}."),
        _rate("false passes", accuracy, ("yes",), accuracy.wrong_answers, "wrong answers passed"),
        _rate("false fails", accuracy, ("no",), accuracy.right_answers, "right answers failed"),
        _rate("undecided", accuracy, ("unsure", "error"), total, "answers got no yes or no"),
    ]


def _rate(
    check: str, accuracy: JudgeAccuracy, verdicts: tuple[str, ...], size: int, what: str
) -> CheckResult:
    mistakes = [each for each in accuracy.misjudged if each.verdict in verdicts]
    share = len(mistakes) / size
    low, high = wilson_interval(share, size)
    detail = (
        f"{len(mistakes)} of {size} {what}: {share:.0%} (95% interval {low * 100:.0f} to {high * 100:.0f})."
    )
    if kinds := Counter(each.kind for each in mistakes).most_common(_KINDS_NAMED):
        detail += f" Most in: {', '.join(f'{kind} {count}' for kind, count in kinds)}."
    if failure := next((each.reason for each in mistakes if each.verdict == "error"), None):
        detail += f" {failure}"
    if share <= _GOOD:
        return CheckResult(check, "ok", detail)
    advice = "Try a larger model, or --judge-reasoning. --json lists each mistake."
    return CheckResult(check, "warning" if share <= _USABLE else "failed", detail, advice)
