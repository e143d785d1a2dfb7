"""Remembers the replies of queries that give the same result every time."""

import re
import threading
from collections.abc import Hashable
from operator import itemgetter, length_hint

from cachetools import LRUCache
from msgspec import structs

from vakra_engine.data.catalog.records import Endpoint, Fixed, Scalar
from vakra_engine.tool_runtime.protocol import LazyReply, Reply

MEMO_CHARACTERS = 16 << 20  # of text; the values beside it take a few times as much
_ENTRY_OVERHEAD = 1_000  # about what the key, the reply and its value take when all are short
_CLOCK_WORDS = ("now", "localtime", "subsec", "subsecond")
# Matches SQL whose result depends on the clock, the machine or chance. `= 'now'` only compares text.
VOLATILE_SQL = re.compile(
    rf"""(?<!=)(?<!=\s)['"](?:{"|".join(_CLOCK_WORDS)})['"] | \bcurrent_(?:date|time|timestamp)\b
    | \b(?:random|randomblob|sqlite_\w+)\s*\( | \b(?:date|time|datetime|julianday|unixepoch)\s*\(\s*\)
    | \bstrftime\s*\(\s*(?:'[^']*'|\?)\s*\)""",
    re.IGNORECASE | re.VERBOSE,
)


def is_volatile(endpoint: Endpoint) -> bool:
    """Whether the statement reads the clock or draws random numbers."""
    fixed = tuple(binding.value for binding in endpoint.bound if isinstance(binding, Fixed))
    return VOLATILE_SQL.search(endpoint.sql) is not None or names_the_clock(fixed)


def names_the_clock(values: tuple[Scalar, ...]) -> bool:
    """Whether a bound value could make a statement read the clock, as 'now' does in `date(?)`."""
    for value in values:  # noqa: SIM110, since a generator would cost a twentieth of a whole call
        if type(value) is str and value.lower() in _CLOCK_WORDS:
            return True
    return False


class Memo:
    """Keeps recent replies in memory, up to a total length of text. Safe to use from several threads."""

    def __init__(self, max_characters: int = MEMO_CHARACTERS) -> None:
        self._entries: LRUCache[Hashable, tuple[Reply, int]] = LRUCache(max_characters, itemgetter(1))
        self._largest = max_characters // 8
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Reply | None:
        with self._lock:
            if key not in self._entries:
                return None
            reply = self._entries[key][0]
        # A lazy reply keeps its text once that is read, so callers never get the memo's own copy.
        return structs.replace(reply) if isinstance(reply, LazyReply) else reply

    def put(self, key: Hashable, reply: Reply, values: tuple[Scalar, ...]) -> None:
        if isinstance(reply, LazyReply):
            reply, size = structs.replace(reply), self._largest  # it holds a file, so only a few are kept
        else:
            size = _ENTRY_OVERHEAD + len(reply.text) + sum(map(length_hint, values))
        if size <= self._largest:
            with self._lock:
                self._entries[key] = (reply, size)
