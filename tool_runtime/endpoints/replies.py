"""Builds a reply from a query's rows, or from its failure, in upstream's format and words."""

import codecs
import json
from collections.abc import Iterable, Mapping
from itertools import chain
from json.encoder import encode_basestring_ascii
from operator import itemgetter
from typing import Any
from urllib.parse import urlencode

import msgspec
import orjson

from vakra_engine.data.catalog.records import Endpoint
from vakra_engine.data.catalog.shapes import (
    Array,
    At,
    Cell,
    Concat,
    Constant,
    Each,
    Object,
    Pairs,
    Position,
    Row,
    Shape,
)
from vakra_engine.tool_runtime.endpoints.spilled_rows import Rows
from vakra_engine.tool_runtime.protocol import Reply

_compact = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":")).encode


def json_text(value: Any, scalars: Iterable[Iterable[Any]]) -> str:
    """Writes `value` as `json.dumps(indent=2)` does. `scalars` must cover every float in it.

    Infinity raises `ValueError`, and bytes `TypeError`.
    """
    # orjson is several times faster, and agrees with Python on floats that need no exponent.
    if [x for group in scalars for x in group if type(x) is float and x and not 1e-4 <= abs(x) < 1e16]:
        return _exact_json_text(value)
    try:
        text = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    except TypeError:
        return _exact_json_text(value)
    if not text.isascii():
        text = text.encode("ascii", __name__).decode()
    return text.replace("\x7f", "\\u007f")


def _exact_json_text(value: Any) -> str:
    return msgspec.json.format(_compact(value), indent=2)


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return encode_basestring_ascii(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error(__name__, _escape)


_STATUS_TITLES = {
    422: "Client error '422 Unprocessable Entity'",
    500: "Server error '500 Internal Server Error'",
}


def reply_to(endpoint: Endpoint, rows: Rows, constants: tuple[Any, ...]) -> Reply:
    """Shapes rows into a reply. Raises `ValueError`, `TypeError` or `IndexError` if they do not fit."""
    value = values_of(endpoint.reply, rows[:1], rows)[0] if rows else endpoint.empty_reply
    return json_reply(value, chain(rows, (constants,)))


def json_reply(value: Any, scalars: Iterable[Iterable[Any]] | None) -> Reply:
    """The reply that holds a JSON value. Given `scalars`, as `json_text` takes them, it is written faster."""
    try:
        return Reply(_exact_json_text(value) if scalars is None else json_text(value, scalars), value=value)
    except TypeError:  # FastAPI sends a blob as text, if it is UTF-8
        text = json.dumps(value, indent=2, allow_nan=False, default=bytes.decode)
        return Reply(text, value=json.loads(text))


def constants_of(endpoint: Endpoint) -> tuple[float, ...]:
    """The floats that a reply can hold besides its rows' own."""
    found: list[float] = []
    definition = msgspec.json.encode((endpoint.reply, endpoint.empty))
    json.loads(definition, parse_float=lambda written: found.append(float(written)))
    return tuple(found)


def values_of(shape: Shape, current: Rows, rows: Rows, before: int = 0) -> list[Any]:
    """The shape's value for each of the current rows, which follow `before` others in their list.

    Working by column keeps Python out of inner loops.
    """
    if len(current) == 1 and type(shape) is Object:  # the usual reply, for which columns are a detour
        row, value = current[0], {}
        for key, inner in shape.fields.items():
            is_plain = type(inner) is Cell and inner.if_null is None
            value[key] = row[inner.column] if is_plain else values_of(inner, current, rows, before)[0]  # type: ignore[union-attr]
        return [value]
    match shape:
        case Object():
            objects: list[dict[str, Any]] = [{} for _ in current]
            for key, inner in shape.fields.items():
                for each, member in zip(objects, values_of(inner, current, rows, before), strict=True):
                    each[key] = member
            return objects
        case Cell() if shape.if_null is None:
            return list(map(itemgetter(shape.column), current))
        case Each():
            return [values_of(shape.item, rows[shape.start : shape.stop], rows)] * len(current)
        case Row():
            return list(map(list, current))
        case Cell(column, if_null):
            return [if_null if row[column] is None else row[column] for row in current]
        case Constant(constant):
            return [constant] * len(current)
        case At(number, item):
            return values_of(item, [rows[number]], rows) * len(current) if current else []
        case Position(first):
            return list(range(first + before, first + before + len(current)))
        case Array(items):
            return _side_by_side(items, current, rows, before)
        case Concat(parts):
            return list(map("".join, _side_by_side(parts, current, rows, before)))
        case Pairs():
            return list(map(dict, current))


def _side_by_side(shapes: tuple[Shape, ...], current: Rows, rows: Rows, before: int) -> list[list[Any]]:
    columns = [values_of(shape, current, rows, before) for shape in shapes]
    return [[column[place] for column in columns] for place in range(len(current))]


def failure(reason: str) -> Reply:
    """The reply to a call that passed validation and then failed. Upstream leaves MCP's error flag off."""
    return Reply(f"Error calling API: {reason}", failed=True)


def route_failure(endpoint: Endpoint, arguments: Mapping[str, Any], status: int, reason: str) -> Reply:
    """The reply to a failed call: upstream's words for a translated route, and otherwise the reason."""
    if not endpoint.path:
        return failure(reason)
    sent = {p.name: arguments[p.name] for p in endpoint.parameters if p.name in arguments}
    query = f"?{urlencode(sent, errors='replace')}" if sent else ""
    return http_failure(status, f"http://localhost:8000{endpoint.path}{query}")


def http_failure(status: int, url: str) -> Reply:
    return failure(
        f"{_STATUS_TITLES[status]} for url '{url}'\n"
        f"For more information check: https://developer.mozilla.org/en-US/docs/Web/HTTP/Status/{status}"
    )
