"""Reads a judge's verdict from its reply, which may hold reasoning tags, code fences and prose."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from vakra_engine.scoring.reasoning import without_reasoning

Label = Literal["yes", "no", "unsure"]

MAX_REPLY_CHARS = 200_000
_MAX_OBJECTS = 100
_MAX_REASON_CHARS = 500
_KEYS = ("verdict", "score", "label", "conclusion")
_LABELS: dict[str, Label] = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0", "pass", "correct"), "yes"),
    **dict.fromkeys(("no", "n", "false", "0", "0.0", "fail", "incorrect", "partial"), "no"),
    "unsure": "unsure",
}
_WORD = r"(yes|no|partial|unsure|true|false|pass|fail|correct|incorrect|[01](?:\.0)?(?![./]?\d))\b"
_KEYED = re.compile(
    rf"\b(?:{'|'.join(_KEYS)})[\"'*]{{0,3}}(?: is| ?[:=>])[\s\"'*`]{{0,8}}{_WORD}"
    r"(?! ?(?:[|/]|or\b|, ?no,? or\b))",
    re.I,
)
_LEADING = re.compile(
    rf"[\s*_`#>\"'-]{{0,12}}(?!1\.\s){_WORD}[*_`\"']{{0,3}} ?(?:[.,:;!—–-]|$)", re.IGNORECASE
)
_FIRST_LABEL = re.compile(r"\b(yes|partial|no|unsure)\b", re.IGNORECASE)


class JudgeVerdict(NamedTuple):
    label: Label
    reason: str


def read_verdict(reply: str) -> JudgeVerdict | None:
    """Reads the one verdict that a reply gives. None if it gives none, or several that differ."""
    text = without_reasoning(reply[-MAX_REPLY_CHARS:])
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("```")]
    readings = (
        list(_in_objects(text)),
        [
            JudgeVerdict(_LABELS[word.casefold()], text)
            for word in _KEYED.findall(text)
            if word.casefold() in _LABELS
        ],
        [verdict for line in lines[:1] + lines[-1:] if (verdict := _leading(line, text))],
    )
    verdicts = next(filter(None, readings), [])
    if len({verdict.label for verdict in verdicts}) != 1:
        return None
    return JudgeVerdict(verdicts[-1].label, _tidy(verdicts[-1].reason))


def read_first_label(reply: str) -> JudgeVerdict | None:
    """Reads a grounding verdict as upstream does: the first label, inside `<conclusion>` if there is one."""
    text = without_reasoning(reply[-MAX_REPLY_CHARS:])
    opening = re.search("<conclusion>", text, re.IGNORECASE)
    if opening and (closing := re.search("</conclusion>", text[opening.end() :], re.IGNORECASE)):
        text = text[opening.end() : opening.end() + closing.start()]
    found = _FIRST_LABEL.search(text)
    if found is None:
        return read_verdict(text)
    reason = _tidy(text[found.end() :].lstrip(" \n:.-–—"))
    return JudgeVerdict("yes" if found[1].lower() == "yes" else "no", reason)


def _in_objects(text: str) -> Iterator[JudgeVerdict]:
    decoder, start = json.JSONDecoder(strict=False), text.find("{")
    for _ in range(_MAX_OBJECTS):
        if start < 0:
            return
        try:
            found, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            found, end = {}, start + 1
        fields: dict[str, Any] = {key.lower(): value for key, value in found.items()}
        reason = fields.get("reason") or fields.get("explanation") or ""
        for key in _KEYS:
            if label := _label_of(fields.get(key)):
                yield JudgeVerdict(label, reason if isinstance(reason, str) else "")
        start = text.find("{", end)


def _label_of(value: Any) -> Label | None:
    if isinstance(value, int | float):
        return "yes" if value == 1 else "no"
    return _LABELS.get(value.strip().lower()) if isinstance(value, str) else None


def _leading(line: str, text: str) -> JudgeVerdict | None:
    found = _LEADING.match(line.rstrip())
    label = _LABELS.get(found[1].casefold()) if found else None
    return JudgeVerdict(label, text) if label else None


def _tidy(reason: str) -> str:
    return " ".join(reason[:_MAX_REASON_CHARS].split())
