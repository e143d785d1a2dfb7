"""Gives large buffers scratch files in place of private memory, once they have used up their budget."""

import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

from vakra_engine._core.buffer import limit_private_memory

PRIVATE_BYTES = 2**30  # for the large buffers of all threads together


class _ScratchMap(mmap.mmap):
    file: IO[bytes]
    close_file: "weakref.finalize[[], _ScratchMap]"


def use_scratch_files(folder: Callable[[], Path]) -> None:
    """Keep the files in `folder()`, or in the system's temporary folder if that cannot be written."""
    limit_private_memory(PRIVATE_BYTES, partial(_map_scratch, folder))


def _map_scratch(folder: Callable[[], Path], size: int, previous: _ScratchMap | None) -> _ScratchMap:
    try:
        file = previous.file if previous else _nameless_file(folder())
        if sys.platform == "linux":
            # Writing to a mapped file that the disk has no room for would kill the process.
            os.posix_fallocate(file.fileno(), 0, size)
        elif sys.platform != "win32":  # where mapping a file extends it
            file.truncate(size)
        mapped = _ScratchMap(file.fileno(), size)
    except OSError as error:
        raise MemoryError(f"cannot make a scratch file of {size:,} bytes: {error.strerror}") from error
    if previous:
        previous.close_file.detach()
    mapped.file, mapped.close_file = file, weakref.finalize(mapped, file.close)
    return mapped


def _nameless_file(folder: Path) -> IO[bytes]:
    """Open a file that goes with the process, however that ends."""
    try:
        return tempfile.TemporaryFile(dir=folder)
    except OSError:
        return tempfile.TemporaryFile()
