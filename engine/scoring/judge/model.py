"""Asks the judge model. Replies are cached by content in the model client's reply cache."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from vakra_engine.scoring.gold import excerpt
from vakra_engine.scoring.judge.prompts import JudgePrompt
from vakra_engine.scoring.judge.verdicts import JudgeVerdict, read_verdict
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.store.records import Usage

if TYPE_CHECKING:
    from vakra_engine.models import Model

_ATTEMPTS = 2  # at a reply that holds a verdict
_RETRIES = 4  # of a request that fails
_log = logging.getLogger(__name__)


class JudgeError(Exception):
    """The judge gave no verdict."""


class Judge:
    def __init__(self, model: "Model") -> None:
        self.model = model
        self.has_warned = False


class JudgeSession:
    """Asks the judge about one trajectory, and adds up the tokens that this costs."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self.usage = Usage()

    async def ask(
        self, prompt: JudgePrompt, read: Callable[[str], JudgeVerdict | None] = read_verdict
    ) -> JudgeVerdict:
        from vakra_engine.models import ModelFailure, ModelUnavailable

        # Each attempt is its own trial, or the cache would give the unreadable reply back.
        for attempt in range(_ATTEMPTS):
            try:
                reply = await self._judge.model.ask(prompt.text, system=prompt.system, trial=attempt)
            except (ModelFailure, ModelUnavailable) as failure:
                if isinstance(failure, ModelFailure) and failure.turn:
                    self.usage += failure.turn.usage
                raise self._error(f"The judge failed: {failure}") from failure
            self.usage += reply.turn.usage
            if verdict := read(reply.text):
                return verdict
        raise self._error(f"The judge's reply holds no verdict: {excerpt(reply.text)!r}")

    def _error(self, problem: str) -> JudgeError:
        if not self._judge.has_warned:
            self._judge.has_warned = True
            _log.warning("%s Such tasks end in judge_error; `vakra score` can judge them again.", problem)
        return JudgeError(problem)


@asynccontextmanager
async def open_judge(settings: ScoringSettings) -> AsyncIterator[Judge | None]:
    if not settings.judge_model:
        yield None
        return
    from vakra_engine.models import ModelSettings, open_model

    model_settings = ModelSettings(
        provider=settings.judge_provider or "ollama",
        model=settings.judge_model,
        base_urls=(settings.judge_base_url,) if settings.judge_base_url else (),
        concurrency=settings.judge_concurrency,
        retries=_RETRIES,
    )
    async with open_model(model_settings) as model:
        yield Judge(model)
