"""The team's own tools, policies and tasks, from the tasks file beside its data."""
