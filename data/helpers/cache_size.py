"""Measures the cache folder, and keeps it under its size bound by removing the least recently used entries.

An entry is removed by unlinking it, so a process that has it open or mapped goes on undisturbed.
"""

import errno
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, get_args

from vakra_engine.data.helpers.errors import VakraError

if sys.platform != "win32":
    import fcntl

Kind = Literal[
    "tables",
    "endpoints",
    "gold",
    "documents",
    "embeddings",
    "records",
    "utf8",
    "mappings",
    "routes",
    "wording",
    "digests",
    "replies",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
# Model replies cost money, so they neither count towards the bound nor are removed by it.
BOUNDED_KINDS = tuple(kind for kind in KINDS if kind != "replies")
PARTIAL = ".partial"
DEFAULT_BOUND_BYTES = 50 * 10**9

_PRUNE_TO_SHARE = 0.9  # of the bound, so that a full cache is not measured at every write
_MEASURE_AFTER_SHARE = 0.05  # other processes write too
_EMPTY_PARTIAL_GRACE_S = 60
_BLOCK_BYTES = 4096
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)
# VAKRA_CACHE may name a folder that holds other files too. Only names with a content key are ours.
_KEY = re.compile(r"[0-9a-f]{32}")
_allowance: dict[Path, float] = {}  # by cache folder: what this process may write before it measures again
_lock = threading.Lock()


class CacheEntry(NamedTuple):
    """The files of one key, such as a SQLite database and its log."""

    used_at: float
    kind: Kind
    size: int
    paths: list[str]


def parse_size(text: str, source: str) -> int:
    """The bytes in a size such as `500MB` or `2 GiB`."""
    found = _SIZE.fullmatch(text.strip())
    if not found:
        raise VakraError(f"{source} is {text[:40]!r}, which is not a size.", "Write it like 500MB or 20GB.")
    power = "kmgt".index(found[2].lower()) + 1 if found[2] else 0
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def size_bound(root: Path, held: int) -> int:
    """VAKRA_CACHE_SIZE, or a default that leaves free at least as much disk as the cache takes."""
    if chosen := os.environ.get("VAKRA_CACHE_SIZE"):
        return parse_size(chosen, "VAKRA_CACHE_SIZE")
    existing = next(folder for folder in (root, *root.absolute().parents) if folder.exists())
    return min(DEFAULT_BOUND_BYTES, (shutil.disk_usage(existing).free + held) // 2)


def make_room(root: Path, size: int) -> None:
    """Prune so that `size` more bytes fit under the bound. Raises `OSError` if they never could."""
    size = _on_disk(size)
    with _lock:
        if size > _allowance.get(root, -1):
            remove_abandoned(root)
            entries = list_entries(root, BOUNDED_KINDS)
            held = sum(entry.size for entry in entries)
            bound = size_bound(root, held)
            if held + size > bound:
                held -= prune(entries, bound if size > bound else int(bound * _PRUNE_TO_SHARE) - size)
            if size > bound:
                raise OSError(errno.EFBIG, f"an entry is larger than its size bound of {bound:,} bytes")
            _allowance[root] = min(bound - held, size + bound * _MEASURE_AFTER_SHARE)
        _allowance[root] -= size


def list_entries(root: Path, kinds: Iterable[Kind]) -> list[CacheEntry]:
    entries: dict[tuple[Kind, str], CacheEntry] = {}
    for kind, key, child in _children(root, kinds):
        if child.name.endswith(PARTIAL):
            continue
        with suppress(OSError):  # another process may have removed it
            files = list(os.scandir(child)) if child.is_dir(follow_symlinks=False) else [child]
            size = sum(_on_disk(file.stat(follow_symlinks=False).st_size) for file in files)
            known = entries.get((kind, key), CacheEntry(0, kind, 0, []))
            used_at = max(known.used_at, child.stat(follow_symlinks=False).st_mtime)
            entries[kind, key] = CacheEntry(used_at, kind, known.size + size, [*known.paths, child.path])
    return list(entries.values())


def prune(entries: Collection[CacheEntry], keep_bytes: int) -> int:
    """Remove the least recently used entries until at most `keep_bytes` stay. Returns the bytes freed."""
    held = sum(entry.size for entry in entries)
    freed = 0
    for entry in sorted(entries):
        if 0 < keep_bytes >= held - freed:
            break
        with suppress(OSError):  # the folder is read-only, or Windows keeps a file that is in use
            for path in map(Path, entry.paths):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
            freed += entry.size
    return freed


def remove_abandoned(root: Path) -> int:
    """Remove the half-written files of processes that were killed. Returns the bytes freed."""
    freed = 0
    for _, _, child in _children(root, KINDS):
        if child.name.endswith(PARTIAL):
            with suppress(OSError):
                status = child.stat()
                # A writer takes its lock just after it makes the file, and before it writes.
                if status.st_size or time.time() - status.st_mtime > _EMPTY_PARTIAL_GRACE_S:
                    if sys.platform != "win32":
                        with Path(child).open("rb") as file:
                            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    Path(child).unlink()
                    freed += status.st_size
    return freed


@contextmanager
def marked_as_live(partial: BinaryIO) -> Iterator[None]:
    """Keep `remove_abandoned` from a file that is being written. The lock ends with the process."""
    if sys.platform == "win32":  # where an open file cannot be removed
        yield
        return
    descriptor = os.dup(partial.fileno())  # holds the lock after the file is closed, until it is renamed
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _children(root: Path, kinds: Iterable[Kind]) -> Iterator[tuple[Kind, str, os.DirEntry[str]]]:
    for kind in kinds:
        with suppress(OSError), os.scandir(root / kind) as children:
            yield from ((kind, key[0], child) for child in children if (key := _KEY.search(child.name)))


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES
