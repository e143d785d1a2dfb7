"""The cache folder. Entries are keyed by content, so any of them can be deleted at any time.

Nothing here fails because the folder is full, read-only or gone: that costs one warning, and speed.
"""

import hashlib
import logging
import mmap
import os
import secrets
import stat
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from vakra_engine.data.helpers import cache_size
from vakra_engine.data.helpers.cache_size import Kind
from vakra_engine.data.helpers.errors import VakraError

T = TypeVar("T")

_MAP_FROM_BYTES = 4 * 2**20  # processes share a map, but each map holds a file descriptor
_HASH_EVERY_TIME_BYTES = 256 * 1024
_HASH_IN_BACKGROUND_BYTES = 64 * 2**20
_HASHING_THREADS = 4
# File systems stamp times coarsely, some in whole seconds: a new file could change again under its stamp.
_SETTLED_NS, _SETTLED_WHOLE_SECONDS_NS = 10**8, 2 * 10**9
_log = logging.getLogger(__name__)
_warned_of: set[Path] = set()
_warning_lock = threading.Lock()
_hashing: dict[Path, threading.Lock] = {}


def cache_root() -> Path:
    if chosen := os.environ.get("VAKRA_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("vakra-engine", appauthor=False)


def cache_path(kind: Kind, key: str, suffix: str = "") -> Path:
    """Where an entry lives. Neither it nor its folder need exist."""
    return cache_root() / kind / f"{key}{suffix}"


def content_key(*parts: str | bytes | int) -> str:
    digest = hashlib.sha256()
    for part in parts:
        raw = part if isinstance(part, bytes) else str(part).encode(errors="surrogatepass")
        digest.update(len(raw).to_bytes(8))
        digest.update(raw)
    return digest.hexdigest()[:32]


def read_entry(kind: Kind, name: str) -> memoryview | None:
    """An entry's bytes, or None. They stay valid if it is deleted. The caller checks them for damage."""
    path = cache_path(kind, name)
    try:
        with path.open("rb") as file:
            content = view_of(file)
    except OSError:
        return None
    mark_used(path)
    return content


def write_entry(kind: Kind, name: str, write: Callable[[BinaryIO], object]) -> bool:
    """Store what `write` writes, whole or not at all, and say which. `name` starts with a `content_key`."""

    def write_file(partial: Path) -> None:
        with partial.open("r+b") as file:
            write(file)

    return _store(kind, name, Path.touch, write_file)


def write_folder(kind: Kind, name: str, write: Callable[[Path], object]) -> bool:
    """Like `write_entry`, for an entry that is a folder of files."""
    return _store(kind, name, Path.mkdir, write)


def _store(kind: Kind, name: str, create: Callable[[Path], None], write: Callable[[Path], object]) -> bool:
    root = cache_root()
    path = root / kind / name
    partial = path.with_name(f".{name}.{secrets.token_hex(4)}{cache_size.PARTIAL}")
    try:
        with ExitStack() as lock:
            # Until it is locked, another process may take it for abandoned, and remove it.
            while not partial.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                create(partial)
                with suppress(FileNotFoundError):
                    lock.enter_context(cache_size.locked(partial, wait=True))
            write(partial)
            cache_size.make_room(root, cache_size.size_on_disk(partial))
            if path.is_dir():
                cache_size.remove(path)
            partial.replace(path)
    except OSError as error:
        warn_unwritable(error)
        return False
    finally:
        with suppress(OSError):
            cache_size.remove(partial)
    return True


def load_value(kind: Kind, key: str, shape: type[T]) -> T | None:
    """What `store_value` stored, or None if it is absent or damaged."""
    stored = read_entry(kind, f"{key}.msgpack")
    if stored is not None and stored[:4] == zlib.crc32(stored[4:]).to_bytes(4):
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(stored[4:], type=shape)
    return None


def store_value(kind: Kind, key: str, value: object) -> bool:
    """Store a value with a checksum. Put the version of its layout in `key`."""
    try:
        encoded = msgspec.msgpack.encode(value)
    except (OverflowError, UnicodeError):  # JSON can spell numbers and text that MessagePack cannot
        return False
    checksum = zlib.crc32(encoded).to_bytes(4)
    return write_entry(kind, f"{key}.msgpack", lambda file: file.writelines((checksum, encoded)))


def cached_value(kind: Kind, key: str, shape: type[T], build: Callable[[], T]) -> T:
    """The stored value, first built and stored if it is absent or damaged."""
    value = load_value(kind, key, shape)
    if value is None:
        store_value(kind, key, value := build())
    return value


def view_of(file: BinaryIO) -> memoryview:
    """All of an open file, memory-mapped if it is large."""
    if file.seek(0, os.SEEK_END) >= _MAP_FROM_BYTES:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    file.seek(0)
    return memoryview(file.read())


def mark_used(path: Path) -> None:
    """Make an entry the last to be pruned."""
    with suppress(OSError):
        os.utime(path)


def warn_unwritable(error: Exception) -> None:
    """Say, once for each cache folder, that an entry could not be stored."""
    root = cache_root()
    with _warning_lock:
        if root in _warned_of:
            return
        _warned_of.add(root)
    _log.warning(
        "Cannot write to the cache %s (%s), so some work will be done again. Results are not affected. "
        "Free some space, or set VAKRA_CACHE to another folder.",
        root,
        getattr(error, "strerror", None) or error,
    )


def file_stamps(status: os.stat_result) -> tuple[int, ...]:
    """What the file system changes whenever a file is written or replaced."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path) -> str:
    """A hash of the file's content. A large file is read again only when its stamps change."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise VakraError(f"{path} is not an ordinary file.", "Replace it with one, or remove it.")
        changed_ns = max(status.st_mtime_ns, status.st_ctime_ns)
        settled_ns = _SETTLED_NS if changed_ns % 10**9 else _SETTLED_WHOLE_SECONDS_NS
        if status.st_size <= _HASH_EVERY_TIME_BYTES or 0 <= time.time_ns() - changed_ns < settled_ns:
            return _hash_file(path)
        with _hashing.setdefault(path, threading.Lock()):  # a second thread waits for the first one's result
            return _remembered_digest(path, _stamp_key(path, status))
    except OSError as error:
        raise VakraError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def remember_digest(path: Path, sha256: str) -> None:
    """Record the SHA-256 of a file that was just verified, so that `file_digest` need not read it."""
    if (status := path.stat()).st_size > _HASH_EVERY_TIME_BYTES:
        store_value("digests", _stamp_key(path, status), sha256[:32])


def hash_in_background(paths: Iterable[Path]) -> None:
    """Start on the `file_digest` of the large files, several at once. The threads never delay an exit."""
    waiting = deque(path for path in paths if path.stat().st_size >= _HASH_IN_BACKGROUND_BYTES)

    def work() -> None:
        with suppress(IndexError, VakraError):  # whoever needs the digest meets the error again
            while True:
                file_digest(waiting.pop())

    for _ in range(min(_HASHING_THREADS, len(waiting)) - 1):
        threading.Thread(target=work, name="hashing", daemon=True).start()


def _stamp_key(path: Path, status: os.stat_result) -> str:
    return content_key(str(path.absolute()), *file_stamps(status))


@lru_cache(maxsize=4096)
def _remembered_digest(path: Path, stamp: str) -> str:
    return cached_value("digests", stamp, str, lambda: _hash_file(path))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
