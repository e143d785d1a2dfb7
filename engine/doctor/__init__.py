"""Finds out, before anything is spent, whether a run would work."""

from vakra_engine.doctor.checkup import check_up
from vakra_engine.doctor.finding import Finding

__all__ = ["Finding", "check_up"]
