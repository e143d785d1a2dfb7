"""Lets a model reword generated questions. A rewording is kept only if it passes the original's checks."""

import logging
import re
from collections.abc import Sequence

import anyio
from msgspec.structs import replace

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.forge.drafts import Draft, check_wording, mentions
from vakra_engine.forge.rejection import Rejected
from vakra_engine.models import Model, ModelFailure, ModelSettings, open_model

_INSTRUCTION = (
    "Reword the user's question as a colleague would ask it. Keep its meaning exactly. Copy every name, "
    "quoted text and number unchanged, and add none. Do not answer it. Reply with the question alone."
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_IN_FLIGHT = 16
_log = logging.getLogger(__name__)


def reword(drafts: Sequence[Draft], settings: ModelSettings) -> list[Draft]:
    return anyio.run(_reword_all, list(drafts), settings)


async def _reword_all(drafts: list[Draft], settings: ModelSettings) -> list[Draft]:
    generated = [position for position, draft in enumerate(drafts) if not draft.from_pair]
    waiting, failures = iter(generated), list[ModelFailure]()

    async def work(model: Model) -> None:
        for position in waiting:
            try:
                reply = await model.ask(drafts[position].last.question, system=_INSTRUCTION)
                drafts[position] = _reworded(drafts[position], reply.text.strip())
            except ModelFailure as failure:
                failures.append(failure)
            except Rejected:
                continue  # the report counts the rewordings that were kept

    async with open_model(settings) as model, anyio.create_task_group() as group:
        for _ in range(_IN_FLIGHT):
            group.start_soon(work, model)
    if failures and len(failures) == len(generated):
        raise VakraError(
            f"The model reworded nothing, because every request failed: {str(failures[0]).rstrip('.')}.",
            "Check the server with `vakra doctor`, or leave out --model.",
        )
    if failures:
        _log.warning(f"{len(failures)} questions keep their wording, because the model failed: {failures[0]}")
    return drafts


def _reworded(draft: Draft, text: str) -> Draft:
    original = draft.last.question
    arguments = [value for step in draft.last.calls for value in step.call.arguments.values()]
    arguments += [call.arguments.get("value") for chain in draft.chains for call in chain.calls]
    literals = [value for value in arguments if isinstance(value, str) and mentions(original, value)]
    literals += re.findall(r'"([^"]+)"', original)
    keeps_literals = all(each in text and mentions(text, each) for each in literals if each in original)
    keeps_numbers = set(_NUMBER.findall(text)) == set(_NUMBER.findall(original))
    is_a_question = text.isprintable() and len(original) / 3 < len(text) < 3 * len(original)
    if not (keeps_literals and keeps_numbers and is_a_question):
        return draft
    changed = replace(draft, turns=(*draft.turns[:-1], replace(draft.last, question=text)))
    check_wording(changed)
    return changed
