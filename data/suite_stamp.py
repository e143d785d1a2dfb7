"""Notices cheaply that a suite's files have changed, for a process that keeps the suite open."""

import os
from contextlib import suppress
from pathlib import Path

from vakra_engine.data.helpers.cache import content_key

# What is beside a suite's own files: a run's store, and what SQLite keeps beside a database that is open.
_NOT_OF_THE_SUITE = ("run.sqlite", "-shm", "-wal", "-journal")
_MAX_DEPTH = 3  # of `<split>/<capability>/input`


def suite_stamp(root: Path) -> str:
    """A hash of the name, size and time of each file. It reads none, so it can be taken for every request."""
    files = []
    for folder, children, names in os.walk(root, followlinks=True):
        is_deepest = len(Path(folder).relative_to(root).parts) >= _MAX_DEPTH
        children[:] = [] if is_deepest else [child for child in children if not child.startswith(".")]
        for name in names:
            if not name.startswith(".") and not name.endswith(_NOT_OF_THE_SUITE):
                with suppress(OSError):  # removed meanwhile
                    status = (path := Path(folder, name)).stat()
                    files.append(f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns}")
    return content_key(*sorted(files))
