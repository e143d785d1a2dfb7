"""The rule by which oversized history and tool results are cut. Every cut leaves a mark and a note."""

from collections.abc import Sequence

MAX_RESULT_CHARS = 32_000
MAX_HISTORY_CHARS = 32_000
MIN_MESSAGE_CHARS = 200
RULE = (
    f"A tool result keeps its first {MAX_RESULT_CHARS:,} characters. Earlier turns share "
    f"{MAX_HISTORY_CHARS:,} characters: the longest messages are cut to one length, at least "
    f"{MIN_MESSAGE_CHARS}, and the oldest turns go if that is not enough."
)


def shorten(text: str, limit: int, length: int | None = None) -> str:
    """Cut a text to `limit` characters, and say so. `length` is that of the whole, if `text` is its start."""
    if len(text) <= limit:
        return text
    # Half a number or name would read as a whole one, so end at a separator where one is near.
    separator = text.rfind(",", limit // 2, limit)
    kept = text[: separator + 1 if separator > 0 else limit]
    return f"{kept} [cut: these are the first {len(kept):,} of {length or len(text):,} characters]"


def shorten_history(turns: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Fit pairs of question and answer into the history's budget."""
    lengths = [len(text) for turn in turns for text in turn]
    if sum(lengths) <= MAX_HISTORY_CHARS:
        return list(turns)
    recent = turns[-(MAX_HISTORY_CHARS // (2 * MIN_MESSAGE_CHARS)) :]
    limit = _fair_share(lengths[-2 * len(recent) :], MAX_HISTORY_CHARS)
    return [(shorten(query, limit), shorten(answer, limit)) for query, answer in recent]


def _fair_share(lengths: Sequence[int], budget: int) -> int:
    """The greatest length at which cutting every message fits the budget."""
    for short, length in enumerate(sorted(lengths)):
        share = budget // (len(lengths) - short)
        if length > share:
            return share
        budget -= length
    return max(lengths)
