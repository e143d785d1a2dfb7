"""Shortlists for one question or many."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

import numpy as np

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import Rules
from vakra_engine.retrieval.batching import MAX_BATCH, Batcher
from vakra_engine.retrieval.embedders import Embedder
from vakra_engine.retrieval.shortlist.ranking import DescribedTool, Ranking, upstream_ranking
from vakra_engine.retrieval.shortlist.signals import SignalRanking

Tool = TypeVar("Tool", bound=DescribedTool)

DEFAULT_TOP_K = 128
RETRIEVER_PREFIX = "query_"
TOOL_LISTS_IN_MEMORY = 128


class Shortlister:
    """Keeps the `top_k` tools that best fit a question; a `top_k` of 0 keeps all.

    Retrievers always stay, come first and count towards `top_k`. The embedder is loaded only when a
    text is missing from the cache; if that fails, methods raise `EmbedderUnavailable`.
    """

    def __init__(self, rules: Rules, top_k: int = DEFAULT_TOP_K) -> None:
        if top_k < 0:
            raise VakraError(f"Cannot shortlist {top_k} tools.", "Give a positive number, or 0 for all.")
        self._top_k = top_k
        self._embedder = Embedder()
        self._ranked = lru_cache(TOOL_LISTS_IN_MEMORY)(self._prepare)
        # Capability 4 adds only retrievers to a domain's tools, and so shares their ranking.
        method = upstream_ranking if rules.upstream_shortlist else SignalRanking
        self._ranking = lru_cache(TOOL_LISTS_IN_MEMORY)(partial(method, embedder=self._embedder))
        self._batcher: Batcher[tuple[tuple[Any, ...], str], tuple[Any, ...]] = Batcher(self._answer_all)

    async def shortlist(self, tools: tuple[Tool, ...], query: str) -> tuple[Tool, ...]:
        """The tools to offer: `tools` itself if they all fit. Concurrent calls are batched off the loop."""
        if not self._top_k or len(tools) <= self._top_k:
            return tools
        return await self._batcher.ask((tools, query))

    def rank(self, tools: tuple[Tool, ...], queries: Sequence[str]) -> list[tuple[Tool, ...]]:
        """For each query, the best tools in order, even if they all fit. Blocks."""
        ranked: _RankedTools[Tool] = self._ranked(tools)
        batches = (queries[start : start + MAX_BATCH] for start in range(0, len(queries), MAX_BATCH))
        return [best for batch in batches for best in ranked.best(batch, self._top_k or len(tools))]

    def close(self) -> None:
        self._embedder.close()

    def _prepare(self, tools: tuple[Any, ...]) -> "_RankedTools[Any]":
        retrievers = tuple(tool for tool in tools if tool.name.startswith(RETRIEVER_PREFIX))
        others = tuple(tool for tool in tools if not tool.name.startswith(RETRIEVER_PREFIX))
        return _RankedTools(retrievers, others, self._ranking(others) if others else None)

    def _answer_all(self, requests: Sequence[tuple[tuple[Any, ...], str]]) -> list[tuple[Any, ...]]:
        queries = defaultdict(list)
        for tools, query in requests:
            queries[tools].append(query)
        answers = {tools: iter(self.rank(tools, asked)) for tools, asked in queries.items()}
        return [next(answers[tools]) for tools, _ in requests]


class _RankedTools(Generic[Tool]):
    def __init__(self, kept: tuple[Tool, ...], others: tuple[Tool, ...], ranking: Ranking | None) -> None:
        self._kept = kept
        self._others = others
        self._ranking = ranking

    def best(self, queries: Sequence[str], top_k: int) -> list[tuple[Tool, ...]]:
        room = top_k - len(self._kept)
        if room <= 0 or self._ranking is None:
            return [self._kept] * len(queries)
        orders = np.argsort(-self._ranking.scores(queries), axis=1, kind="stable")[:, :room]
        return [(*self._kept, *map(self._others.__getitem__, order)) for order in orders.tolist()]
