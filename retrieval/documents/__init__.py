"""Searches collections of passages."""

from vakra_engine.retrieval.documents.collections import Collections, Progress
from vakra_engine.retrieval.documents.index import Hit

__all__ = ["Collections", "Hit", "Progress"]
