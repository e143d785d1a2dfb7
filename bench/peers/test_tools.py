"""Chains and endpoint calls on upstream's MCP servers, beside the engine's tools."""

import json
import statistics
import time
from itertools import groupby
from operator import itemgetter

import pytest

from bench.measure import SMOKE, figure, measure_process, size
from bench.peers.upstream import cpu_s, mcp_server
from bench.peers.work import DOMAIN, ENGINE_ROUNDS, ratio, recorded_calls, vectors
from tests.support.command import VAKRA
from vakra_engine.data.rules import OFFICIAL
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.replay import replay_file
from vakra_engine.tool_runtime.toolbox import Toolbox

pytestmark = pytest.mark.upstream


def leave_universe(server, suite, domain, universe):
    """Upstream keeps its handles until the universe changes, and every chain expects to start with none."""
    others = (name for name, start in suite.universes.items() if start.domain == domain and name != universe)
    server.call(
        "get_data", {"tool_universe_id": min(others, key=lambda name: len(suite.universes[name].tables))}
    )


def upstream_chains(upstream, suite, chains):
    """The server's CPU for each chain, and for all of its starts: it takes one for each domain."""
    costs, starts_s, agreeing = [], 0, []
    for domain, group in groupby(chains, itemgetter("domain")):
        with mcp_server(upstream, 1, domain) as server:
            starts_s += cpu_s(server.process)
            current = None
            for chain in group:
                universe = chain["calls"][0]["arguments"]["tool_universe_id"]
                if current in (None, universe):
                    leave_universe(server, suite, domain, universe)
                current = universe
                before = cpu_s(server.process)
                replies = [server.call(**each) for each in chain["calls"]]
                costs.append(cpu_s(server.process) - before)
                agreeing += map(str.__eq__, replies, chain["responses"])
    # The wording of some failures depends on what the server was asked before.
    assert statistics.mean(agreeing) > 0.9
    return costs, starts_s


def engine_chains(suite, path, new_path):
    """CPU for all the chains: as a process with an empty cache, with a warm one, and with tables loaded."""
    command = [*VAKRA, "replay", "--suite", suite, "--rules", "official", path]
    caches = [{"VAKRA_CACHE": str(new_path())} for _ in range(size(2, 1))]
    cold = [measure_process(command, cache).cpu_s for cache in caches]
    warm = [measure_process(command, caches[0]).cpu_s for _ in range(size(3, 1))]
    with Toolbox(Suite(suite), OFFICIAL) as toolbox:

        def characters():
            """A reply's text is written only when it is read, and upstream writes all of them."""
            return sum(len(reply.text) for replies in replay_file(toolbox, path) for reply in replies)

        loaded = [cpu_of(characters) for _ in range(1 + size(3, 1))]
    return min(cold), min(warm), min(loaded[1:])


def cpu_of(work):
    started = time.process_time()
    assert work()
    return time.process_time() - started


def test_chains(upstream, shared, new_path, tmp_path):
    chains = [each for each in vectors(shared, "chaining") if not SMOKE or each["domain"] == "craftbeer"]
    chains = chains[: size(None, 3)]
    costs, starts_s = upstream_chains(upstream, Suite(shared / "suite"), chains)
    figure(
        f"CPU a chain, upstream's server alone ({len(chains):,} chains)",
        f"{1_000 * statistics.mean(costs):.0f} ms; its starts {starts_s:.0f} s",
    )

    path, keys = tmp_path / "calls.jsonl", ("capability_id", "domain", "calls")
    path.write_text("".join(json.dumps({key: each[key] for key in keys}) + "\n" for each in chains))
    states = {"whole process, empty cache": 30, "whole process, warm cache": 100, "tables loaded": 1_000}
    all_s = sum(costs)
    for state, seconds in zip(states, engine_chains(shared / "suite", path, new_path), strict=True):
        measured = f"{1_000 * seconds / len(chains):.3f} ms: upstream's is {ratio(all_s, seconds)} that"
        if state.startswith("whole"):
            measured += f", {ratio(all_s + starts_s, seconds)} with its starts"
        figure(f"CPU a chain, engine ({state})", measured, f"{states[state]} times")


def test_endpoint_calls(upstream, rest, shared, upstream_dir):
    calls = recorded_calls(shared)[: size(None, 3)]
    with mcp_server(upstream, 2, DOMAIN, FASTAPI_BASE_URL=rest.url) as server:
        before = cpu_s(server.process) + cpu_s(rest.process)
        theirs = [server.call(**each) for each in calls]
        upstream_s = cpu_s(server.process) + cpu_s(rest.process) - before

    def two_passes():
        with Toolbox(Suite(shared / "suite", upstream=upstream_dir), OFFICIAL) as toolbox:
            session = toolbox.session(2, DOMAIN)
            return [cpu_of(lambda: [session.call(**each).text for each in calls] == theirs) for _ in range(2)]

    assert all(reply.startswith("{") for reply in theirs)
    first_s, again_s = map(min, zip(*(two_passes() for _ in range(ENGINE_ROUNDS)), strict=True))
    each_ms = 1_000 / len(calls)
    figure(
        f"CPU an endpoint call, upstream's two servers ({len(calls)} calls)", f"{upstream_s * each_ms:.1f} ms"
    )
    for state, seconds in (("first time, SQL included", first_s), ("memoised", again_s)):
        measured = f"{seconds * each_ms:.3f} ms: upstream's is {ratio(upstream_s, seconds)} that"
        figure(f"CPU an endpoint call, engine ({state})", measured)
