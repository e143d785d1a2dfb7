"""Players in other processes, on this machine or on a Ray cluster. Only the parent writes to the store."""

from vakra_engine.runs.workers.pool import open_workers

__all__ = ["open_workers"]
