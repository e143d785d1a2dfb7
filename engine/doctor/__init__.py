"""Finds out, before anything is spent, whether a run would work."""

from vakra_engine.doctor.checks import CheckResult, check_up

__all__ = ["CheckResult", "check_up"]
