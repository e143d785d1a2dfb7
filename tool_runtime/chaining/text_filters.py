"""`contains` and `like`, with a bound on what a model's pattern can cost."""

import math
import re
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from vakra_engine._core.patterns import select_containing, select_like, select_matching
from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column, ToolFailure
from vakra_engine.tool_runtime.chaining import limits

_SYNTAX = frozenset(".^$*+?{}[]\\|()")
_REPEATS = frozenset("*+?{")
_COUNTED_REPEAT = re.compile(r"(\)[^(){]*)?\{(\d+)")
# An escape, a set, or a brace that opens no count.
_TOKEN = re.compile(r"\\N\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(?!(?:\d+,?\d*|,\d*)\})", re.DOTALL)
_SHORT_PATTERN = 100
_FEW_BRANCHES = 4

# `re` warns that sets such as `[[a]]` may change their meaning, which is no concern of the user's.
warnings.filterwarnings("ignore", category=FutureWarning, module=re.escape(__name__))


def is_plain_text(pattern: str) -> bool:
    return pattern.isascii() and _SYNTAX.isdisjoint(pattern)


def rows_like(column: Column, pattern: object) -> Selection:
    if not isinstance(pattern, str):
        raise ToolFailure(f"'{type(pattern).__name__}' object has no attribute 'replace'")
    return select_like(column, _within_limit(pattern))


def rows_containing(column: Column, pattern: object) -> Selection:
    if column.dtype != "object":
        raise ToolFailure("Can only use .str accessor with string values!")
    if column.holds_only_blobs:
        raise ToolFailure("Cannot use .str.contains with values of inferred dtype 'bytes'.")
    if not isinstance(pattern, str):
        raise ToolFailure("first argument must be string or compiled pattern")
    if is_plain_text(pattern):
        return select_containing(column, pattern)
    return select_matching(column, _searcher(_within_limit(pattern)))


def _within_limit(pattern: str) -> str:
    if len(pattern) > limits.MAX_PATTERN_LENGTH:
        raise ToolFailure(f"the pattern is longer than {limits.MAX_PATTERN_LENGTH:,} characters")
    return pattern


def _searcher(pattern: str) -> Callable[[list[str]], Iterable[object]]:
    try:
        search = re.compile(pattern, re.IGNORECASE).search
    except (re.error, RecursionError, ValueError) as error:
        raise ToolFailure(str(error)) from None
    # `re` cannot be interrupted, so it gets only patterns that cannot backtrack far.
    if (
        len(pattern) <= _SHORT_PATTERN
        and _REPEATS.isdisjoint(pattern)
        and pattern.count("|") <= _FEW_BRANCHES
    ):
        return lambda texts: [search(text) for text in texts]
    return _TimedSearch(pattern)


class _TimedSearch:
    """Runs on the `regex` package, which releases the GIL and takes a time limit."""

    def __init__(self, pattern: str) -> None:
        import regex

        if _unrolled_size(pattern) > limits.MAX_PATTERN_REPEATS:
            raise ToolFailure(f"the pattern repeats more than {limits.MAX_PATTERN_REPEATS:,} times")
        try:
            flags = regex.IGNORECASE | regex.VERSION0
            self._search = regex.compile(
                _TOKEN.sub(_as_re_reads_it, pattern), flags, cache_pattern=False
            ).search
        except (regex.error, RecursionError, ValueError) as error:
            raise ToolFailure(str(error)) from None
        self._seconds_left = limits.PATTERN_SECONDS

    def __call__(self, texts: list[str]) -> list[Any]:
        self._seconds_left += (sum(map(len, texts)) + 20 * len(texts)) * limits.PATTERN_SECONDS_PER_CHARACTER
        # This thread's own time is counted, so that a busy machine does not change a reply.
        deadline = time.thread_time() + self._seconds_left
        found = [self._find(text, deadline) for text in texts]
        self._seconds_left = deadline - time.thread_time()
        return found

    def _find(self, text: str, deadline: float) -> Any:
        # The first try keeps the GIL: handing it over costs more than most searches.
        timeout, concurrent = 0.005, False
        while (left := deadline - time.thread_time()) > 0:
            try:
                return self._search(text, concurrent=concurrent, timeout=timeout)
            except TimeoutError:
                timeout, concurrent = max(left, timeout), True
            except MemoryError:
                break
        raise ToolFailure("the pattern takes too long on this column; use a simpler one")


def _unrolled_size(pattern: str) -> int:
    """An upper bound: `regex` writes out each counted repeat when it compiles."""
    repeats = [(bool(group), max(int(count[:12]), 1)) for group, count in _COUNTED_REPEAT.findall(pattern)]
    of_groups = math.prod(count for follows_group, count in repeats if follows_group)
    return of_groups * (len(pattern) + sum(count for follows_group, count in repeats if not follows_group))


def _as_re_reads_it(token: re.Match[str]) -> str:
    """Disarm syntax that only `regex` has: POSIX classes and fuzzy matching."""
    text = token[0]
    if text[0] == "[":
        return "[" + re.sub(r"(\\.)|\[", lambda inner: inner[1] or r"\[", text[1:], flags=re.DOTALL)
    return r"\{" if text == "{" else text
