"""Reads a run, also while it is being written."""

import os
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from vakra_engine.data.database import sqlite_uri
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import TaskKey
from vakra_engine.store import schema
from vakra_engine.store.codec import decode
from vakra_engine.store.info import RunInfo
from vakra_engine.store.records import Trajectory, Verdict
from vakra_engine.store.shown import Shown, Unpacker

T = TypeVar("T")

_BODIES = "SELECT t.body, v.body FROM results JOIN trajectories t USING (id) LEFT JOIN verdicts v USING (id)"
_ONE_TRIAL = "(capability_id, domain, uuid, trial) = (?, ?, ?, ?)"
_UNREADABLE = (ValueError, TypeError, RecursionError, msgspec.MsgspecError)


class RunReader:
    """Reads a stored run. As a context manager, it sees one snapshot and explains any damage."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / schema.STORE_FILE
        if not self.path.is_file():
            raise no_run(folder)
        # In a folder that cannot be written, SQLite cannot make the index that WAL readers share.
        frozen = not os.access(folder, os.W_OK) and not Path(f"{self.path}-wal").exists()
        uri = sqlite_uri(self.path, "mode=ro&immutable=1" if frozen else "mode=ro")
        try:
            self.connection = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
        except sqlite3.Error as error:
            raise VakraError(f"Cannot open {self.path}: {error}.", "Check its permissions.") from error
        try:
            self.info = self._read_info()
        except VakraError:
            self.close()
            raise
        self._unpacker = Unpacker(partial(_read_part, self.connection))

    def __enter__(self) -> Self:
        self.connection.execute("BEGIN")
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.close()
        if isinstance(error, sqlite3.DatabaseError):
            raise damaged(self.path, error) from error

    def close(self) -> None:
        self.connection.close()

    @property
    def format(self) -> int:
        """The store's format. A reader never migrates one, but a writer may do so meanwhile."""
        return self._pragma("user_version")

    def records(self, capability_id: int | None = None) -> Iterator[tuple[Trajectory, Verdict | None]]:
        """Every trajectory with its verdict, by capability, domain, uuid and trial."""
        rows = self.connection.execute(
            f"{_BODIES} WHERE capability_id = coalesce(?, capability_id)"
            " ORDER BY capability_id, domain, uuid, trial",
            (capability_id,),
        )
        return (self._record(*bodies) for bodies in rows)

    def trajectories(self) -> Iterator[Trajectory]:
        """Every trajectory in the order stored, without the cost of reading verdicts."""
        return (
            self._decode(body, Trajectory)
            for (body,) in self.connection.execute("SELECT body FROM trajectories")
        )

    def trajectories_of(self, keys: Sequence[TaskKey]) -> list[Trajectory]:
        """Every trial of some tasks, which are all of one capability and domain."""
        rows = self.connection.execute(
            "SELECT body FROM results JOIN trajectories USING (id) WHERE capability_id = ? AND domain = ?"
            f" AND uuid IN ({', '.join('?' * len(keys))}) ORDER BY uuid, trial",
            (keys[0].capability_id, keys[0].domain, *(key.uuid for key in keys)),
        )
        return [self._decode(body, Trajectory) for (body,) in rows.fetchall()]

    def record(self, key: TaskKey, trial: int) -> tuple[Trajectory, Verdict | None] | None:
        bodies = self.connection.execute(
            f"{_BODIES} WHERE {_ONE_TRIAL}", (key.capability_id, key.domain, key.uuid, trial)
        ).fetchone()
        return self._record(*bodies) if bodies else None

    def shown(self, key: TaskKey, trial: int) -> Shown | None:
        """What the agent was given. None for format 1, imported predictions and tasks that never started."""
        if self.format < 2:
            return None
        row = self.connection.execute(
            f"SELECT body FROM results JOIN shown USING (id) WHERE {_ONE_TRIAL}",
            (key.capability_id, key.domain, key.uuid, trial),
        ).fetchone()
        try:
            return self._unpacker.unpack(row[0]) if row else None
        except _UNREADABLE as error:
            raise damaged(self.path, error) from error

    def _pragma(self, name: str) -> int:
        return int(self.connection.execute(f"PRAGMA {name}").fetchone()[0])

    def _record(self, trajectory: bytes, verdict: bytes | None) -> tuple[Trajectory, Verdict | None]:
        return self._decode(trajectory, Trajectory), self._decode(verdict, Verdict) if verdict else None

    def _read_info(self) -> RunInfo:
        try:
            schema.check_format(self.path, self._pragma("application_id"), self.format)
            row = self.connection.execute("SELECT info FROM run").fetchone()
        except sqlite3.DatabaseError as error:
            raise damaged(self.path, error) from error
        return self._decode(row[0] if row else b"", RunInfo)

    def _decode(self, body: bytes, shape: type[T]) -> T:
        try:
            return decode(body, shape)
        except _UNREADABLE as error:
            raise damaged(self.path, error) from error


def _read_part(connection: sqlite3.Connection, digest: int) -> bytes:
    [body] = connection.execute("SELECT body FROM parts WHERE digest = ?", (digest,)).fetchone()
    return bytes(body)


def is_live(folder: Path) -> bool:
    """Whether a process is writing to the run. The system frees its lock however that process ends."""
    try:
        with (folder / schema.LOCK_FILE).open("rb") as lock:
            if sys.platform == "win32":
                lock.read(1)  # which a lock forbids there
            else:
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, PermissionError if sys.platform == "win32" else BlockingIOError)
    return False


def damaged(path: Path, error: Exception) -> VakraError:
    return VakraError(f"{path} is damaged, or not a run: {error}.", "Choose another folder.")


def runs_in(folder: Path) -> list[Path]:
    """The runs directly inside a folder, by name."""
    return sorted(path.parent for path in folder.glob(f"*/{schema.STORE_FILE}"))


def no_run(folder: Path) -> VakraError:
    next_step = "Give the folder that `vakra run` printed."
    if folder.name == schema.STORE_FILE:
        next_step = f"Give its folder, {folder.parent}."
    elif inside := runs_in(folder):
        next_step = f"Give one of the runs inside it, such as {inside[0]}."
    return VakraError(f"There is no run in {folder}.", next_step)
