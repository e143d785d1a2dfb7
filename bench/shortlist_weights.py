"""Fits the weights of the `corrected` ranking, on the development domains only.

python -m bench.shortlist_weights ../shared/suite "$VAKRA_UPSTREAM"
"""

import sys
from contextlib import closing

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.retrieval.embedders import Embedder
from vakra_engine.retrieval.shortlist.signals import WEIGHTS, SignalRanking
from vakra_engine.tool_runtime.toolbox import Toolbox

DEVELOPMENT_DOMAINS = ("books", "movie_3", "olympics", "student_loan")
SHRINKAGE = 0.002


def selection_tasks(suite, domain):
    """A domain's tools, its capability 2 questions, and the position of each one's gold tool."""
    with Toolbox(suite, CORRECTED) as toolbox:
        tools = toolbox.session(2, domain).tools
    names, keys = [tool.name for tool in tools], suite.keys([2], [domain])
    gold = [names.index(suite.gold(key).last.calls[0].name) for key in keys]
    return tools, [suite.task(key).query for key in keys], np.array(gold)


def fit(domains):
    """Maximises the softmax likelihood of the gold tools. Signals are shaped (question, signal, tool)."""
    spread = np.concatenate(
        [signals.swapaxes(0, 1).reshape(len(WEIGHTS), -1) for signals, _ in domains], 1
    ).std(1)
    questions = sum(len(gold) for _, gold in domains)

    def loss(scaled):
        total, gradient = 0, 0
        for signals, gold in domains:
            likelihood, rows = log_softmax((scaled / spread) @ signals, axis=1), np.arange(len(gold))
            total -= likelihood[rows, gold].sum()
            gradient += np.einsum("qst,qt->s", signals, np.exp(likelihood)) - signals[rows, :, gold].sum(0)
        return (
            total / questions + SHRINKAGE * scaled @ scaled,
            gradient / spread / questions + 2 * SHRINKAGE * scaled,
        )

    return minimize(loss, np.zeros(len(WEIGHTS)), jac=True, method="L-BFGS-B").x / spread


def ranks(signals, gold, weights):
    scores = weights @ signals
    return (scores >= scores[np.arange(len(gold)), gold][:, None]).sum(axis=1)


def main(suite_root, upstream):
    suite, domains = Suite(suite_root, upstream=upstream), []
    with closing(Embedder()) as embedder:
        for domain in DEVELOPMENT_DOMAINS:
            tools, queries, gold = selection_tasks(suite, domain)
            domains.append((np.array(list(SignalRanking(tools, embedder).signals(queries)), float), gold))
    for name, weight in zip(WEIGHTS, fit(domains), strict=True):
        print(f"{name:16} {weight:6.2f}")
    left_out = np.concatenate([ranks(*one, fit([d for d in domains if d is not one])) for one in domains])
    for top in (10, 32):
        print(f"Top {top}, with each domain left out in turn: {np.mean(left_out <= top):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
