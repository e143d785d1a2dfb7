"""Finds the large values inside a JSON value, and where it ends, without parsing it.

Only quotes, brackets and commas are looked at, a chunk at a time. msgspec's `Raw` would refuse the `NaN`
that Python writes, and streaming parsers build every value and give no byte offsets.
"""

from collections.abc import Callable
from itertools import count

from msgspec import Struct

from vakra_engine.data.helpers.text import MAX_NESTING

CHUNK_BYTES = 256 * 1024

_QUOTE, _COMMA, _NEWLINE, _OPEN, _CLOSE = b'",\n{}'
_TO_BRACES = 0x20  # setting this bit turns square brackets into braces


class Outline(Struct, array_like=True):
    """The place of an array, object or string of at least a chunk's size, and of those inside it."""

    start: int
    end: int = 0
    inner: "list[Outline]" = []
    commas: list[int] = []  # some of those between its own members, about a chunk apart


def outline_at(read: Callable[[int, int], bytes], start: int) -> tuple[Outline, int]:
    """Outline the array or object that opens at `start`, and count the line ends in it.

    `read` takes an offset and a size. Raises `EOFError` if the value never closes, and `RecursionError`
    if it is nested too deeply.
    """
    import numpy as np

    unclosed = [Outline(start)]
    string_start: int | None = None
    is_escaped = False
    line_ends = 0
    for offset in count(start + 1, CHUNK_BYTES):
        chunk = read(offset, CHUNK_BYTES)
        if not chunk:
            break
        if is_escaped:
            chunk = b"_" + chunk[1:]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        is_escaped = chunk.endswith(b"\\")

        data = np.frombuffer(chunk, np.uint8)
        braced = data | _TO_BRACES
        places = np.flatnonzero((data == _QUOTE) | (data == _COMMA) | (braced == _OPEN) | (braced == _CLOSE))
        is_quote = braced[places] == _QUOTE
        in_string = np.logical_xor.accumulate(is_quote) ^ (string_start is not None)
        if len(quotes := places[is_quote]):
            if string_start is not None:
                _keep_if_large(Outline(string_start, offset + int(quotes[0]) + 1), unclosed[-1])
            string_start = offset + int(quotes[-1]) if in_string[-1] else None

        places = places[~(in_string | is_quote)]
        marks = braced[places]
        opens = marks == _OPEN
        depths = len(unclosed) + np.cumsum(opens.view(np.int8) - (marks == _CLOSE), dtype=np.int32)
        if depths.max(initial=0) > MAX_NESTING:
            raise RecursionError
        # Brackets that pair up within the chunk hold nothing large, so only the others are followed.
        for _ in range(len(unclosed) - depths.min(initial=len(unclosed))):
            closed = unclosed.pop()
            closed.end = offset + int(places[np.argmax(depths == len(unclosed))]) + 1
            if not unclosed:
                return closed, line_ends + chunk.count(_NEWLINE, 0, closed.end - offset)
            _keep_if_large(closed, unclosed[-1])
        if len(commas := places[(marks == _COMMA) & (depths == len(unclosed))]):
            unclosed[-1].commas.append(offset + int(commas[-1]))
        while len(depths) and len(unclosed) < depths[-1]:
            unclosed.append(Outline(offset + int(places[opens & (depths == len(unclosed) + 1)][-1])))
        line_ends += int(np.count_nonzero(data == _NEWLINE))
    raise EOFError


def _keep_if_large(value: Outline, container: Outline) -> None:
    if value.end - value.start >= CHUNK_BYTES:
        container.inner.append(value)
