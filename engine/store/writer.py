"""Writes a run: commits in batches, from a thread, and holds the lock that keeps other writers out."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import aiosqlite
import anyio
import filelock
from anyio import to_thread
from msgspec import structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.data.records import TaskKey
from vakra_engine.store import schema
from vakra_engine.store.codec import decode, encode
from vakra_engine.store.info import RunInfo, current_versions, resumed
from vakra_engine.store.reader import damaged, no_run
from vakra_engine.store.records import Ending, Outcome, Trajectory, Usage, Verdict
from vakra_engine.store.rows import WRITE_INFO, RowBatch
from vakra_engine.store.shown import PackedShown

_GATHER_S = 0.05  # how long a finished trajectory may wait for others to share its commit
_MAX_BATCH_BYTES = 8 * 2**20
_MAX_KNOWN_PARTS = 50_000
_LOCK_WAIT_S = 0.25  # a reader holds the lock for a moment, to see whether the run is live

StoredTrials = dict[tuple[TaskKey, int], tuple[Ending, Outcome | None]]


class RunWriter:
    def __init__(self, path: Path, connection: aiosqlite.Connection, info: RunInfo, last_id: int) -> None:
        self.path = path
        self.info = info
        # Called on a thread before results are committed. If it raises, they are dropped and the run stops.
        self.before_commit: Callable[[], None] | None = None
        self._connection = connection
        self._last_id = last_id
        self._batch = RowBatch()
        self._known_parts: set[int] = set()
        self._waiting = anyio.Event()
        self._committing = anyio.Lock()
        self._own_thread = anyio.CapacityLimiter(1)

    @classmethod
    @asynccontextmanager
    async def open(cls, folder: Path, info: RunInfo | None = None) -> AsyncIterator["RunWriter"]:
        """Create the run, or resume it if its settings equal `info`'s. Without `info` it must exist.

        If a commit fails, the body is cancelled and a `VakraError` is raised, so that spending stops.
        """
        path = folder / schema.STORE_FILE
        if info is None and not path.is_file():
            raise no_run(folder)
        with _locked(folder), _explained(path):
            connection = await aiosqlite.connect(path, isolation_level=None, timeout=30)
            try:
                info = await _prepare(connection, path, info)
                [(last_id,)] = await connection.execute_fetchall("SELECT coalesce(max(id), 0) FROM results")
                writer = cls(path, connection, info, last_id)
                async with writer._committing_in_background():
                    yield writer
            finally:
                with anyio.CancelScope(shield=True):
                    await connection.close()

    async def add(
        self, trajectory: Trajectory, verdict: Verdict | None, shown: PackedShown | None = None
    ) -> None:
        """Store a trajectory. An earlier one of the same task and trial is replaced, its usage kept."""
        await self._make_room(trajectory.key, trajectory.trial)
        self._last_id += 1
        self._batch.add(self._last_id, trajectory, verdict)
        if shown:
            if len(self._known_parts) > _MAX_KNOWN_PARTS:
                self._known_parts.clear()
            self._batch.add_shown(self._last_id, shown, self._known_parts)
        self._waiting.set()

    async def set_verdict(self, key: TaskKey, trial: int, verdict: Verdict) -> None:
        await self._make_room(key, trial)
        self._batch.rescore(key, trial, verdict)
        self._waiting.set()

    async def add_unfinished(self, usage: Usage) -> None:
        """Record what trajectories that were cut off had used."""
        if usage.requests:
            self._batch.add_unfinished(usage)
            await self.flush()

    async def update_info(
        self, verdicts: Iterable[tuple[TaskKey, int, Verdict]] = (), **changes: Any
    ) -> None:
        """Change fields of the run's info and, in the same transaction, the verdicts of some trials."""
        self.info = structs.replace(self.info, **changes)
        for key, trial, verdict in verdicts:
            self._batch.rescore(key, trial, verdict)
        self._batch.rows[WRITE_INFO].append((encode(self.info),))
        await self.flush()

    async def add_warnings(self, warnings: Iterable[str]) -> None:
        """Add to the run's notes those that it lacks. They are kept when it is resumed."""
        if new := [each for each in warnings if each not in self.info.notes]:
            details = structs.replace(self.info.details, warnings=(*self.info.details.warnings, *new))
            await self.update_info(notes=(*self.info.notes, *new), details=details)

    async def finished(self) -> StoredTrials:
        """How each stored trial of a task ended, and its outcome if it is scored."""
        await self.flush()
        query = "SELECT capability_id, domain, uuid, trial, ending, outcome FROM results"
        rows = await self._connection.execute_fetchall(query)
        return {(TaskKey(*row[:3]), row[3]): (row[4], row[5]) for row in rows}

    async def awaiting_judge(self) -> list[tuple[TaskKey, int]]:
        await self.flush()
        query = "SELECT capability_id, domain, uuid, trial FROM results WHERE awaits_judge"
        return [(TaskKey(*row[:3]), row[3]) for row in await self._connection.execute_fetchall(query)]

    async def cost(self) -> float:
        """What every stored attempt has cost, replaced ones and the judge included."""
        await self.flush()
        query = (
            "SELECT total(cost) + total(judge_cost) + (SELECT total(cost) FROM earlier_attempts) FROM results"
        )
        [(dollars,)] = await self._connection.execute_fetchall(query)
        return float(dollars)

    async def flush(self) -> None:
        """Commit all that has been added. Cancellation cannot interrupt a commit."""
        with anyio.CancelScope(shield=True), _explained(self.path):
            async with self._committing:
                batch, self._batch = self._batch, RowBatch()
                if not any(batch.rows.values()):
                    return
                if batch.trials and self.before_commit:
                    await to_thread.run_sync(self.before_commit, limiter=self._own_thread)
                await self._connection.execute("BEGIN IMMEDIATE")
                try:
                    for statement, rows in batch.rows.items():
                        if rows:
                            await self._connection.executemany(statement, rows)
                    await self._connection.commit()
                except BaseException:
                    await self._connection.rollback()
                    raise

    async def _make_room(self, key: TaskKey, trial: int) -> None:
        while self._batch.size > _MAX_BATCH_BYTES or (key, trial) in self._batch.trials:
            await self.flush()

    @asynccontextmanager
    async def _committing_in_background(self) -> AsyncIterator[None]:
        async def commit_forever() -> None:
            while True:
                await self._waiting.wait()
                try:
                    await anyio.sleep(_GATHER_S)
                finally:  # also on Ctrl-C, without waiting for the tasks in flight to stop
                    self._waiting = anyio.Event()
                    await self.flush()

        try:
            async with task_group() as group:
                group.start_soon(commit_forever)
                yield
                group.cancel_scope.cancel()
        finally:
            await self.flush()


async def _prepare(connection: aiosqlite.Connection, path: Path, info: RunInfo | None) -> RunInfo:
    [(tables,)] = await connection.execute_fetchall("SELECT count(*) FROM sqlite_master")
    version = 0
    if tables or info is None:
        query = "SELECT * FROM pragma_application_id, pragma_user_version"
        [(application_id, version)] = await connection.execute_fetchall(query)
        schema.check_format(path, application_id, version)
    await connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
    if info is not None and not tables:
        info = structs.replace(
            info, versions=current_versions(), created=datetime.now(UTC).isoformat(timespec="seconds")
        )
    else:
        [(body,)] = await connection.execute_fetchall("SELECT info FROM run")
        stored = decode(body, RunInfo)
        info = stored if info is None else resumed(stored, info, path.parent)
    await connection.executescript(schema.migration(version))
    await connection.execute(WRITE_INFO, (encode(info),))
    await connection.commit()
    return info


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / schema.LOCK_FILE, timeout=_LOCK_WAIT_S, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise VakraError(
            f"Another process is writing to the run in {folder}.", "Wait for it, or choose another --output."
        ) from None
    except OSError as error:
        raise VakraError(
            f"Cannot write to {folder}: {error.strerror}.", "Choose another --output."
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise VakraError(
            f"Cannot write to {path}: {error}.",
            "What was committed is kept. Free some space and repeat the command to resume.",
        ) from error
    except sqlite3.DatabaseError as error:
        raise damaged(path, error) from error
