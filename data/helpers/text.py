"""Text files as people save them, and untrusted text on its way to a terminal."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from vakra_engine.data.helpers.errors import VakraError

MAX_TEXT_BYTES = 256 * 2**20
MAX_LINE_CHARACTERS = 64 * 2**20
MAX_NESTING = 100
MAX_BRACKETS = 10_000_000

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ARCHIVES = {b"\x1f\x8b": "a gzip archive", b"PK\x03\x04": "a ZIP archive or a workbook"}
_HABITS = {
    "```": "a Markdown code fence",
    "//": "a comment",
    "/*": "a comment",
    "#": "a comment",
    "'": "single quotes in place of double",
    "version https://": "a Git LFS pointer in place of the file",
}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with terminal controls and direction overrides spelled out, so that they stay text."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def open_binary(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise VakraError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def detect_encoding(opening: bytes, path: Path) -> str:
    """The Unicode encoding of a file that starts with these bytes."""
    for magic, kind in _ARCHIVES.items():
        if opening.startswith(magic):
            raise VakraError(f"{path} is {kind}, not text.", "Unpack it, or save it as text.")
    for mark, encoding in _MARKS:
        if opening.startswith(mark):
            return encoding
    if len(opening) >= 2 and opening[:2].count(0) == 1:
        return "utf-16-be" if opening[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def undecodable(path: Path, encoding: str, line: int) -> VakraError:
    name = encoding.removesuffix("-sig").upper()
    return VakraError(f"{path}, line {line}: the text is not valid {name}.", "Save the file as UTF-8.")


def read_text(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A whole file in any Unicode encoding, with `\\n` line ends."""
    with open_binary(path) as file:
        raw = b"" if (oversized := path.stat().st_size > max_bytes) else file.read(max_bytes + 1)
    if oversized or len(raw) > max_bytes:
        raise VakraError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MB.", "Split the file.")
    encoding = detect_encoding(raw[:4], path)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        raise undecodable(path, encoding, raw.count(b"\n", 0, error.start) + 1) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The number and the stripped text of each line that is not blank, without holding the file."""
    with io.BufferedReader(open_binary(path)) as file:  # type: ignore[type-var]
        encoding = detect_encoding(file.peek(4)[:4], path)
        # Bad bytes are let through as surrogates, so that the error can name their line.
        lines = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        number = 0
        try:
            while line := lines.readline(MAX_LINE_CHARACTERS + 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise VakraError(
                        f"{path}, line {number + 1}: longer than {MAX_LINE_CHARACTERS:,} characters.",
                        "Put one record on each line.",
                    )
                if not line.isascii():
                    line.encode()
                number += 1
                if text := line.strip():
                    yield number, text
        except UnicodeError as error:
            raise undecodable(path, encoding, number + 1) from error


def read_json(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    text = read_text(path, max_bytes=max_bytes)
    if not text.strip():
        raise VakraError(f"{path} is empty.", "Restore it, or remove it.")
    return parse_json(text, path)


def parse_json(text: str, path: Path, *, first_line: int = 1) -> Any:
    """Parse as Python writes JSON, `NaN` included. `text` starts on `first_line` of `path`."""
    check_brackets(text, path, first_line)
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        problem = habit_at(text, error.pos) or error.msg
        raise broken_json(path, first_line + error.lineno - 1, error.colno, problem) from error
    except RecursionError as error:
        raise too_deep(path, first_line) from error
    except ValueError as error:
        raise broken_json(path, first_line, 1, "a number has too many digits") from error
    if text.count("[") + text.count("{") > MAX_NESTING and is_too_deep(value):
        raise too_deep(path, first_line)
    return value


def is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(MAX_NESTING):
        members = (member for held in level for member in (held.values() if type(held) is dict else held))
        level = [member for member in members if type(member) in (list, dict)]
        if not level:
            return False
    return True


def habit_at(text: str, at: int) -> str | None:
    """Names what people write, and JSON forbids, where parsing stopped."""
    if text.startswith(("]", "}"), at) and text[max(at - 1000, 0) : at].rstrip().endswith(","):
        return "a comma before the closing bracket"
    return next((habit for opening, habit in _HABITS.items() if text.startswith(opening, at)), None)


def check_brackets(text: str, path: Path, line: int) -> None:
    """Empty arrays and objects take twenty times their size in memory, so size alone is no bound."""
    if len(text) > MAX_BRACKETS and text.count("[") + text.count("{") > MAX_BRACKETS:
        raise VakraError(f"{path}, line {line}: more than {MAX_BRACKETS:,} opening brackets.", "Split it.")


def broken_json(path: Path, line: int, column: int, problem: str) -> VakraError:
    problem = problem.removesuffix(" at").removesuffix(" starting")
    return VakraError(
        f"{path}, line {line}, column {column}: broken JSON ({problem[0].lower()}{problem[1:]}).",
        "Mend the file there, or download it again.",
    )


def too_deep(path: Path, line: int) -> VakraError:
    return VakraError(f"{path}, line {line}: JSON nested more than {MAX_NESTING} deep.", "Flatten it.")
