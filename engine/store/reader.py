"""Reads a run, also while it is being written."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from vakra_engine.data.errors import VakraError
from vakra_engine.store import schema
from vakra_engine.store.codec import decode
from vakra_engine.store.info import RunInfo
from vakra_engine.store.records import Trajectory, Verdict


class RunReader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / schema.STORE_FILE
        if not path.is_file():
            raise VakraError(f"There is no run in {folder}.", "Give the folder that `vakra run` printed.")
        # In a folder that cannot be written, SQLite cannot make the index that WAL readers share.
        frozen = not os.access(folder, os.W_OK) and not Path(f"{path}-wal").exists()
        uri = f"{path.resolve().as_uri()}?mode=ro{'&immutable=1' if frozen else ''}"
        self.connection = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
        try:
            schema.check_format(path, *self.connection.execute(schema.IDENTIFY).fetchone())
            self.info = decode(self.connection.execute("SELECT info FROM run").fetchone()[0], RunInfo)
        except sqlite3.DatabaseError as error:
            self.close()
            raise VakraError(
                f"{path} is damaged, or not a run: {error}.", "Choose another folder."
            ) from error
        except VakraError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def records(self) -> Iterator[tuple[Trajectory, Verdict | None]]:
        """Every trajectory with its verdict, by capability, domain, uuid and trial."""
        rows = self.connection.execute(
            "SELECT t.body, v.body FROM results JOIN trajectories t USING (id)"
            " LEFT JOIN verdicts v USING (id) ORDER BY capability_id, domain, uuid, trial"
        )
        for trajectory, verdict in rows:
            yield decode(trajectory, Trajectory), decode(verdict, Verdict) if verdict else None
