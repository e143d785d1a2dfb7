"""Writes records as JSON and reads them back exactly, as replay needs: `NaN` and broken Unicode too."""

import json
import math
from typing import Any, TypeVar

import msgspec

from vakra_engine.store.records import Trajectory

T = TypeVar("T")

_encoder = msgspec.json.Encoder(enc_hook=repr)


def encode(record: msgspec.Struct) -> bytes:
    # msgspec is fast but writes NaN as null and refuses lone surrogates; `json` keeps both.
    if not (isinstance(record, Trajectory) and any(_has_non_finite(s.arguments) for s in record.steps)):
        try:
            return _encoder.encode(record)
        except (UnicodeEncodeError, TypeError):
            pass
    return json.dumps(msgspec.to_builtins(record, enc_hook=repr), skipkeys=True).encode()


def decode(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(body), shape)


def _has_non_finite(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_non_finite, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_has_non_finite, value))
    return isinstance(value, float) and not math.isfinite(value)
