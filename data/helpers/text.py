"""Text files as people save them, and untrusted text on its way to a terminal."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vakra_engine.data.helpers.errors import VakraError

MAX_TEXT_BYTES = 256 * 2**20
MAX_LINE_CHARACTERS = 64 * 2**20
MAX_NESTING = 100
MAX_BRACKETS = 10_000_000

_MISTAKES = {
    "```": "a Markdown code fence",
    "//": "a comment",
    "/*": "a comment",
    "#": "a comment",
    "'": "single quotes in place of double",
    "version https://": "a Git LFS pointer in place of the file",
    "\x1f\x8b": "a gzip archive in place of the file",
    "PK\x03\x04": "a ZIP archive or a workbook in place of the file",
}
# Escapes are matched whole, so that a pair, or an escaped backslash before a `u`, is passed over.
_LONE_SURROGATE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]|(ud[89a-f]))", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with terminal controls and direction overrides spelled out, so that they stay text."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def open_binary(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise VakraError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def read_bytes(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> bytes:
    """Read a whole file, unless it is past the limit."""
    with open_binary(path) as file:
        if path.stat().st_size <= max_bytes and len(raw := file.read(max_bytes + 1)) <= max_bytes:
            return raw
    raise VakraError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MB.", "Split the file.")


def read_text(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a whole file in any Unicode encoding, with `\\n` line ends."""
    raw = read_bytes(path, max_bytes=max_bytes)
    try:
        return raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise undecodable(path, error) from error


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line that is not blank, without holding the file."""
    with open_binary(path) as file:
        lines = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)))
        number = 0
        try:
            while line := lines.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_LINE_CHARACTERS:
                    raise VakraError(
                        f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters.",
                        "Put one record on each line.",
                    )
                if text := line.strip():
                    yield number, text
        except UnicodeDecodeError as error:
            raise undecodable(path, error, number + 1) from error


def undecodable(path: Path, error: UnicodeDecodeError, first_line: int = 1) -> VakraError:
    """The error for bytes that are not text. `error.object` starts on `first_line` of `path`."""
    line = first_line + error.object.count(b"\n", 0, error.start)
    problem = f"{path}, line {line}: the text is not valid {error.encoding.upper()}"
    if line == 1 and error.object.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        problem = f"{path} is a gzip or ZIP archive or a workbook, not text"
    return VakraError(f"{problem}.", "Save the file as UTF-8.")


def read_json(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    """Read a whole JSON file, whose strings can then all be stored as UTF-8."""
    text = read_text(path, max_bytes=max_bytes)
    if not text.strip():
        raise VakraError(f"{path} is empty.", "Restore it, or remove it.")
    value = parse_json(text, path)
    if (at := find_lone_surrogate(text)) is not None:
        raise lone_surrogate(path, text.count("\n", 0, at) + 1, text[at : at + 6])
    return value


def find_lone_surrogate(json_text: str) -> int | None:
    """Find an escape that spells half of a surrogate pair: JSON allows it, but UTF-8 cannot hold it."""
    return next((found.start() for found in _LONE_SURROGATE.finditer(json_text) if found[1]), None)


def lone_surrogate(path: Path, line: int, escape: str) -> VakraError:
    return VakraError(f"{path}, line {line}: {escape} is half a surrogate pair.", "Remove that escape.")


def parse_json(text: str, path: Path, *, first_line: int = 1) -> Any:
    """Parse as Python writes JSON, `NaN` included. `text` starts on `first_line` of `path`."""
    if has_too_many_brackets(text):
        raise VakraError(
            f"{path}, line {first_line}: more than {MAX_BRACKETS:,} opening brackets.", "Split it."
        )
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        problem = mistake_at(text, error.pos) or error.msg
        raise broken_json(path, first_line + error.lineno - 1, error.colno, problem) from error
    except RecursionError as error:
        raise too_deep(path, first_line) from error
    except ValueError as error:
        raise broken_json(path, first_line, 1, "a number has too many digits") from error
    if text.count("[") + text.count("{") > MAX_NESTING and is_too_deep(value):
        raise too_deep(path, first_line)
    return value


def is_too_deep(value: Any, levels: int = MAX_NESTING) -> bool:
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, list):
        return False
    return levels == 0 or any(is_too_deep(item, levels - 1) for item in value if not isinstance(item, str))


def mistake_at(text: str, at: int) -> str | None:
    """Name what people write, and JSON forbids, where parsing stopped."""
    if text.startswith(("]", "}"), at) and text[max(at - 1000, 0) : at].rstrip().endswith(","):
        return "a comma before the closing bracket"
    return next((name for opening, name in _MISTAKES.items() if text.startswith(opening, at)), None)


def has_too_many_brackets(text: str) -> bool:
    """Whether there are too many arrays and objects: empty ones take twenty times their size in memory."""
    return len(text) > MAX_BRACKETS and not text.startswith('"') and sum(map(text.count, "[{")) > MAX_BRACKETS


def broken_json(path: Path, line: int, column: int, problem: str) -> VakraError:
    problem = problem.removesuffix(" at").removesuffix(" starting")
    return VakraError(
        f"{path}, line {line}, column {column}: broken JSON ({problem[0].lower()}{problem[1:]}).",
        "Mend the file there, or download it again.",
    )


def too_deep(path: Path, line: int) -> VakraError:
    return VakraError(f"{path}, line {line}: JSON nested more than {MAX_NESTING} deep.", "Flatten it.")
