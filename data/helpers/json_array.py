"""Reads a JSON array a record at a time, and a large record a part at a time.

Streaming parsers give no byte offsets and refuse the `NaN` that Python writes, so this drives the
standard library's scanner over a sliding window. The window is decoded as Latin-1, which leaves
JSON's structure as it is and makes every position a byte offset. A record that does not fit in the
window is only outlined, and its parts are parsed when they are asked for.
"""

import io
import json
import re
import secrets
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

from vakra_engine.data.helpers import json_outline, text
from vakra_engine.data.helpers.cache import content_key
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.helpers.file_watch import FileWatch
from vakra_engine.data.helpers.json_outline import Outline

LARGE_BYTES = 4 * 2**20
# What may be parsed at once. Arrays and objects take many times their size in memory; a string does not.
MAX_PARSED_BYTES = 128 * 2**20
MAX_STRING_BYTES = 2**30
_LONGEST_TOKEN = 16  # an error this near the window's end may only be a token cut in two
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SPACE = re.compile(r"[ \t\r\n]*")
_PLACEHOLDER = secrets.token_hex(16)  # stands for a large value while the text around it is parsed
_scan = json.JSONDecoder().raw_decode


class Span(NamedTuple):
    """Where a record lies in the UTF-8 form of its file."""

    offset: int
    length: int
    line: int
    outline: Outline | None = None


def iter_spans(path: Path) -> Iterator[tuple[Any, Span]]:
    """Yield each record, parsed whole, with its place."""
    for record, span in JsonFile(path).records():
        yield loaded(record), span


def loaded(value: Any) -> Any:
    """`value` itself or, if it is a `LargeValue`, all that it holds."""
    return value.load() if isinstance(value, LargeValue) else value


class JsonFile:
    """A file of JSON records in any Unicode encoding. Reading raises `InputChanged` once it has changed."""

    def __init__(self, path: Path, *, allow_surrogates: bool = False) -> None:
        self.path = path
        self.watch = FileWatch(path)
        self.allow_surrogates = allow_surrogates
        self._utf8_copy: tempfile.SpooledTemporaryFile[bytes] | None = None
        self._copy_lock = threading.Lock()
        if path.exists() and not path.is_file():
            raise VakraError(f"{path} is not an ordinary file.", "Replace it with one, or remove it.")
        encoding = json.detect_encoding(self.read(0, 4))
        if not encoding.startswith("utf-8"):
            self._copy_as_utf8(encoding)

    def records(self) -> Iterator[tuple[Any, Span]]:
        """Yield each record with its place, a long one as a `LargeValue`.

        Bare records, one or a line each, read like an array of them.
        """
        window = _TextWindow(self)
        if not window.peek():
            raise VakraError(f"{self.path} is empty.", "It should hold a JSON array of records.")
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

    def record_at(self, span: Span) -> Any:
        """Read again a record that `records` found. One over `LARGE_BYTES` comes as a `LargeValue`."""
        if span.outline and span.length > LARGE_BYTES:
            return LargeValue(self, span.outline)
        return self.parse([(span.offset, self.read(span.offset, span.length))])

    def read(self, offset: int, size: int) -> bytes:
        """Read bytes of the file's UTF-8 form."""
        if self._utf8_copy:
            with self._copy_lock:
                self._utf8_copy.seek(offset)
                return self._utf8_copy.read(size)
        with text.open_binary(self.path) as file:
            file.seek(offset)
            content = file.read(size)
        self.watch.check()
        return content

    def parse(self, pieces: Sequence[tuple[int, bytes]]) -> Any:
        """Parse pieces of text joined together. Each comes with its offset, so an error has its place."""
        raw = b"".join(piece for _, piece in pieces)

        def offset_of(at: int) -> int:
            for offset, piece in pieces:  # noqa: B007
                if at <= len(piece):
                    break
                at -= len(piece)
            return offset + at

        try:
            source = raw.decode()
            if text.has_too_many_brackets(source):
                raise self.too_large(pieces[0][0], f"has more than {text.MAX_BRACKETS:,} opening brackets")
            value = json.loads(source)
        except UnicodeDecodeError as error:
            line = self.place_of(offset_of(error.start))[0] - raw.count(b"\n", 0, error.start)
            raise text.undecodable(self.path, error, line) from error
        except json.JSONDecodeError as error:
            problem = text.mistake_at(source, error.pos) or error.msg
            raise self.broken(offset_of(len(source[: error.pos].encode())), problem) from None
        except ValueError:
            raise self.broken(pieces[0][0], "a number has too many digits") from None
        if not self.allow_surrogates and (at := text.find_lone_surrogate(source)) is not None:
            line = self.place_of(offset_of(len(source[:at].encode())))[0]
            raise text.lone_surrogate(self.path, line, source[at : at + 6])
        return value

    def broken(self, offset: int, problem: str) -> VakraError:
        return text.broken_json(self.path, *self.place_of(offset), problem)

    def too_large(self, offset: int, problem: str) -> TaskTooLarge:
        return TaskTooLarge(
            f"{self.path}, line {self.place_of(offset)[0]}: a value {problem}.", "Shorten it."
        )

    def place_of(self, offset: int) -> tuple[int, int]:
        """Find the line and column of an offset, by reading up to it."""
        line, line_start = 1, len(_BYTE_ORDER_MARK) * (self.read(0, 3) == _BYTE_ORDER_MARK)
        for start in range(0, offset, LARGE_BYTES):
            chunk = self.read(start, min(LARGE_BYTES, offset - start))
            if line_ends := chunk.count(b"\n"):
                line, line_start = line + line_ends, start + chunk.rindex(b"\n") + 1
        return line, offset - line_start + 1

    def _copy_as_utf8(self, encoding: str) -> None:
        copy = tempfile.SpooledTemporaryFile(LARGE_BYTES)  # noqa: SIM115
        weakref.finalize(self, copy.close)
        with io.TextIOWrapper(text.open_binary(self.path), encoding, newline="") as file:
            try:
                while some := file.read(LARGE_BYTES):
                    copy.write(some.encode())
            except UnicodeError as error:
                problem = f"{self.path} starts as {encoding.upper()} but does not go on as it."
                raise VakraError(problem, "Save the file as UTF-8.") from error
        self._utf8_copy = copy


class LargeValue:
    """A JSON value that stays in its file, and is parsed in parts when they are asked for."""

    def __init__(self, file: JsonFile, outline: Outline) -> None:
        self._file = file
        self._outline = outline
        self.size = outline.end - outline.start  # in bytes of JSON text
        self.kind: Literal["array", "object", "scalar"] = "scalar"
        if (opening := file.read(outline.start, 1)) != b'"':
            self.kind = "array" if opening == b"[" else "object"

    def __repr__(self) -> str:
        return f"{self.head(200)}... ({self.size:,} bytes)"

    @property
    def key(self) -> str:
        """A cache key that changes if the value does."""
        return content_key(self._file.watch.digest(), self._outline.start)

    def head(self, limit: int) -> str:
        """The first `limit` characters of its JSON text, as the file spells it."""
        return self._file.read(self._outline.start, min(4 * limit, self.size)).decode(errors="ignore")[:limit]

    def load(self) -> Any:
        """Parse all of it. Raises `TaskTooLarge` past the limit."""
        self._check_size(self.size)
        return self._file.parse([(self._outline.start, self._file.read(self._outline.start, self.size))])

    def members(self, large_bytes: int | None = None) -> Any:
        """Parse an array or object, leaving each member over `large_bytes` as a `LargeValue`."""
        self._check_size(self.own_size(large_bytes))
        large = self._inner_over(large_bytes)
        return self._members_between(self._outline.start, self._outline.end - 1, large)

    def batches(self) -> Iterator[list[Any]]:
        """Yield an array's items, or an object's pairs of key and value, some thousands at a time.

        A member over `LARGE_BYTES` comes as a `LargeValue`. A string is one batch of one item.
        """
        if self.kind == "scalar":
            yield [self.load()]
            return
        large = self._inner_over()
        for after, before in pairwise([self._outline.start, *self._outline.commas, self._outline.end - 1]):
            members = self._members_between(after, before, [v for v in large if after < v.start < before])
            yield members if self.kind == "array" else list(members.items())

    def own_size(self, large_bytes: int | None = None) -> int:
        """The bytes that `members` would parse."""
        return self.size - sum(inner.end - inner.start for inner in self._inner_over(large_bytes))

    def _check_size(self, size: int) -> None:
        if size > (limit := MAX_STRING_BYTES if self.kind == "scalar" else MAX_PARSED_BYTES):
            raise self._file.too_large(self._outline.start, f"is larger than {limit // 2**20:,} MB")

    def _inner_over(self, size: int | None = None) -> list[Outline]:
        size = LARGE_BYTES if size is None else size
        return [inner for inner in self._outline.inner if inner.end - inner.start > size]

    def _members_between(self, after: int, before: int, large: Sequence[Outline]) -> Any:
        """Parse the members between two of its own brackets or commas."""
        opening, closing = (b"[", b"]") if self.kind == "array" else (b"{", b"}")
        left_out = {f"{_PLACEHOLDER}{inner.start}": inner for inner in large}
        pieces, at = [(after, opening)], after + 1
        for placeholder, inner in left_out.items():
            pieces += [
                (at, self._file.read(at, inner.start - at)),
                (inner.start, f'"{placeholder}"'.encode()),
            ]
            at = inner.end
        members = self._file.parse([*pieces, (at, self._file.read(at, before - at)), (before, closing)])
        if left_out:
            for place, member in enumerate(members) if self.kind == "array" else members.items():
                if type(member) is str and member in left_out:
                    members[place] = LargeValue(self._file, left_out[member])
        return members


class _TextWindow:
    """Walks along a file, with at least a chunk of it ahead in memory."""

    def __init__(self, file: JsonFile) -> None:
        self._file = file
        self._line = 1
        self._at = 0
        self._move_to(len(_BYTE_ORDER_MARK) * (file.read(0, 3) == _BYTE_ORDER_MARK))

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space is not None
            self._advance(space.end())
            if self._holds_the_end or len(self._text) - self._at >= json_outline.CHUNK_BYTES:
                return self._text[self._at : self._at + 1]
            self._move_to(self._start + self._at)

    def expect(self, character: str, problem: str) -> None:
        if self.peek() != character:
            raise self.broken(problem)
        self._at += 1

    def record(self) -> tuple[Any, Span]:
        self.peek()
        try:
            return self._parsed_record() or self._outlined_record()
        except RecursionError:
            raise text.too_deep(self._file.path, self._line) from None

    def broken(self, problem: str) -> VakraError:
        return self._file.broken(self._start + self._at, text.mistake_at(self._text, self._at) or problem)

    def _parsed_record(self) -> tuple[Any, Span] | None:
        """Parse the next record, unless it goes on beyond the window."""
        try:
            record, end = _scan(self._text, self._at)
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
            if is_cut and not self._holds_the_end:
                return None
            self._at = error.pos
            ended = error.pos >= len(self._text.rstrip())
            raise self.broken("the file ends early" if ended else error.msg) from None
        except ValueError:
            raise self.broken("a number has too many digits") from None
        span = Span(self._start + self._at, end - self._at, self._line)
        source = self._text[self._at : end]
        if not source.isascii() or ("\\u" in source and not self._file.allow_surrogates):
            record = self._file.parse([(span.offset, source.encode("latin-1"))])
        if source.count("[") + source.count("{") > text.MAX_NESTING and text.is_too_deep(record):
            raise RecursionError
        self._advance(end)
        return record, span

    def _outlined_record(self) -> tuple[LargeValue, Span]:
        if self.peek() not in "[{":
            raise self.broken("expected a record")
        try:
            outline, line_ends = json_outline.outline_at(self._file.read, self._start + self._at)
        except EOFError:
            raise self.broken("this record never ends; a quote or a bracket is missing") from None
        span = Span(outline.start, outline.end - outline.start, self._line, outline)
        self._line += line_ends
        self._move_to(outline.end)
        return LargeValue(self._file, outline), span

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _move_to(self, offset: int) -> None:
        size = 2 * json_outline.CHUNK_BYTES
        self._text = self._file.read(offset, size).decode("latin-1")
        self._holds_the_end = len(self._text) < size
        self._start, self._at = offset, 0  # of `_text` in the file, and of the next character in `_text`
