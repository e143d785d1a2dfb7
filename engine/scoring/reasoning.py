"""The reasoning that a model leaves in its reply, which is no part of its answer."""

import re

_TAG = r"(?:think|thinking|thought|reasoning|analysis|scratchpad)"
_END = re.compile(rf"</{_TAG}>|\[/think\]|<\|channel\|>final<\|message\|>|assistantfinal", re.IGNORECASE)
_START = re.compile(rf"<{_TAG}>|\[think\]|<\|channel\|>analysis", re.IGNORECASE)


def without_reasoning(reply: str) -> str:
    """What follows the last reasoning or, where nothing does, what precedes the first."""
    if "<" not in reply and "[" not in reply and "assistantfinal" not in reply:
        return reply.strip()
    ending = _START.split(_END.split(reply)[-1], maxsplit=1)[0].strip()
    opening, *reasoning = _START.split(reply, maxsplit=1)
    return ending or (opening.strip() if reasoning and not _END.search(opening) else "")
