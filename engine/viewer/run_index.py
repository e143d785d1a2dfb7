"""Finds the runs that the viewer may show. A request names a run, and never gives a path."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from vakra_engine.data.helpers.cache import content_key
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader, is_live
from vakra_engine.store.schema import STORE_FILE
from vakra_engine.viewer.query import NotFound

T = TypeVar("T")
MAX_DEPTH = 3


@dataclass(frozen=True)
class Run:
    """A stored run at one moment, which serves as the key for caching what was read from it."""

    name: str
    folder: Path
    revision: str  # changes whenever the store does
    info: RunInfo = field(compare=False)


class RunIndex:
    """Looks runs up by name in `roots`, which are searched on each request so that new runs appear."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.roots = roots

    def folders(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        seen = set()
        for root in (root.resolve() for root in self.roots):
            for folder in _runs_below(root, MAX_DEPTH):
                name = root.name if folder == root else folder.relative_to(root).as_posix()
                longer = f"{(root.parent if folder == root else root).name}/{name}"
                if folder not in seen:
                    seen.add(folder)
                    found[next((free for free in (name, longer) if free not in found), str(folder))] = folder
        return found

    def run(self, name: str) -> Run:
        folder = self.folders().get(name)
        if folder is None:
            raise NotFound(f"There is no run called '{name}'.", "Choose one from the leaderboard.")
        return _open(name, folder)

    def each(self, read: Callable[[Run], T]) -> tuple[list[T], list[VakraError]]:
        """Calls `read` on every run. Returns the results, and the errors of runs that could not be read."""
        results, problems = [], []
        for name, folder in self.folders().items():
            try:
                results.append(read(_open(name, folder)))
            except VakraError as error:
                problems.append(error)
        return results, problems


def _runs_below(folder: Path, depth: int) -> Iterator[Path]:
    """Finds the runs in a folder. Links are not followed, since they could lead outside it."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    if any(entry.name == STORE_FILE and entry.is_file(follow_symlinks=False) for entry in entries):
        yield folder
    elif depth:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                yield from _runs_below(Path(entry.path), depth - 1)


def _open(name: str, folder: Path) -> Run:
    stamps = [_time_and_size(folder / f"{STORE_FILE}{suffix}") for suffix in ("", "-wal")]
    with RunReader(folder) as reader:
        # A commit reaches the files a moment before readers can see it, so the stamps alone could go stale.
        [last_id] = reader.connection.execute("SELECT max(id) FROM results").fetchone()
        return Run(
            name, folder, content_key(repr((stamps, last_id, reader.info, is_live(folder)))), reader.info
        )


def _time_and_size(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    # Readers create an empty log, which is no change.
    return (status.st_mtime_ns, status.st_size) if status.st_size else None
