"""Shortlists the tools for a question, batching the questions of concurrent tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import Rules
from vakra_engine.retrieval.batching import MAX_BATCH, Batcher
from vakra_engine.retrieval.embedders import Embedder
from vakra_engine.retrieval.shortlist.ranking import DescribedTool, upstream_ranking
from vakra_engine.retrieval.shortlist.shared_block import SharedBlock
from vakra_engine.retrieval.shortlist.signals import SignalRanking

AnyTool = TypeVar("AnyTool", bound=DescribedTool)

DEFAULT_TOP_K = 128
RETRIEVER_PREFIX = "query_"
TOOL_LISTS_IN_MEMORY = 128


class Shortlister:
    """Keeps the `top_k` tools that best fit a question; a `top_k` of 0 keeps all.

    In the `ranked` order, retrievers come first and then the best tools. In the `shared` order, a block that
    is the same for most questions comes first, then the retrievers, then what the question adds. Retrievers
    always stay and count towards `top_k`. The embedder is loaded only when a text is missing from the cache;
    if that fails, methods raise `EmbedderUnavailable`.
    """

    def __init__(self, rules: Rules, top_k: int = DEFAULT_TOP_K, order: str = "ranked") -> None:
        if top_k < 0:
            raise VakraError(f"Cannot shortlist {top_k} tools.", "Give a positive number, or 0 for all.")
        self._top_k = top_k
        self._embedder = Embedder()
        self._split = lru_cache(TOOL_LISTS_IN_MEMORY)(_retrievers_and_others)
        # Capability 4 adds only retrievers to a domain's tools, and so shares their ranking.
        method = upstream_ranking if rules.upstream_shortlist else SignalRanking
        self._ranking = lru_cache(TOOL_LISTS_IN_MEMORY)(partial(method, embedder=self._embedder))
        self._block = lru_cache(TOOL_LISTS_IN_MEMORY)(partial(SharedBlock, embedder=self._embedder))
        self._choose = self._share if order == "shared" else self.rank
        self._batcher: Batcher[tuple[tuple[Any, ...], str], tuple[Any, ...]] = Batcher(self._answer_all)

    async def shortlist(self, tools: tuple[AnyTool, ...], query: str) -> tuple[AnyTool, ...]:
        """Chooses the tools to offer: `tools` itself if all fit. Concurrent calls are batched on a thread."""
        if not self._top_k or len(tools) <= self._top_k:
            return tools
        return await self._batcher.ask((tools, query))

    def rank(self, tools: tuple[AnyTool, ...], queries: Sequence[str]) -> list[tuple[AnyTool, ...]]:
        """Ranks the best tools for each query, even if they all fit. It blocks until it is done."""
        retrievers, others = self._split(tools)
        room = (self._top_k or len(tools)) - len(retrievers)
        if room <= 0 or not others:
            return [retrievers] * len(queries)
        ranking, shortlists = self._ranking(others), []
        for start in range(0, len(queries), MAX_BATCH):
            scores = ranking.scores(queries[start : start + MAX_BATCH])
            orders = np.argsort(-scores, axis=1, kind="stable")[:, :room]
            shortlists += [(*retrievers, *map(others.__getitem__, order)) for order in orders.tolist()]
        return shortlists

    def close(self) -> None:
        self._embedder.close()

    def _share(self, tools: tuple[AnyTool, ...], queries: Sequence[str]) -> Iterator[tuple[AnyTool, ...]]:
        retrievers, others = self._split(tools)
        if (room := self._top_k - len(retrievers)) <= 0:
            yield from [retrievers] * len(queries)
            return
        for block, added in self._block(others).choose(queries, self._top_k, room):
            yield (*map(others.__getitem__, block), *retrievers, *map(others.__getitem__, added))

    def _answer_all(self, requests: Sequence[tuple[tuple[Any, ...], str]]) -> list[tuple[Any, ...]]:
        queries = defaultdict(list)
        for tools, query in requests:
            queries[tools].append(query)
        answers = {tools: iter(self._choose(tools, asked)) for tools, asked in queries.items()}
        return [next(answers[tools]) for tools, _ in requests]


def _retrievers_and_others(tools: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    retrievers = tuple(tool for tool in tools if tool.name.startswith(RETRIEVER_PREFIX))
    return retrievers, tuple(tool for tool in tools if not tool.name.startswith(RETRIEVER_PREFIX))
