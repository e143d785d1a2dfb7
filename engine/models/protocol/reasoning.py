"""Separates a model's reasoning from its answer, whatever tag or channel marks it.

Every model family spells its markers differently, so they are recognised by their parts: any kind of bracket,
a word for thinking, and a sign of opening or closing.
"""

import re
from typing import NamedTuple

_THINKING = r"(?:think(?:ing)?|thoughts?|reasoning)"
_NOTES = r"(?:analysis|scratch_?pad|reflection|(?:inner_)?monologue|deliberation)"
_WORD = rf"(?:[a-z0-9]{{1,20}}[:_▁-]){{0,2}}(?:{_THINKING}|{_NOTES})(?:[:_▁-][a-z0-9]{{1,20}})?"
_ANSWER = r"(?:final[ _])?(?:answer|response|solution|text|content)"
_LEFT, _RIGHT = "(?:<[|｜]?|◁)", "(?:[|｜]?>|▷)"
_BEGIN, _END = "(?:begin|start)(?:[ _▁]of)?[ _▁]", "end(?:[ _▁]of)?[ _▁]"
_CHANNEL = r"<\|channel\|?>\s?"
_MARKERS = {
    "close": (
        rf"{_LEFT}(?:[/\\]{_WORD}|{_END}{_WORD}|{_WORD}[_▁]end|inner_suffix){_RIGHT}",
        rf"\[(?:/|{_END}){_WORD}\]",
        rf"<(?:channel|{_WORD})\|>|<unused95>",
        # The start of the final answer ends the reasoning, even if nothing marked where that began.
        rf"{_CHANNEL}final\s?(?:<\|constrain\|>\s?\w{{1,20}})?(?:<\|message\|>)?|to=user<\|message\|>",
        r"assistantfinal|\[BEGIN FINAL RESPONSE\]",
    ),
    "open": (
        rf"{_LEFT}(?:{_BEGIN})?(?:{_WORD}|inner_prefix)(?: [\w-]{{1,30}}=[^<>\n]{{1,100}})?{_RIGHT}",
        rf"\[(?:{_BEGIN})?{_WORD}\]",
        rf"(?:{_CHANNEL}|<unused94>)(?:{_THINKING}|{_NOTES})(?! to=)(?:<\|message\|>)?|to=self<\|message\|>",
    ),
    # These say nothing in themselves, but end any reasoning that is open.
    "frame": (
        r"<\|(?:end|eom|eot|return)\|>|<\|(?:start|begin)\|>assistant",
        rf"{_LEFT}(?:{_BEGIN}|{_END}){_ANSWER}{_RIGHT}|<\|content\|>|\[END FINAL RESPONSE\]",
        rf"(?={_CHANNEL}\w)",
    ),
}
_MARKER = re.compile(
    r"(?=[<\[◁]|assistantfinal|to=)(?:"  # which spares most characters all the tries below
    + "|".join(f"(?P<{kind}>{'|'.join(patterns)})" for kind, patterns in _MARKERS.items())
    + ")",
    re.IGNORECASE,
)
# These surely open reasoning. Others, such as `[Analysis]`, may be a heading unless something closes them.
_CERTAIN = re.compile(rf"[<◁].*{_THINKING}|.*[|｜]|(?-i:\[THINK)", re.IGNORECASE)
_FENCED = re.compile(rf"\s*```{_THINKING}\n(.*?)\n```", re.IGNORECASE | re.DOTALL)
_WRAPPED_ANSWER = re.compile(rf"<({_ANSWER})>(.*)</\1>", re.IGNORECASE | re.DOTALL)
_MAY_HAVE_MARKERS = re.compile(r"[<\[◁]|assistantfinal|```")


class SplitText(NamedTuple):
    answer: str
    reasoning: str = ""
    marked: bool = False  # whether the text had any reasoning markup, even with nothing inside
    unclosed: bool = False  # the text ends inside its reasoning


def split_reasoning(text: str) -> SplitText:
    """Split a reply into its answer and its reasoning. Text without reasoning is returned unchanged."""
    if not _MAY_HAVE_MARKERS.search(text):
        return SplitText(text)
    said, thought, unclosed = _sections(text)
    if not thought:
        return SplitText(text)
    reasoning = "\n".join(filter(None, map(str.strip, thought)))
    return SplitText(_unwrapped("".join(said)), reasoning, True, unclosed)


def _sections(text: str) -> tuple[list[str], list[str], bool]:
    """Return the pieces that are said, those that are thought, and whether the last thought is open."""
    said: list[str] = []
    thought: list[str] = []
    position = 0
    if fenced := _FENCED.match(text):
        thought.append(fenced[1])
        position = fenced.end()
    opened: re.Match[str] | None = None
    for marker in _MARKER.finditer(text, position):
        if opened and marker.lastgroup != "close" and not _CERTAIN.match(opened[0]):
            position, opened = opened.start(), None
        # A template may open the reasoning in the prompt, so that the reply only closes it.
        is_thought = opened or marker.lastgroup == "close"
        (thought if is_thought else said).append(text[position : marker.start()])
        opened, position = marker if marker.lastgroup == "open" else None, marker.end()
    if opened and not _CERTAIN.match(opened[0]):
        position, opened = opened.start(), None
    (thought if opened else said).append(text[position:])
    return said, thought, opened is not None


def _unwrapped(answer: str) -> str:
    wrapped = _WRAPPED_ANSWER.fullmatch(answer := answer.strip())
    return wrapped[2].strip() if wrapped else answer
