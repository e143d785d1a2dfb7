"""Reads a judge's verdict from its reply, which may hold reasoning tags, code fences and prose."""

import json
import re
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
    rf"(?<!/)\b(?:{'|'.join(_KEYS)})[\"'*]{{0,3}}(?: is| ?[:=>])[\s\"'*`]{{0,8}}([^\n]{{0,80}})",
    re.IGNORECASE,
)
_MARKUP = re.compile(r"[*_`#>\"]|^[\s'-]+")
_LABELLED = re.compile(rf"(?!1\.\s){_WORD}'? ?(?:[.,:;!—–}}<-]|$)(?! ?(?:or\b|no,? or\b))", re.IGNORECASE)
_RIGHT = r"(?:correct|right|pass|match|grounded|accurate|acceptable|valid|true|yes)"
_NEGATED = re.compile(rf"(?:not|never)\W+(?:\w+\W+)?{_RIGHT}", re.IGNORECASE)
# Beside any of these, a `yes` that is not a JSON object's verdict is not trusted.
_CONTRARY = re.compile(
    rf"(?:\b(?:not|never|cannot)|n['’]t)\W+(?:\w+\W+){{0,2}}{_RIGHT}"
    r"|\b(?:in(?:correct|accurate|valid)|ungrounded|wrong|fail|reject)"
    r"|(?:^|[.:?!,—–-])[\s*_]{0,8}no[*_]{0,3} ?(?:[.,!]|$)",
    re.IGNORECASE | re.MULTILINE,
)
_QUALIFIED = re.compile(
    r"\?|\b(?:but|however|although|though|except|unless|only|if|partly|partial\w*|not|no)\b|n['’]t\b", re.I
)
_FIRST_LABEL = re.compile(r"\b(yes|partial|no|unsure)\b", re.IGNORECASE)


class JudgeVerdict(NamedTuple):
    label: Label
    reason: str


def read_verdict(reply: str) -> JudgeVerdict | None:
    """Reads the one verdict that a reply gives. None if it gives none, or several that differ.

    A pass takes more than a fail: nothing that the reply goes on to say may qualify or contradict it.
    """
    text = without_reasoning(reply[-MAX_REPLY_CHARS:])
    verdicts, prose = _in_objects(text)
    if not verdicts:
        lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("```")]
        keyed = _KEYED.findall(text)
        labels = list(map(_label_in, keyed)) or list(filter(None, map(_label_in, lines[:1] + lines[-1:])))
        verdicts = [JudgeVerdict(label, text) if label else None for label in labels]
    if len({verdict and verdict.label for verdict in verdicts}) != 1 or not (last := verdicts[-1]):
        return None
    if last.label == "yes" and (
        _CONTRARY.search(prose) or any(_label_in(each) != "yes" for each in _KEYED.findall(prose))
    ):
        return None
    return JudgeVerdict(last.label, _tidy(last.reason))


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


def _in_objects(text: str) -> tuple[list[JudgeVerdict | None], str]:
    """The verdicts of a text's JSON objects, None for one that is no label, and the text after the last."""
    verdicts: list[JudgeVerdict | None] = []
    decoder, start, after = json.JSONDecoder(strict=False), text.find("{"), 0
    for _ in range(_MAX_OBJECTS):
        if start < 0:
            break
        try:
            found, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            found, end = {}, start + 1
        fields: dict[str, Any] = {key.lower(): value for key, value in found.items()}
        reason = fields.get("reason") or fields.get("explanation")
        if labels := [_label_of(fields[key]) for key in _KEYS if key in fields]:
            reason, after = reason if isinstance(reason, str) else "", end
            verdicts += [JudgeVerdict(label, reason) if label else None for label in labels]
        start = text.find("{", end)
    return verdicts, text[after:]


def _label_of(value: Any) -> Label | None:
    if isinstance(value, int | float):
        return "yes" if value == 1 else "no"
    if not isinstance(value, str):
        return None
    return "no" if _NEGATED.match(value.strip()) else _LABELS.get(value.strip().lower())


def _label_in(line: str) -> Label | None:
    """The label that a line opens with. `Correct: 358` gives a value, and `Yes, but` is no pass."""
    line = _MARKUP.sub("", line[:1_000]).strip()
    if _NEGATED.match(line):
        return "no"
    found = _LABELLED.match(line)
    label = _LABELS.get(found[1].casefold()) if found else None
    if found and label == "yes" and (found[0].endswith(":") or _QUALIFIED.search(line)):
        return None
    return label


def _tidy(reason: str) -> str:
    return " ".join(reason[:_MAX_REASON_CHARS].split())
