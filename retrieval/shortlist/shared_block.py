"""Lays out shortlists so that they share a prefix: one block of tools, then the few that a question adds.

The block holds the tools with the plainest names. Many questions need those, and a ranking finds them least
surely, since a question names them in passing. Any other tool is added if there is a chance that the
question needs it. A long question may take several steps, so each stretch of its words is also ranked alone.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from vakra_engine.retrieval.embedders import Embedder, Vectors
from vakra_engine.retrieval.shortlist.ranking import DescribedTool
from vakra_engine.retrieval.shortlist.signals import MAX_QUESTION_CHARACTERS, SignalRanking

BLOCK_SHARE = 7 / 8  # of the limit
# The log odds that a question needs a tool. Each feature has a weight, and a second that is multiplied by
# the question's `length`. Fitted by bench/shortlist_weights.py.
NEED_WEIGHTS = {
    "constant": (1.66, 1.12),
    "whole_question": (0.82, -0.59),  # the log of the tool's share of the ranking
    "best_stretch": (0.58, 0.90),  # the same, for the stretch of words that suits it best
    "further_parameters": (-0.32, -0.33),  # beyond one, which an earlier step could supply
}
# About 1 in 400. It falls with `length`, since a task fails if any one of its steps lacks its tool.
LEAST_LOG_ODDS = -6.0
_STRETCH_WORDS = 8
_FEWEST_WORDS, _USUAL_WORDS, _MOST_WORDS = 6, 12, 40
# Questions ask for extremes in many words, and tools' names in these two.
_EXTREMES = {
    "max": "biggest greatest heaviest highest largest last latest longest maximum most newest tallest top",
    "min": "cheapest earliest fewest first least lightest lowest minimum oldest shortest smallest",
}
_NAME_FOR_EXTREME = {word: name for name, words in _EXTREMES.items() for word in words.split()}
_EXTREME = re.compile(rf"\b(?:{'|'.join(_NAME_FOR_EXTREME)})\b", re.IGNORECASE | re.ASCII)


class SharedBlock:
    """Chooses from one list of tools. A choice depends only on that list, the question and the limits."""

    def __init__(self, tools: Sequence[DescribedTool], embedder: Embedder) -> None:
        self._ranking = SignalRanking(tools, embedder)
        self._plainest_first = np.argsort(self._ranking.name_rarity, kind="stable")
        self._place = np.argsort(self._plainest_first)
        self._further_parameters = np.maximum(self._ranking.parameter_counts - 1, 0)

    def choose(self, queries: Sequence[str], limit: int, room: int) -> Iterator[tuple[list[int], list[int]]]:
        """Yields the positions of the block's tools, and of those added, likeliest first, for each query.

        `limit` fixes the block's length, and `room` is how many tools there may be in all. If too many are
        added for that, the block loses its end.
        """
        weights = np.array(list(NEED_WEIGHTS.values())).T.reshape(-1, 1)
        for query, features in zip(queries, self.features(queries), strict=True):
            log_odds = (features * weights).sum(axis=0)
            count = np.count_nonzero(log_odds >= LEAST_LOG_ODDS - _length(query))
            wanted = np.argsort(-log_odds, kind="stable")[: min(max(count, 1), room)]
            places, kept = self._place[wanted], int(limit * BLOCK_SHARE)
            while kept + np.count_nonzero(places >= kept) > room:
                kept -= 1
            yield self._plainest_first[:kept].tolist(), wanted[places >= kept].tolist()

    def features(self, queries: Sequence[str]) -> Iterator[Vectors]:
        """Yields a matrix for each query: a row for each of `NEED_WEIGHTS`, then each times `length`."""
        stretches = [list(map(_with_extremes_named, _stretches(query))) for query in queries]
        whole = _log_shares(self._ranking.scores(list(map(_with_extremes_named, queries))))
        parts = iter(_log_shares(self._ranking.topic_scores(list(chain.from_iterable(stretches)))))
        for query, shares, own in zip(queries, whole, stretches, strict=True):
            best_stretch = np.max(list(islice(parts, len(own))), axis=0)
            rows = np.array([np.ones_like(shares), shares, best_stretch, self._further_parameters])
            yield np.vstack([rows, rows * _length(query)])


def _length(query: str) -> float:
    """A question's length on a log scale, on which a usual one has 0."""
    return math.log(min(max(len(_words(query)), _FEWEST_WORDS), _MOST_WORDS) / _USUAL_WORDS)


def _words(query: str) -> list[str]:
    return query.strip()[:MAX_QUESTION_CHARACTERS].split()


def _stretches(query: str) -> list[str]:
    """Cut a question into runs of words, each of which overlaps half of the next."""
    words, step = _words(query), _STRETCH_WORDS // 2
    return [" ".join(words[at : at + _STRETCH_WORDS]) for at in range(0, max(1, len(words) - step), step)]


def _with_extremes_named(text: str) -> str:
    text = text.strip()[:MAX_QUESTION_CHARACTERS]
    return _EXTREME.sub(lambda word: f"{word[0]} {_NAME_FOR_EXTREME[word[0].lower()]}", text)


def _log_shares(scores: Vectors) -> Vectors:
    below_best = scores - scores.max(axis=1, keepdims=True)
    shares: Vectors = below_best - np.log(np.exp(below_best).sum(axis=1, keepdims=True))
    return shares
