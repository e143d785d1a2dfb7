"""What a diagnosis gives."""

from typing import NamedTuple

from vakra_engine.store.records import Cause, Evidence


class Diagnosis(NamedTuple):
    cause: Cause
    evidence: Evidence
