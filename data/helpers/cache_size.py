"""Measures the cache folder, and keeps it under its size bound by removing the least recently used entries.

An entry is removed by unlinking it, so a process that has it open or mapped goes on undisturbed.
"""

import errno
import os
import re
import shutil
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, get_args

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
    "utf8",  # written only by earlier releases
    "mappings",
    "routes",
    "wording",
    "digests",
    "speeds",
    "replies",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
# Model replies cost money, so they neither count towards the bound nor are removed by it.
BOUNDED_KINDS = tuple(kind for kind in KINDS if kind != "replies")
PARTIAL = ".partial"
DEFAULT_BOUND_BYTES = 50 * 10**9

_PRUNE_TO_SHARE = 0.9  # of the bound, so that a full cache is not measured at every write
_MEASURE_AFTER_SHARE = 0.05  # other processes write too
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
            size = size_on_disk(child)
            known = entries.get((kind, key), CacheEntry(0, kind, 0, []))
            used_at = max(known.used_at, child.stat().st_mtime)
            entries[kind, key] = CacheEntry(used_at, kind, known.size + size, [*known.paths, child.path])
    return list(entries.values())


def prune(entries: Collection[CacheEntry], keep_bytes: int) -> int:
    """Remove the least recently used entries until at most `keep_bytes` stay. Returns the bytes freed."""
    excess = sum(entry.size for entry in entries) - keep_bytes
    freed = 0
    for entry in sorted(entries):
        if freed >= excess:
            break
        with suppress(OSError):  # the folder is read-only, or Windows keeps a file that is in use
            for path in entry.paths:
                remove(Path(path))
            freed += entry.size
    return freed


def remove_abandoned(root: Path) -> int:
    """Remove the half-written entries of processes that were killed. Returns the bytes freed."""
    freed = 0
    for _, _, child in _children(root, KINDS):
        if child.name.endswith(PARTIAL):
            with suppress(OSError), locked(Path(child), wait=False):
                size = size_on_disk(child)
                remove(Path(child))
                freed += size
    return freed


@contextmanager
def locked(partial: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock that shows that a partial entry has a live writer. It ends with the process."""
    if sys.platform == "win32":  # where a file that is open cannot be removed anyway
        yield
    else:
        descriptor = os.open(partial, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except OSError:
                if not wait:  # a writer goes on where a network file system has no locks
                    raise
            yield
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def size_on_disk(entry: Path | os.DirEntry[str]) -> int:
    """The size of a file, or of a folder's files, in whole blocks."""
    sizes = [file.stat().st_size for file in (Path(entry).iterdir() if entry.is_dir() else [entry])]
    return sum(size // _BLOCK_BYTES + 1 for size in sizes) * _BLOCK_BYTES


def _children(root: Path, kinds: Iterable[Kind]) -> Iterator[tuple[Kind, str, os.DirEntry[str]]]:
    for kind in kinds:
        with suppress(OSError), os.scandir(root / kind) as children:
            yield from ((kind, key[0], child) for child in children if (key := _KEY.search(child.name)))
