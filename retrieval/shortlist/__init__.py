"""Chooses the tools that a model is shown for a question."""

from vakra_engine.retrieval.shortlist.shortlister import DEFAULT_TOP_K, Shortlister

__all__ = ["DEFAULT_TOP_K", "Shortlister"]
