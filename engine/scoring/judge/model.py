"""Asks the judge model. Replies are cached by content in the model client's reply cache."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from msgspec import structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.scoring.gold import excerpt
from vakra_engine.scoring.judge.prompts import JudgePrompt, own_prompt
from vakra_engine.scoring.judge.verdicts import JudgeVerdict, read_verdict
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.store.records import Check, Usage

if TYPE_CHECKING:
    from vakra_engine.models import Model

_ATTEMPTS = 2  # at a reply that holds a verdict
_log = logging.getLogger(__name__)


class JudgeError(Exception):
    """The judge gave no verdict."""


class JudgeDeferred(Exception):
    """The judge works later, after the agent's model."""


class Judge:
    """A judge's model, or None while the judge is deferred. `k` is how often it judges grounding."""

    def __init__(self, model: "Model | None", k: int = 1, *, warns: bool = True) -> None:
        self.model = model
        self.k = k
        self._warns = warns

    def error(self, problem: str) -> JudgeError:
        """Make the error of one task. The first is logged."""
        if self._warns:
            self._warns = False
            _log.warning("%s Such tasks end in judge_error; `vakra score` can judge them again.", problem)
        return JudgeError(problem)


class JudgeSession:
    """Asks the judge about one trajectory, and adds up the tokens that this costs."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._repeat = 0
        self.usage = Usage()
        self.is_waiting = False  # a question was put to a deferred judge

    async def ask(
        self, prompt: JudgePrompt, read: Callable[[str], JudgeVerdict | None] = read_verdict
    ) -> JudgeVerdict:
        """Ask for a verdict.

        Raises:
            JudgeError: This question got none.
            VakraError: No question can get one, as the server refuses a setting.
        """
        from vakra_engine.models import ModelFailure, ModelUnavailable, SettingRefused

        model = self._judge.model
        if model is None:
            self.is_waiting = True
            raise JudgeDeferred
        # Each attempt and each repeat is its own trial, or the cache would give the same reply back.
        for trial in range(self._repeat * _ATTEMPTS, (self._repeat + 1) * _ATTEMPTS):
            try:
                reply = await model.ask(prompt.text, system=prompt.system, trial=trial, schema=prompt.schema)
            except SettingRefused:
                raise
            except (ModelFailure, ModelUnavailable) as failure:
                if isinstance(failure, ModelFailure) and failure.turn:
                    self.usage += failure.turn.usage
                raise self._judge.error(f"The judge failed: {failure}") from failure
            self.usage += reply.turn.usage
            if verdict := read(reply.text):
                return verdict
        raise self._judge.error(f"The judge's reply holds no verdict: {excerpt(reply.text)!r}")

    async def repeated(self, judge_once: Callable[[], Awaitable[Check]]) -> Check:
        """Make a judgment `k` times. The first is the check, and the others are its `repeats`."""
        first, repeats = await judge_once(), []
        try:
            for repeat in range(1, self._judge.k if first.judged else 1):
                self._repeat = repeat
                repeats.append(await judge_once())
        finally:
            self._repeat = 0
        return structs.replace(first, repeats=tuple(repeats))


@asynccontextmanager
async def open_judge(settings: ScoringSettings, *, is_deferred: bool = False) -> AsyncIterator[Judge | None]:
    if not settings.judge_model or is_deferred:
        yield Judge(None) if settings.judge_model else None
        return
    from vakra_engine.models import open_model

    assert settings.judge is not None
    async with open_model(settings.judge, judge=True) as model:
        yield Judge(model, settings.k or 1)


async def try_judge(settings: ScoringSettings, *, cached: bool = False) -> Usage:
    """Put one easy question to the judge, if there is one, so that a bad set-up is found before any work.

    With `cached`, an earlier reply under the same settings will do.
    """
    if not settings.judge_model:
        return Usage()
    prompt = own_prompt("answer", question="How many moons does Mars have?", gold=[2], answer="It has 17.")
    async with open_judge(settings if cached else structs.replace(settings, judge_cache=False)) as judge:
        assert judge is not None
        session = JudgeSession(Judge(judge.model, warns=False))
        try:
            verdict = await session.ask(prompt)
        except JudgeError as error:
            if isinstance(error.__cause__, VakraError):
                raise error.__cause__ from None
            raise VakraError(
                f"The judge {settings.judge_model} was tried on one question. {error}",
                _advice(error),
            ) from None
    if verdict.label == "yes":
        _log.warning(
            "The judge %s passed a plainly wrong answer. `vakra doctor --judge-model` measures a judge.",
            settings.judge_model,
        )
    return session.usage


def _advice(error: JudgeError) -> str:
    from vakra_engine.models import ModelFailure

    ending = error.__cause__.ending if isinstance(error.__cause__, ModelFailure) else None
    if ending == "incomplete_reply":
        return "Raise --judge-max-output-tokens, or lower --judge-reasoning."
    if ending == "context_overflow":
        return "Raise --judge-context-size."
    if ending in ("server_error", "timeout"):
        return "See the server's log, and check --judge-base-url."
    return "Choose another --judge-model."
