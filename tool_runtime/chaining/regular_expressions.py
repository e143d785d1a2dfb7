"""Runs a model's regular expression on the fastest engine that gives `re`'s answer and cannot hang."""

import re
import time
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from vakra_engine._core.like import select_like
from vakra_engine._core.patterns import MAX_PLACES, AsciiPattern, select_matching
from vakra_engine._core.selection import Selection
from vakra_engine._core.table import Column, ToolFailure
from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.tool_runtime.chaining import limits

_SET = r"\[\^?+\]?+(?:\\.|[^\]\\])*+\]"
# What matches one character: a plain one, a dot, an escaped one, a class or a set.
_PLACE = re.compile(rf"[^\\^$*+?{{[|()]|\\[^0-9A-Za-z]|\\[dDsSwWnt]|{_SET}", re.DOTALL)
_ALTERNATIVE = re.compile(rf"(\^?)((?:{_PLACE.pattern})*+)(\$?)(\||\Z)", re.DOTALL)
_ASCII = "".join(map(chr, range(128)))
_COUNTED_REPEAT = re.compile(r"(\))?\{(\d+)")
_VERBOSE_FLAG = re.compile(r"\(\?[a-zA-Z]*x")
# An escape, a set, or a brace that opens no count.
_TOKEN = re.compile(rf"\\N\{{[^}}]*\}}|\\.|{_SET}|\{{(?!(?:\d+,?\d*|,\d*)\}})", re.DOTALL)
_REPEATED_GROUP_OR_COMMENT = re.compile(r"\)[*+{]|\(\?#")
_BACK_REFERENCE = re.compile(r"\\[1-9]|\(\?P=")
_MAX_QUICK_STEPS = 10**5
_MAX_UNTIMED_STEPS = 10**7
_QUICK_SECONDS = 0.005

# `re` warns that sets such as `[[a]]` may change their meaning, which is no concern of the user's.
warnings.filterwarnings("ignore", category=FutureWarning, module=re.escape(__name__))


def search_rows(column: Column, condition: str, pattern: object) -> Selection:
    """The rows that a `like` or a `contains` filter keeps."""
    if condition == "like":
        if not isinstance(pattern, str):
            raise ToolFailure(f"'{type(pattern).__name__}' object has no attribute 'replace'")
    elif column.dtype != "object":
        raise ToolFailure("Can only use .str accessor with string values!")
    elif column.holds_only_blobs:
        raise ToolFailure("Cannot use .str.contains with values of inferred dtype 'bytes'.")
    elif not isinstance(pattern, str):
        raise ToolFailure("first argument must be string or compiled pattern")
    if len(pattern) > limits.MAX_PATTERN_LENGTH:
        raise ToolFailure(f"the pattern is longer than {limits.MAX_PATTERN_LENGTH:,} characters")
    return select_like(column, pattern) if condition == "like" else rows_matching(column, pattern)


def rows_matching(column: Column, pattern: str) -> Selection:
    """The rows in whose text `re.search` finds the pattern, ignoring case."""
    # Folding the case of a wide set takes `re` many milliseconds.
    if pattern.count("[") > limits.MAX_PATTERN_SETS:
        raise ToolFailure(f"the pattern has more than {limits.MAX_PATTERN_SETS} character sets")
    if shortcut := fixed_length_pattern(pattern):
        # `re` cannot be interrupted, so it gets only these patterns, which never backtrack.
        return select_matching(column, lambda texts: map(_compiled(pattern).search, texts), shortcut)
    return select_matching(column, _TimedSearch(pattern))


@lru_cache(maxsize=256)
def fixed_length_pattern(pattern: str) -> AsciiPattern | None:
    """Compile a pattern without groups or repeats, such as `Smith` or `^a.c|[0-9]$`. None for any other."""
    alternatives, at, more = [], 0, True
    while more:
        found = _ALTERNATIVE.match(pattern, at)
        if found is None or (found[1] and found[3] and not found[2]):
            return None
        alternatives.append((bool(found[1]), _PLACE.findall(found[2]), bool(found[3])))
        at, more = found.end(), bool(found[4])
    if sum(len(places) for _, places, _ in alternatives) > MAX_PLACES:
        return None
    try:
        return AsciiPattern(
            (opens, map(_ascii_matches, places), closes) for opens, places, closes in alternatives
        )
    except ToolFailure:
        return None


@lru_cache(maxsize=1024)
def _ascii_matches(place: str) -> bytes:
    if place.isascii() and place.isalnum():
        return (place.lower() + place.upper()).encode()
    return "".join(_compiled(place).findall(_ASCII)).encode()


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.IGNORECASE)
    except (re.error, RecursionError, ValueError) as error:
        raise ToolFailure(str(error)) from None


class _TimedSearch:
    """Searches texts with the `regex` package, which releases the GIL and takes a time limit.

    Beyond printable ASCII it differs from `re` on what is a letter, a space or the other case.
    So `re` gets such a text, if it is short enough that no backtracking can take long. It also gets
    any text so short that setting a time limit would cost more than the search.
    """

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._search_exactly = _compiled(pattern).search  # `re` also decides what is valid
        self._longest_quick = _longest_text(pattern, _MAX_QUICK_STEPS)
        self._longest_exact = _longest_text(pattern, _MAX_UNTIMED_STEPS)
        if _unrolled_size(pattern) > limits.MAX_PATTERN_REPEATS:
            raise ToolFailure(f"the pattern repeats more than {limits.MAX_PATTERN_REPEATS:,} times")
        self._seconds_left = limits.PATTERN_SECONDS

    @lazy
    def _search(self) -> Callable[..., Any]:
        import regex

        pattern = _TOKEN.sub(_as_re_reads_it, self._pattern)
        try:
            return regex.compile(pattern, regex.IGNORECASE | regex.VERSION0, cache_pattern=False).search
        except (regex.error, RecursionError, ValueError) as error:
            raise ToolFailure(str(error)) from None

    def __call__(self, texts: list[str]) -> list[Any]:
        self._seconds_left += (sum(map(len, texts)) + 20 * len(texts)) * limits.PATTERN_SECONDS_PER_CHARACTER
        # This thread's own time is counted, so that a busy machine does not change a reply.
        self._deadline = time.thread_time() + self._seconds_left
        self._read_clock()
        short = min(self._longest_quick, _longest_text(self._pattern, _MAX_UNTIMED_STEPS // len(texts)))
        needs_no_clock = max(map(len, texts)) <= short and self._has_time_for_re()
        found = list(map(self._search_exactly if needs_no_clock else self._find, texts))
        self._read_clock()
        return found

    def _read_clock(self) -> None:
        self._seconds_left = self._deadline - time.thread_time()
        # Reading CPU time is a system call, so quick searches go by the wall clock until it is due again.
        self._next_reading = time.perf_counter() + _QUICK_SECONDS

    def _has_time_for_re(self) -> bool:
        """`re` can be much the slower, and must not use up the time that `regex` would have met."""
        return self._seconds_left > limits.PATTERN_SECONDS / 2

    def _find(self, text: str) -> Any:
        if time.perf_counter() > self._next_reading:
            self._read_clock()
        suits_re = len(text) <= self._longest_quick or (
            len(text) <= self._longest_exact
            and not (text and self._pattern.isascii() and text.isascii() and text.isprintable())
        )
        if suits_re and self._has_time_for_re():
            return self._search_exactly(text)
        # The first try keeps the GIL: handing it over costs more than most searches.
        timeout, concurrent = _QUICK_SECONDS, False
        while (left := self._seconds_left) > 0:
            try:
                return self._search(text, concurrent=concurrent, timeout=timeout)
            except TimeoutError:
                self._read_clock()
            if self._seconds_left > 0:
                # `regex` counts the time of all threads, so a try that was cut short is not charged.
                self._deadline += left - self._seconds_left
                self._seconds_left, timeout, concurrent = left, max(1.2 * left, 2 * timeout), True
        raise ToolFailure("the pattern takes too long on this column; use a simpler one")


def _longest_text(pattern: str, steps: int) -> float:
    """The length of text up to which `re` cannot take more than that many steps."""
    # Each repeat multiplies the ways to match by the text's length at most, and each choice by two.
    if _VERBOSE_FLAG.search(pattern) or _REPEATED_GROUP_OR_COMMENT.search(pattern):
        return 0
    bare = _TOKEN.sub("a", pattern)
    repeats = sum(map(bare.count, "*+{")) + len(_BACK_REFERENCE.findall(pattern))
    choices = bare.count("|") + bare.count("?") - bare.count("(?")
    return float((steps // (len(pattern) + 1) >> choices) ** (1 / (repeats + 1))) - 1


def _unrolled_size(pattern: str) -> int:
    """An upper bound on the compiled pattern's size: `regex` writes out each counted repeat."""
    of_groups, of_letters, verbose = 1, len(pattern), _VERBOSE_FLAG.search(pattern)
    for group, digits in _COUNTED_REPEAT.findall(pattern):
        count = int(digits.lstrip("0")[:12] or 1)
        # In a verbose pattern, white space and comments can hide what a count applies to.
        if group or verbose:
            of_groups *= count
        else:
            of_letters += count
    return of_groups * of_letters


def _as_re_reads_it(token: re.Match[str]) -> str:
    """Escape syntax that only `regex` has: POSIX classes and fuzzy matching."""
    text = token[0]
    if text[0] == "[":
        return "[" + re.sub(r"(\\.)|\[", lambda inner: inner[1] or r"\[", text[1:], flags=re.DOTALL)
    return r"\{" if text == "{" else text
