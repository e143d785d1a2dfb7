"""Ranks tools by the cosine between embeddings: upstream's method, and a part of the corrected one."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from vakra_engine.retrieval.embedders import Embedder, Vectors


class DescribedTool(Protocol):
    """The parts of a tool that an agent may see, and so the only ones that a ranking may use."""

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def input_schema(self) -> Mapping[str, Any]: ...


class Ranking(Protocol):
    def scores(self, queries: Sequence[str]) -> Vectors:
        """Scores the tools, with a row for each query and a column for each tool. Higher is better."""


class Cosines:
    """Compares texts with a fixed list of texts."""

    def __init__(self, texts: Sequence[str], embedder: Embedder) -> None:
        self._embedder = embedder
        self.vectors = self._unit_vectors(texts)

    def scores(self, queries: Sequence[str]) -> Vectors:
        import faiss

        # One query at a time: FAISS sums in another order for a batch, which would let a task's
        # neighbours decide its near ties.
        count, dimension = self.vectors.shape
        scores = np.empty((len(queries), count), np.float32)
        stored = faiss.swig_ptr(self.vectors)
        for row, query in zip(scores, self._unit_vectors(queries), strict=True):
            faiss.fvec_inner_products_ny(faiss.swig_ptr(row), faiss.swig_ptr(query), stored, dimension, count)
        return scores

    def _unit_vectors(self, texts: Sequence[str]) -> Vectors:
        vectors = self._embedder.embed(texts)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors


def upstream_ranking(tools: Sequence[DescribedTool], embedder: Embedder) -> Ranking:
    return Cosines([f"{tool.name}: {tool.description}" for tool in tools], embedder)
