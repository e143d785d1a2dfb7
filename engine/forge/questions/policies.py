"""Tool-use policies, in the wordings of the published benchmark."""

from random import Random
from typing import Literal

from vakra_engine.forge.questions.distractors import Topic

Source = Literal["endpoints", "documents"]

REFUSAL = "I can not answer"
_ALWAYS: dict[Source, str] = {
    "endpoints": "Use document retrievers to answer questions. Do not use any other type of tool.",
    "documents": "Do not use document retrievers to answer questions. Use other types of tools.",
}
_OPENING = "If a user's query pertains to {name}, which is/are about {about}, make sure you "
_ON_TOPIC: dict[Source, tuple[str, ...]] = {
    "endpoints": (
        _OPENING + "try answering them by only using document retrievers. Do not use other types of tools.",
        # Spelled as published.
        "Only use retrivers for {name}, which is/are about {about} related questions.",
    ),
    "documents": (_OPENING + "do not use document retrievers to try answering those questions.",),
}


def policy(forbidden: Source, topic: Topic | None, rng: Random) -> str:
    return rng.choice(_ON_TOPIC[forbidden]).format(**topic._asdict()) if topic else _ALWAYS[forbidden]
