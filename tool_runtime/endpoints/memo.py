"""Remembers replies that cannot change."""

import re
import threading
from collections import OrderedDict
from collections.abc import Hashable

from vakra_engine.data.catalog.records import Endpoint, Fixed, Scalar
from vakra_engine.tool_runtime.protocol import Reply

MEMO_CHARACTERS = 16 << 20  # of text; the values beside it take a few times as much
_ENTRY_OVERHEAD = 1_000  # about what the key, the reply and its value take when all are short
_VOLATILE = re.compile(
    r"""\brandom(?:blob)?\s*\( | \bcurrent_(?:date|time|timestamp)\b | ['"](?:now|subsec|subsecond)['"]
    | \b(?:date|time|datetime|julianday|unixepoch)\s*\(\s*\) | \bstrftime\s*\(\s*(?:'[^']*'|\?)\s*\)""",
    re.IGNORECASE | re.VERBOSE,
)


def is_volatile(endpoint: Endpoint) -> bool:
    """Whether the statement reads the clock or draws random numbers."""
    fixed = tuple(binding.value for binding in endpoint.bound if isinstance(binding, Fixed))
    return _VOLATILE.search(endpoint.sql) is not None or names_the_clock(fixed)


def names_the_clock(values: tuple[Scalar, ...]) -> bool:
    """`date(?)` reads the clock when it is given 'now'."""
    return any(isinstance(value, str) and value.lower() in ("now", "subsec", "subsecond") for value in values)


class Memo:
    """Forgets the least recently used replies once their text passes a limit."""

    def __init__(self, max_characters: int = MEMO_CHARACTERS) -> None:
        self._max_characters = max_characters
        self._entries: OrderedDict[Hashable, tuple[Reply, int]] = OrderedDict()
        self._characters = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Reply | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, reply: Reply, values: tuple[Scalar, ...]) -> None:
        size = _ENTRY_OVERHEAD + len(reply.text) + sum(len(v) for v in values if isinstance(v, str))
        if size > self._max_characters // 8:
            return
        with self._lock:
            if key not in self._entries:
                self._entries[key] = (reply, size)
                self._characters += size
            while self._characters > self._max_characters:
                self._characters -= self._entries.popitem(last=False)[1][1]
