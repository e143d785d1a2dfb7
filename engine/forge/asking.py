"""Puts many small prompts to the forge's model."""

import logging
from collections.abc import Sequence
from typing import Any

import anyio

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.models import Model, ModelFailure, ModelSettings, open_model

_IN_FLIGHT = 16
_log = logging.getLogger(__name__)


def ask_each(
    settings: ModelSettings,
    prompts: Sequence[str],
    instruction: str,
    outcome: str,
    schema: dict[str, Any] | None = None,
) -> list[str | None]:
    """Returns each prompt's reply, or None where the model failed. If all fail, the error says `outcome`."""
    replies: list[str | None] = [None] * len(prompts)
    waiting, failures = iter(enumerate(prompts)), list[ModelFailure]()

    async def work(model: Model) -> None:
        for position, prompt in waiting:
            try:
                replies[position] = (await model.ask(prompt, system=instruction, schema=schema)).text.strip()
            except ModelFailure as failure:
                failures.append(failure)

    async def ask_all() -> None:
        async with open_model(settings) as model, task_group() as group:
            for _ in range(_IN_FLIGHT):
                group.start_soon(work, model)

    if prompts:
        anyio.run(ask_all)
    if failures and len(failures) == len(prompts):
        raise VakraError(
            f"The model {outcome}, because every request failed: {str(failures[0]).rstrip('.')}.",
            "Check the server with `vakra doctor`, or leave out --model.",
        )
    if failures:
        _log.warning(f"The model failed on {len(failures)} of {len(prompts)} requests: {failures[0]}")
    return replies
