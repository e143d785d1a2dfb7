"""Finds out, before anything is spent, whether a run would work."""

from vakra_engine.doctor.checks import check_up
from vakra_engine.doctor.finding import CheckResult

__all__ = ["CheckResult", "check_up"]
