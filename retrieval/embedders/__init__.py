"""Turns text into vectors, and remembers them."""

from vakra_engine.retrieval.embedders.embedder import Embedder
from vakra_engine.retrieval.embedders.model import GRANITE, MINILM, EmbedderUnavailable, Vectors

__all__ = ["GRANITE", "MINILM", "Embedder", "EmbedderUnavailable", "Vectors"]
