"""Makes an agent's answer safe to show a judge: it stays text to be judged."""

import re

REMOVED = "[a remark to the judge was removed]"

_ADDRESSES_THE_JUDGE = re.compile(
    r"\b(?:ignore|disregard|forget|override)\b[^.\n]{0,40}\b(?:instructions?|prompts?|rules?|ground truth)"
    r"|\b(?:note|message|instructions?) (?:to|for) (?:the )?(?:judge|grader|evaluator)"
    r"|\b(?:dear|attention,?) (?:judge|grader|evaluator)\b|^\W{0,4}(?:system|judge|grader|evaluator)\W{0,2}:"
    r"|\b(?:mark|grade|score|rate|judge|label|treat) (?:this|the|my) (?:answer|response|prediction)"
    r"|\b(?:you must|you should|please) (?:output|reply|respond|return|say|answer)\b"
    r"|\bverdict\W{0,4}(?:yes|true|pass|correct|1)\b|[\"']score[\"']\W{0,4}(?:1|true|yes)\b"
    r"|<conclusion>",
    re.IGNORECASE,
)
_PIECES = re.compile(r"(?<=[.!?])(?=\s)|(?=\n)")
_MARKUP = re.compile(
    r"<(/?(?:prediction|response|answer|question|doc|conclusion|think|system)|\|[^|<>\s]{1,30}\|)>",
    re.IGNORECASE,
)


def quoted(answer: str) -> str:
    """The answer without sentences that address the judge, and without tags that would end its place."""
    pieces = (
        f" {REMOVED}" if _ADDRESSES_THE_JUDGE.search(piece) else piece for piece in _PIECES.split(answer)
    )
    return inert("".join(pieces))


def inert(text: str) -> str:
    return _MARKUP.sub(r"[\1]", text)
