"""Stores vectors and selections in the cache folder. Large entries are memory-mapped, and so shared."""

import struct
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import BinaryIO, Generic, NamedTuple, TypeVar

import msgspec

from vakra_engine._core.buffer import checksum
from vakra_engine._core.selection import Selection
from vakra_engine._core.vector import Vector
from vakra_engine.data.helpers.cache import content_key, read_entry, write_entry

H = TypeVar("H")
Array = Vector | Selection | None
Check = Callable[[], object]  # called between long stretches of work, which it stops by raising

_FORMAT = 2
_PREFIX = struct.Struct("<II")  # the header's checksum and length
_ALIGNMENT = 8
_PIECE_BYTES = 32 * 2**20
_REOPEN_FROM_BYTES = 4 * 2**20


class Stored(NamedTuple, Generic[H]):
    facts: H
    arrays: list[Array]
    size: int  # bytes


class _Header(msgspec.Struct):
    key: str
    facts: msgspec.Raw
    layouts: list[int | None]  # of each array that is a vector
    sizes: list[list[int]]  # of each array's buffers
    checksums: list[int]  # of each piece of each buffer


def cached_arrays(
    key_parts: Sequence[str], shape: type[H], build: Callable[[], tuple[H, list[Array]]], check: Check
) -> Stored[H]:
    """What `build` gives, from an entry that is written anew if it is absent or damaged."""
    key = content_key(_FORMAT, sys.byteorder, *key_parts)
    if stored := _read(key, shape, check):
        return stored
    facts, arrays = build()
    buffers = [_buffers(array) for array in arrays]
    flat = [buffer for each in buffers for buffer in each]
    header = _Header(
        key,
        msgspec.Raw(msgspec.msgpack.encode(facts)),
        [array.layout if isinstance(array, Vector) else None for array in arrays],
        [list(map(len, each)) for each in buffers],
        [checksum(piece) for buffer in flat for piece in _pieces(buffer, check)],
    )
    size = sum(map(len, flat))
    written = write_entry("tables", f"{key}.bin", partial(_write, header, flat, check))
    # The mapped entry takes no private memory, as the arrays that were just built do.
    reopened = _read(key, shape, check) if written and size >= _REOPEN_FROM_BYTES else None
    return reopened or Stored(facts, arrays, size)


def _buffers(array: Array) -> list[memoryview]:
    if array is None:
        return []
    return [memoryview(each) for each in (array.buffers if isinstance(array, Vector) else [array.buffer])]


def _pieces(buffer: memoryview, check: Check) -> Iterator[memoryview]:
    for start in range(0, len(buffer), _PIECE_BYTES):
        check()
        yield buffer[start : start + _PIECE_BYTES]


def _write(header: _Header, buffers: list[memoryview], check: Check, file: BinaryIO) -> None:
    encoded = msgspec.msgpack.encode(header)
    file.write(_PREFIX.pack(zlib.crc32(encoded), len(encoded)) + encoded)
    for buffer in buffers:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        file.writelines(_pieces(buffer, check))


def _read(key: str, shape: type[H], check: Check) -> Stored[H] | None:
    content = read_entry("tables", f"{key}.bin")
    if content is not None:
        with suppress(ValueError, struct.error, msgspec.DecodeError):
            return _decode(content, key, shape, check)
    return None


def _decode(content: memoryview, key: str, shape: type[H], check: Check) -> Stored[H]:
    header_checksum, header_size = _PREFIX.unpack_from(content)
    at = _PREFIX.size + header_size
    if header_checksum != zlib.crc32(content[_PREFIX.size : at]):
        raise ValueError("damaged header")
    header = msgspec.msgpack.decode(content[_PREFIX.size : at], type=_Header)
    buffers = []
    for size in (size for sizes in header.sizes for size in sizes):
        at += -at % _ALIGNMENT
        buffers.append(content[at : at + size])
        at += size
    checksums = [checksum(piece) for buffer in buffers for piece in _pieces(buffer, check)]
    if (header.key, header.checksums, at) != (key, checksums, len(content)):
        raise ValueError("damaged, or another entry")
    arrays: list[Array] = []
    remaining = iter(buffers)
    for layout, sizes in zip(header.layouts, header.sizes, strict=True):
        own = list(islice(remaining, len(sizes)))
        arrays.append(Vector(layout, own) if layout is not None else Selection(*own) if own else None)
    return Stored(msgspec.msgpack.decode(header.facts, type=shape), arrays, at)
