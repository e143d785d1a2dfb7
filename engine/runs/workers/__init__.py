"""Runs tasks in other processes, on this machine or a Ray cluster. Only the parent writes to the store."""
