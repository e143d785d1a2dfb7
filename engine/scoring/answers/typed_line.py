"""The last line of a typed answer, `ANSWER: <JSON>` or `ANSWER: REFUSE`: asking for it and writing it."""

import json
from typing import Any

INSTRUCTION = """\
When you have the answer, end your reply with one line that gives it as JSON, with nothing after it:
ANSWER: <a number, a "text", a [list], or a [[list], [of rows]]>
Give only the values asked for, as the tools spelled them. If you cannot answer, end with ANSWER: REFUSE"""
REFUSAL_LINE = "ANSWER: REFUSE"


def typed_line(value: Any) -> str:
    """The line that gives a value, a list of values or a list of rows as the answer."""
    return f"ANSWER: {json.dumps(value, ensure_ascii=False, default=repr)}"
