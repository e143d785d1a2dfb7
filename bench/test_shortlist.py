"""How often each method keeps the gold tool, and what a query costs."""

import time
from contextlib import closing

import numpy as np
import pytest

from bench.measure import figure, size
from bench.shortlist_weights import DEVELOPMENT_DOMAINS, selection_tasks
from tests.support.tools import harbour_tools
from vakra_engine.data.rules import RULES
from vakra_engine.data.suite import Suite
from vakra_engine.retrieval.shortlist import Shortlister


@pytest.mark.parametrize("rules", RULES)
def test_a_cached_query(benchmark, rules):
    tools = harbour_tools()
    queries = [f"How many boats left Kelp Bay in {year}?" for year in range(size(200, 5))]
    with closing(Shortlister(RULES[rules], 10)) as shortlister:
        expected = shortlister.rank(tools, queries)
        assert benchmark(shortlister.rank, tools, queries) == expected


@pytest.mark.upstream
@pytest.mark.parametrize("rules", RULES)
def test_the_gold_tool_is_kept(shared, upstream_dir, rules, tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path))
    suite = Suite(shared / "suite", upstream=upstream_dir)
    ranks, seconds = {}, np.zeros(3)
    with closing(Shortlister(RULES[rules], 0)) as shortlister:
        for domain in suite.domains(2):
            tools, queries, gold = selection_tasks(suite, domain)
            clock = [time.process_time()]
            for asked in (["Warm up."], queries, queries):
                orders = shortlister.rank(tools, asked)
                clock.append(time.process_time())
            seconds += np.diff(clock)
            names = ([tool.name for tool in order] for order in orders)
            ranks[domain] = [order.index(tools[at].name) + 1 for order, at in zip(names, gold, strict=True)]

    held_out = [domain for domain in ranks if domain not in DEVELOPMENT_DOMAINS]
    for title, domains in (("held-out", held_out), ("all", list(ranks))):
        found = np.concatenate([ranks[domain] for domain in domains])
        shares = ", ".join(f"top {top} {np.mean(found <= top):.1%}" for top in (1, 10, 32, 128))
        target = "top 10 92%, top 32 98%" if (rules, title) == ("corrected", "held-out") else ""
        figure(f"Gold tool, {rules}, {len(found)} tasks of {title} domains", shares, target)
    first, again = seconds[1:] / sum(map(len, ranks.values())) * 1000
    figure(
        f"Shortlisting CPU, {rules}",
        f"{first:.1f} ms a new query, {again:.2f} ms a cached one, "
        f"{seconds[0] / len(ranks):.1f} s a new domain",
    )
