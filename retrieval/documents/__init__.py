"""Searches collections of passages."""

from vakra_engine.retrieval.documents.index import Hit
from vakra_engine.retrieval.documents.library import Library, Progress

__all__ = ["Hit", "Library", "Progress"]
