"""Downloads the published benchmark."""

from vakra_engine.pull.plan import Pull, plan_pull

__all__ = ["Pull", "plan_pull"]
