import asyncio
from contextlib import closing

import numpy as np
import pytest

from tests.support.tools import harbour_tools, tool
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import CORRECTED, OFFICIAL, RULES
from vakra_engine.retrieval.embedders import Embedder
from vakra_engine.retrieval.shortlist import Shortlister
from vakra_engine.tool_runtime.protocol import Tool

TOOLS = harbour_tools()
RETRIEVERS = (tool("query_orchard", "Apples.", "retriever"), tool("query_railway", "Trains.", "retriever"))
either_rules = pytest.mark.parametrize("rules", RULES.values(), ids=RULES)


def rank(rules, top_k, tools, *queries):
    with closing(Shortlister(rules, top_k)) as shortlister:
        return shortlister.rank(tools, queries)


def test_official_orders_by_the_cosine_of_name_and_description():
    query = "Which cranes does Ada Moss own?"
    with closing(Embedder()) as embedder:
        vectors = embedder.embed([query, *(f"{each.name}: {each.description}" for each in TOOLS)])
    expected = tuple(TOOLS[row] for row in np.argsort(-vectors[1:] @ vectors[0])[:8])
    assert rank(OFFICIAL, 8, TOOLS, query) == [expected]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("How many vessels were there in 1998?", "get_boat_count_by_year"),
        ("On average, how long are the nets that Ada Moss owns?", "get_net_average_length_by_owner"),
        ("What are the cranes at the port of Rotterdam called?", "get_crane_names_by_port"),
    ],
)
def test_corrected_tells_near_copies_apart(query, name):
    assert rank(CORRECTED, 1, TOOLS, query)[0][0].name == name


def test_corrected_reads_parameters():
    twins = (tool("find_a", "Finds boats.", owner="string"), tool("find_b", "Finds boats.", year="integer"))
    by_year, by_owner = rank(CORRECTED, 1, twins, "Find boats from 1998.", "Find boats of Ada Moss.")
    assert (by_year, by_owner) == (twins[1:], twins[:1])


@either_rules
def test_retrievers_come_first_and_count_towards_the_limit(rules):
    [five] = rank(rules, 5, TOOLS + RETRIEVERS, "How many boats?")
    assert (five[:2], len(five)) == (RETRIEVERS, 5)
    assert rank(rules, 1, TOOLS + RETRIEVERS, "How many boats?") == [RETRIEVERS]
    assert rank(rules, 5, RETRIEVERS, "How many boats?") == [RETRIEVERS]


@either_rules
def test_odd_tools_and_queries_are_ranked(rules):
    odd = (tool("x"), Tool("船", "", {"properties": {"a": True}}, "external"), Tool("", "", {}, "external"))
    queries = ("", "?", "12", '"' * 5001, "A " * 1_000_000, "船")
    assert [set(order) for order in rank(rules, 0, odd, *queries)] == [set(odd)] * len(queries)


@either_rules
@pytest.mark.anyio
async def test_concurrent_tasks_get_what_each_would_get_alone(rules):
    asked = [(TOOLS[start:], f"How many boats has owner {start % 5}?") for start in (0, 9, 0, 1, 9, 2)]
    with closing(Shortlister(rules, 4)) as shortlister:
        together = await asyncio.gather(*(shortlister.shortlist(*each) for each in asked))
        assert together == [shortlister.rank(tools, [query])[0] for tools, query in asked]


@pytest.mark.anyio
@pytest.mark.parametrize("top_k", [0, len(TOOLS)])
async def test_tools_that_all_fit_are_left_as_they_are(top_k):
    assert await Shortlister(CORRECTED, top_k).shortlist(TOOLS, "How many boats?") is TOOLS


def test_a_negative_limit_is_refused():
    with pytest.raises(VakraError, match="-1 tools"):
        Shortlister(CORRECTED, -1)
