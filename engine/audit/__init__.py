"""Finds the tasks of a suite that no agent could pass."""

from vakra_engine.audit.findings import Audit, Finding, audit_suite

__all__ = ["Audit", "Finding", "audit_suite"]
