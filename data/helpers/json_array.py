"""Reads a JSON array a record at a time, so that memory follows the largest record and not the file.

Streaming parsers give no byte offsets and refuse the `NaN` that Python writes, so this drives the
standard library's scanner over a sliding window. The window is decoded as Latin-1, which leaves
JSON's structure as it is and makes every position a byte offset.
"""

import io
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from vakra_engine.data.helpers import text
from vakra_engine.data.helpers.cache import cache_path, file_digest
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import replace_atomically

MAX_RECORD_BYTES = 128 * 2**20
_WINDOW_BYTES = 2**20
_LONGEST_TOKEN = 16  # an error this near the window's end may only be a token cut in two
_SPACE = re.compile(r"[ \t\r\n]*")
_scan = json.JSONDecoder().raw_decode


class Span(NamedTuple):
    """Where a record lies in the UTF-8 form of its file."""

    offset: int
    length: int
    line: int


def iter_spans(path: Path, *, allow_surrogates: bool = False) -> Iterator[tuple[Any, Span]]:
    """Each record with its place. Bare records, one or a line each, read like an array of them."""
    with text.open_binary(as_utf8(path)) as file:
        window = _TextWindow(file, path, allow_surrogates)
        if not window.peek():
            raise VakraError(f"{path} is empty.", "It should hold a JSON array of records.")
        if window.peek() == "{":
            while window.peek():
                yield window.record()
            return
        window.expect("[", "expected an array of records")
        if window.peek() != "]":
            yield window.record()
            while window.peek() != "]":
                window.expect(",", "expected ',' or ']'" if window.peek() else "the file ends early")
                yield window.record()
        window.expect("]", "expected ']'")
        if window.peek():
            raise window.broken("text after the end of the array")


def read_span(utf8_path: Path, span: Span) -> Any:
    """Read again a record that `iter_spans` found."""
    with text.open_binary(utf8_path) as file:
        file.seek(span.offset)
        try:
            return json.loads(file.read(span.length).decode())
        except ValueError as error:
            raise VakraError(f"{utf8_path} changed while it was in use.", "Start again.") from error


def as_utf8(path: Path) -> Path:
    """The file itself or, if it is UTF-16 or UTF-32, a UTF-8 copy in the cache."""
    with text.open_binary(path) as file:
        encoding = json.detect_encoding(file.read(4))
        if encoding.startswith("utf-8"):
            return path
        file.seek(0)
        copy = cache_path("utf8", file_digest(path), ".json")
        # Written each time: a copy that is never trusted cannot be damaged.
        with replace_atomically(copy) as partial, partial.open("w", encoding="utf-8", newline="") as target:
            try:
                shutil.copyfileobj(io.TextIOWrapper(file, encoding, newline=""), target)
            except UnicodeError as error:
                problem = f"{path} starts as {encoding.upper()} but does not go on as it."
                raise VakraError(problem, "Save the file as UTF-8.") from error
        return copy


class _TextWindow:
    def __init__(self, file: BinaryIO, path: Path, allow_surrogates: bool) -> None:
        self._allow_surrogates = allow_surrogates
        self._file = file
        self._path = path
        self._text = file.read(_WINDOW_BYTES).decode("latin-1")
        self._start = 0  # the file offset of `_text`
        self._at = 3 if self._text.startswith("\xef\xbb\xbf") else 0
        self._line = 1
        self._line_start = self._at

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space is not None
            self._advance(space.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def expect(self, character: str, problem: str) -> None:
        if self.peek() != character:
            raise self.broken(problem)
        self._at += 1

    def record(self) -> tuple[Any, Span]:
        self.peek()
        record, end = self._scan_whole_value()
        span = Span(self._start + self._at, end - self._at, self._line)
        source = self._text[self._at : end]
        if not source.isascii():
            try:
                record = json.loads(source.encode("latin-1").decode())
            except UnicodeDecodeError as error:
                raise text.undecodable(self._path, error, self._line) from error
        if not self._allow_surrogates:
            text.refuse_lone_surrogates(source, self._path, self._line)
        if source.count("[") + source.count("{") > text.MAX_NESTING and text.is_too_deep(record):
            raise text.too_deep(self._path, self._line)
        self._advance(end)
        return record, span

    def broken(self, problem: str) -> VakraError:
        column = self._start + self._at - self._line_start + 1
        return text.broken_json(
            self._path, self._line, column, text.mistake_at(self._text, self._at) or problem
        )

    def _scan_whole_value(self) -> tuple[Any, int]:
        while True:
            try:
                record, end = _scan(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if not (cut and self._read_more()):
                    ended = error.pos >= len(self._text.rstrip())
                    self._advance(error.pos)
                    raise self.broken("the file ends early" if ended else error.msg) from None
            except RecursionError:
                raise text.too_deep(self._path, self._line) from None
            except ValueError:
                raise self.broken("a number has too many digits") from None
            else:
                # A number that touches the window's end may go on beyond it.
                if end <= len(self._text) - _LONGEST_TOKEN or not self._read_more():
                    return record, end

    def _advance(self, to: int) -> None:
        if newlines := self._text.count("\n", self._at, to):
            self._line += newlines
            self._line_start = self._start + self._text.rindex("\n", self._at, to) + 1
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held >= MAX_RECORD_BYTES:
            raise VakraError(
                f"{self._path}, line {self._line}: a record is larger than {MAX_RECORD_BYTES // 2**20} MB.",
                "Shorten it, or look there for a missing quote or bracket.",
            )
        more = self._file.read(min(max(held, _WINDOW_BYTES), MAX_RECORD_BYTES - held))
        if more:
            self._start += self._at
            self._text = self._text[self._at :] + more.decode("latin-1")
            self._at = 0
            text.check_brackets(self._text, self._path, self._line)
        return bool(more)
