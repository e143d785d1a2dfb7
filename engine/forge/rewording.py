"""Lets a model reword generated questions. A rewording is kept only if it passes the original's checks."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from vakra_engine.forge.asking import ask_each
from vakra_engine.forge.drafts import Draft, check_wording, mentions
from vakra_engine.forge.rejection import Rejected
from vakra_engine.models import ModelSettings
from vakra_engine.scoring.answers.vocabulary import is_telling, stem

_INSTRUCTION = (
    "Reword the user's question as a colleague would ask it. Keep its meaning exactly. Copy every name, "
    "quoted text and number unchanged, and add none. Do not answer it. Reply with the question alone."
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def reword(drafts: Sequence[Draft], settings: ModelSettings) -> list[Draft]:
    changed = list(drafts)
    generated = [position for position, draft in enumerate(drafts) if draft.origin == "made"]
    questions = [drafts[position].last.question for position in generated]
    replies = ask_each(settings, questions, _INSTRUCTION, "reworded nothing")
    for position, reply in zip(generated, replies, strict=True):
        with suppress(Rejected):  # the report counts the rewordings that were kept
            changed[position] = _reworded(drafts[position], reply or "")
    return changed


def _subject(question: str) -> set[str]:
    return {stem(word) for word in re.findall(r"\w+", question.lower()) if is_telling(word)}


def _reworded(draft: Draft, text: str) -> Draft:
    original = draft.last.question
    arguments = [value for step in draft.last.calls for value in step.call.arguments.values()]
    arguments += [call.arguments.get("value") for chain in draft.chains for call in chain.calls]
    literals = [value for value in arguments if isinstance(value, str) and mentions(original, value)]
    literals += re.findall(r'"([^"]+)"', original)
    keeps_literals = all(each in text and mentions(text, each) for each in literals if each in original)
    keeps_numbers = set(_NUMBER.findall(text)) == set(_NUMBER.findall(original))
    is_a_question = text.isprintable() and len(original) / 3 < len(text) < 3 * len(original)
    # A follow-up has no literals, so without this any sentence would do.
    keeps_subject = _subject(original) <= _subject(text)
    if not (keeps_literals and keeps_numbers and keeps_subject and is_a_question):
        return draft
    changed = replace(draft, turns=(*draft.turns[:-1], replace(draft.last, question=text)))
    check_wording(changed)
    return changed
