"""Finding and writing files safely."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

from vakra_engine.data.helpers.errors import VakraError

MAX_NAME_LENGTH = 200
_NOT_IN_A_NAME = re.compile(r"[/\\:\x00-\x1f\x7f\ud800-\udfff]")


def safe_name(name: str, what: str) -> str:
    """Return `name` if it can only ever be one part of a path."""
    if not name.strip(". ") or _NOT_IN_A_NAME.search(name) or len(name.encode()) > MAX_NAME_LENGTH:
        raise VakraError(
            f"The {what} {name[:80]!r} is not a plain name.",
            f"Use up to {MAX_NAME_LENGTH} bytes, without slashes, colons or control characters.",
        )
    return name


def find_path(root: Path, *parts: str) -> Path | None:
    """The existing path below `root`, in whatever letter case it was saved."""
    path = root
    for part in parts:
        if (path / part).exists():
            path /= part
            continue
        children = sorted(path.iterdir()) if path.is_dir() else []
        other_case = next((child for child in children if child.name.casefold() == part.casefold()), None)
        if other_case is None:
            return None
        path = other_case
    return path


def json_files(folder: Path) -> list[Path]:
    """A folder's JSON files, without the hidden ones that editors and macOS leave."""
    return sorted(p for p in folder.iterdir() if p.suffix.lower() == ".json" and not p.name.startswith("."))


def sqlite_uri(path: PurePath, options: str) -> str:
    """The URI under which SQLite opens a file, with `options` such as `mode=ro`."""
    uri = (path.absolute() if isinstance(path, Path) else path).as_uri()
    # SQLite refuses a host name, so a Windows network path is written as a path that starts with `//`.
    return f"{uri if uri.startswith('file:///') else uri.replace('//', '////', 1)}?{options}"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once it is written whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise VakraError(
            f"Cannot write {path}: {error.strerror or error}.", "Free some space or choose another place."
        ) from error
