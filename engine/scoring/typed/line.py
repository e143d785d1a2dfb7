"""The last line of a typed answer, `ANSWER: <JSON>` or `ANSWER: REFUSE`: writing and reading it."""

import json
import re
from decimal import Decimal
from typing import Any, NamedTuple

from vakra_engine.store.records import AnswerForm

INSTRUCTION = """\
When you have the answer, end your reply with one line that gives it as JSON, with nothing after it:
ANSWER: <a number, a "text", a [list], or a [[list], [of rows]]>
Give only the values asked for, as the tools spelled them. If you cannot answer, end with ANSWER: REFUSE"""
REFUSAL_LINE = "ANSWER: REFUSE"

_MARKER = re.compile(r"^[ \t>#*_`+\ufeff-]{0,20}+answer[*_` ]{0,6}[:：]", re.IGNORECASE | re.MULTILINE)
_OPENING = re.compile(r"[\s*_]*+(?:```(?:json|text)\b)?[\s*_`]*+")
_CLOSING = " \t\r\n*_`~.-"  # Markdown's marks, a rule or a full stop
# A decimal keeps its last zeros, which say how far a number was rounded.
_decode = json.JSONDecoder(parse_float=Decimal).decode


class TypedLine(NamedTuple):
    """How an answer ends. It is `broken` if it has `ANSWER:`, but not as a last line that can be read."""

    form: AnswerForm
    text: str = ""  # what follows the marker
    value: Any = None
    refuses: bool = False


def typed_line(value: Any) -> str:
    """The line that gives a value, a list of values or a list of rows as the answer."""
    return f"ANSWER: {json.dumps(value, ensure_ascii=False, default=repr)}"


def read_typed_line(answer: str) -> TypedLine:
    """Read an answer's last `ANSWER:` line. Its JSON may run over further lines, but nothing may follow."""
    if ends := [found.end() for found in _MARKER.finditer(answer)]:
        opening = _OPENING.match(answer, ends[-1])
        text = answer[opening.end() if opening else ends[-1] :].rstrip(_CLOSING)
        if text.upper() == "REFUSE":
            return TypedLine("typed", text, refuses=True)
        try:
            return TypedLine("typed", text, _decode(text))
        except (ValueError, ArithmeticError, RecursionError):
            pass
    return TypedLine("broken" if "ANSWER:" in answer else "prose")
