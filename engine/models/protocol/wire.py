"""Encodes and decodes JSON, tolerating what servers and models get wrong.

orjson is tried first for speed, and the more lenient `json` module handles what it refuses.
"""

import json
import math
from functools import partial
from typing import Any

import orjson

from vakra_engine.data.helpers.text import is_too_deep

MAX_NESTING = 64
too_deep = partial(is_too_deep, levels=MAX_NESTING)


def encode(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # half a surrogate pair, or an integer past 64 bits
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def decode(text: str | bytes) -> Any:
    """Parse JSON into a value that can be encoded again. Raises `ValueError`."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    try:
        return tidy(
            json.loads(text if isinstance(text, str) else text.decode("utf-8-sig", "replace"), strict=False)
        )
    except RecursionError:
        raise ValueError("nested too deeply") from None


def tidy(value: Any) -> Any:
    """Make a value from `json.loads` storable: a lone surrogate becomes `?`, and NaN or infinity null."""
    return json.loads(encode(value), parse_constant=lambda _: None, parse_int=_storable_number)


def _storable_number(digits: str) -> float | None:
    if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64:
        return int(digits)
    return number if math.isfinite(number := float(digits)) else None


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count(value: Any) -> int:
    return int(value) if value and isinstance(value, (int, float)) and 0 < value < 1e15 else 0
