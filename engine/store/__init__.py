"""The run store: one SQLite file for each run."""
