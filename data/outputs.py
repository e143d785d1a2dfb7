"""Checks the place that a user names for an output, so that no command writes over a run or a suite."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from vakra_engine.data.database import SQLITE_HEADER
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import find_path, replace_atomically
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.data.suite import MANIFEST_FILE

_RUN_STORE = "run.sqlite"
_RUN_FILE = re.compile(r"run\.sqlite(-wal|-shm|-journal)?|\.lock", re.IGNORECASE)
_CAPABILITY_FOLDERS = {capability.folder for capability in CAPABILITIES.values()}


def check_output_file(path: Path, flag: str = "--output", *, inputs: Iterable[Path] = ()) -> Path:
    """Returns the real path at which a file may be written. `inputs` are files that the command reads."""
    next_step = f"Give {flag} the name of a file in another place."
    with _explained(path, next_step):
        target = _checked_place(path, next_step)
        if target.is_dir():
            raise VakraError(f"{path} is a folder.", f"Give {flag} the name of a file.")
        if target.exists():
            if not target.is_file():
                raise VakraError(f"{path} is not an ordinary file.", next_step)
            if _is_database(target):
                raise VakraError(f"{path} is a database, and writing there would destroy it.", next_step)
            if any(each.exists() and target.samefile(each) for each in inputs):
                raise VakraError(f"{path} is one of this command's inputs.", next_step)
            if not os.access(target, os.W_OK):
                raise VakraError(f"Cannot write {path}: it is read-only.", next_step)
        _check_writable(path, target.parent, next_step)
    return target


def check_output_folder(path: Path, flag: str = "--output", *, may_be_suite: bool = False) -> None:
    """Refuses a folder that cannot be written, or that is a suite or inside one.

    A command that makes suites passes `may_be_suite`, and decides for itself whether to replace one.
    """
    next_step = f"Give {flag} a folder in another place."
    with _explained(path, next_step):
        _check_writable(path, _checked_place(path, next_step, may_be_suite=may_be_suite), next_step)


@contextmanager
def open_output(path: Path, flag: str = "--output") -> Iterator[TextIO]:
    """Opens a checked file for UTF-8 text. It takes the place of an older one only once it is whole."""
    with (
        replace_atomically(check_output_file(path, flag)) as partial,
        # A lone surrogate has no UTF-8 form; its backslash form is JSON's own escape.
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        yield stream


def _checked_place(path: Path, next_step: str, *, may_be_suite: bool = False) -> Path:
    target = Path(os.path.realpath(path))
    # Both spellings count: a link may lead into a suite, and a suite's own folders may be links out of it.
    for spelled in dict.fromkeys((Path(os.path.normpath(path.absolute())), target)):
        if any(map(_RUN_FILE.fullmatch, spelled.parts)):
            raise VakraError(
                f"{path} is where a run is stored, and writing there would destroy it.", next_step
            )
        if suite := _suite_around(spelled.parent if may_be_suite else spelled):
            where = "a suite" if suite == spelled else f"inside the suite {suite}"
            raise VakraError(f"{path} is {where}, which is never written to.", next_step)
    return target


def _suite_around(path: Path) -> Path | None:
    for folder in (path, *path.parents):
        if _is_suite(folder):
            return folder
        if folder.name.lower() in ("input", "output") and folder.parent.name.lower() in _CAPABILITY_FOLDERS:
            return folder.parent.parent.parent
        if (folder / _RUN_STORE).is_file():
            break  # a run that was stored inside a suite can still be resumed and exported
    return None


def _is_suite(folder: Path) -> bool:
    """Whether a folder has two of a suite's three marks: databases, a manifest, and a split with tasks."""
    if not (folder.is_dir() and os.access(folder, os.R_OK)):
        return False
    names = set(map(str.casefold, os.listdir(folder)))  # noqa: PTH208, as /tmp may hold thousands
    marks = [name in names for name in ("databases", MANIFEST_FILE)]
    splits = (child for child in folder.iterdir() if os.access(child, os.R_OK | os.X_OK))
    tasks = (find_path(split, name, "input") for split in splits for name in _CAPABILITY_FOLDERS)
    return all(marks) or (any(marks) and any(tasks))


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


def _check_writable(path: Path, folder: Path, next_step: str) -> None:
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not existing.is_dir():
        raise VakraError(f"Cannot write {path}: {existing} is a file, not a folder.", next_step)
    if not os.access(existing, os.W_OK | os.X_OK):
        raise VakraError(f"Cannot write {path}: the folder {existing} is read-only.", next_step)


@contextmanager
def _explained(path: Path, next_step: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VakraError(f"Cannot write {path}: {error.strerror or error}.", next_step) from error
