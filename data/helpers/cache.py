"""The cache folder. Entries are keyed by content, so any of them can be deleted at any time."""

import hashlib
import os
import stat
import time
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import replace_atomically

T = TypeVar("T")

_HASH_EVERY_TIME_BYTES = 256 * 1024
# File systems stamp times coarsely: a file this new could change again under the same stamp.
_SETTLED_NS = 2 * 10**9


def cache_root() -> Path:
    if chosen := os.environ.get("VAKRA_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("vakra-engine", appauthor=False)


def cache_path(kind: str, key: str, suffix: str = "") -> Path:
    """Where an entry lives. Its folder exists on return."""
    folder = cache_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise VakraError(
            f"Cannot create the cache folder {folder}: {error.strerror}.",
            "Set VAKRA_CACHE to a folder that you can write to.",
        ) from error
    return folder / f"{key}{suffix}"


def content_key(*parts: str | bytes | int) -> str:
    digest = hashlib.sha256()
    for part in parts:
        raw = part if isinstance(part, bytes) else str(part).encode(errors="surrogatepass")
        digest.update(len(raw).to_bytes(8))
        digest.update(raw)
    return digest.hexdigest()[:32]


def cached_value(kind: str, key: str, shape: type[T], build: Callable[[], T]) -> T:
    """The cached value, built anew if it is absent or damaged. Put the layout's version in `key`."""
    path = cache_path(kind, key, ".msgpack")
    try:
        stored = memoryview(path.read_bytes())
        if stored[:4] == zlib.crc32(stored[4:]).to_bytes(4):
            return msgspec.msgpack.decode(stored[4:], type=shape)
    except (OSError, msgspec.DecodeError):
        pass
    value = build()
    encoded = msgspec.msgpack.encode(value)
    with replace_atomically(path) as partial:
        partial.write_bytes(zlib.crc32(encoded).to_bytes(4) + encoded)
    return value


def file_digest(path: Path) -> str:
    """A hash of the file's content. A large file is read again only when its stamps change."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise VakraError(f"{path} is not an ordinary file.", "Replace it with one, or remove it.")
        changed_ns = max(status.st_mtime_ns, status.st_ctime_ns)
        if status.st_size <= _HASH_EVERY_TIME_BYTES or 0 <= time.time_ns() - changed_ns < _SETTLED_NS:
            return _hash_file(path)
        stamps = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return _remembered_digest(path, content_key(str(path.absolute()), *stamps))
    except OSError as error:
        raise VakraError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


@lru_cache(maxsize=4096)
def _remembered_digest(path: Path, stamp: str) -> str:
    return cached_value("digests", stamp, str, lambda: _hash_file(path))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
