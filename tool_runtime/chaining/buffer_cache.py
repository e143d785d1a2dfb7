"""Raw buffers in the cache folder. Large entries are memory-mapped, so processes share them."""

import mmap
import struct
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from vakra_engine.data.helpers.cache import cache_path, content_key
from vakra_engine.data.helpers.files import replace_atomically

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

H = TypeVar("H")
T = TypeVar("T")

_FORMAT = 1
_PREFIX = struct.Struct("<II")  # a checksum of all that follows it, and the header's length
_MAP_FROM_BYTES = 4 * 2**20  # each map holds a file descriptor
_ALIGNMENT = 8


class _Header(msgspec.Struct):
    key: str
    sizes: list[int]
    content: msgspec.Raw


def cached_buffers(
    key_parts: Sequence[str],
    shape: type[H],
    build: Callable[[], tuple[H, Sequence["ReadableBuffer"]]],
    adopt: Callable[[H, Sequence["ReadableBuffer"]], T],
) -> T:
    """`adopt(header, buffers)`, from an entry that is built anew if it is absent or damaged."""
    key = content_key(_FORMAT, sys.byteorder, *key_parts)
    path = cache_path("tables", key, ".bin")
    try:
        return adopt(*_read(path, key, shape))
    except (OSError, ValueError, struct.error, msgspec.DecodeError):
        pass
    header, buffers = build()
    views = [memoryview(buffer) for buffer in buffers]
    _write(
        path,
        _Header(key, [view.nbytes for view in views], msgspec.Raw(msgspec.msgpack.encode(header))),
        views,
    )
    return adopt(header, buffers)


def _read(path: Path, key: str, shape: type[H]) -> tuple[H, list[memoryview]]:
    with path.open("rb") as file:
        large = path.stat().st_size >= _MAP_FROM_BYTES
        stored = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.read())
    checksum, header_size = _PREFIX.unpack_from(stored)
    if checksum != zlib.crc32(stored[4:]):
        raise ValueError("wrong checksum")
    at = _PREFIX.size + header_size
    header = msgspec.msgpack.decode(stored[_PREFIX.size : at], type=_Header)
    buffers = []
    for size in header.sizes:
        at += -at % _ALIGNMENT
        buffers.append(stored[at : at + size])
        at += size
    if header.key != key or at != len(stored):
        raise ValueError("another entry")
    return msgspec.msgpack.decode(header.content, type=shape), buffers


def _write(path: Path, header: _Header, views: list[memoryview]) -> None:
    encoded = msgspec.msgpack.encode(header)
    opening = _PREFIX.pack(0, len(encoded))[4:] + encoded
    with replace_atomically(path) as partial, partial.open("wb") as file:
        file.write(bytes(4) + opening)
        checksum = zlib.crc32(opening)
        for view in views:
            padding = bytes(-file.tell() % _ALIGNMENT)
            file.write(padding)
            file.write(view)
            checksum = zlib.crc32(view, zlib.crc32(padding, checksum))
        file.seek(0)
        file.write(_PREFIX.pack(checksum, len(encoded)))
