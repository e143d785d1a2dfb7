"""JSON spelled as `json.dumps(value, indent=2)` spells it, which that call does in pure Python."""

import codecs
import json
from collections.abc import Iterable
from json.encoder import encode_basestring_ascii
from typing import Any

import msgspec
import orjson

_compact = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":")).encode


def spell(value: Any, scalars: Iterable[Iterable[Any]]) -> str:
    """`scalars` must cover every float in `value`. Infinity raises `ValueError`, and bytes `TypeError`."""
    # orjson is several times faster, and agrees with Python on floats that need no exponent.
    if [x for group in scalars for x in group if type(x) is float and x and not 1e-4 <= abs(x) < 1e16]:
        return _spell_exactly(value)
    try:
        text = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    except TypeError:
        return _spell_exactly(value)
    if not text.isascii():
        text = text.encode("ascii", __name__).decode()
    return text.replace("\x7f", "\\u007f")


def _spell_exactly(value: Any) -> str:
    return msgspec.json.format(_compact(value), indent=2)


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return encode_basestring_ascii(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error(__name__, _escape)
