"""How much of its prompts a model has to read: the characters that a one-slot prefix cache has not seen.

The model is scripted to make the oracle's calls, and is reached over HTTP by a whole run.
"""

from statistics import fmean
from typing import NamedTuple

import pytest

from bench.measure import SMOKE, figure, size
from tests.support.fleet import stored
from tests.support.granite import granite_file, granite_llama_cpp, granite_ollama
from tests.support.model_server import Script, call, say
from tests.support.prefix_cache import CachingServer
from vakra_engine import RunSettings, read_results, run
from vakra_engine.data.catalog import read_catalog
from vakra_engine.data.suite import Suite
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite
from vakra_engine.runs import schedule

__all__ = ["granite_file", "granite_llama_cpp", "granite_ollama"]

# None of these is among the domains that the shortlists' weights were fitted on.
FORGED_DOMAINS = ("car_retails", "world", "book_publishing_company")


class Work(NamedTuple):
    unseen: float  # characters for each task
    offered: float  # the share of tasks that were offered every tool that gold calls


def measure(settings, oracle, folder):
    turns = {each.query: [*(call(s.name, s.arguments) for s in each.steps), say("Done.")] for each in oracle}
    with CachingServer(Script(by_question=turns)) as server:
        run(RunSettings(**settings, model=server.settings(concurrency=1)), folder)
    played = [trajectory for trajectory, _ in stored(folder)]
    assert {trajectory.ending for trajectory in played} == {"answered"}
    offered = [
        {s.name for s in gold.steps} <= set(each.offered) for gold, each in zip(oracle, played, strict=True)
    ]
    return Work(sum(server.unseen) / len(played), sum(offered) / len(played))


def compare(title, settings, folder, target=""):
    """Measure upstream's prompts in the suite's order, and then both of the engine's tool orders."""
    run(RunSettings(**settings, agent="oracle"), folder / "oracle")
    oracle = [trajectory for trajectory, _ in stored(folder / "oracle")]
    suite = Suite(settings["suite"], upstream=settings.get("upstream"))
    place = {key: at for at, key in enumerate(suite.keys())}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "blocks", lambda order, *_: ([key] for key in sorted(order, key=place.get)))
        upstream = measure(settings | {"rules": "official"}, oracle, folder / "upstream")
    ranked = measure(settings | {"tool_order": "ranked"}, oracle, folder / "ranked")
    shared = measure(settings, oracle, folder / "shared")
    figure(
        f"New characters a task, {len(oracle):,} {title}",
        f"upstream {upstream.unseen:,.0f}, ranked {ranked.unseen:,.0f}, shared {shared.unseen:,.0f} "
        f"({shared.unseen / upstream.unseen:.3f} of upstream's, "
        f"{shared.unseen / ranked.unseen:.3f} of ranked); "
        f"gold's tools offered for {upstream.offered:.1%}, {ranked.offered:.1%} and {shared.offered:.1%}",
        target,
    )
    return upstream, ranked, shared


@pytest.mark.upstream
def test_capability_1(shared, upstream_dir, tmp_path):
    settings = {"suite": shared / "suite", "upstream": upstream_dir, "capabilities": [1]}
    _, ranked, ours = compare("tasks of capability 1", settings, tmp_path)
    assert ours.unseen < ranked.unseen and ours.offered >= ranked.offered


@pytest.mark.upstream
def test_capability_2(shared, upstream_dir, tmp_path):
    settings = {"suite": shared / "suite", "upstream": upstream_dir, "capabilities": [2]}
    upstream, _, ours = compare("tasks of capability 2", settings, tmp_path, "0.1 of upstream's, and 99%")
    assert ours.unseen <= upstream.unseen / 10
    assert ours.offered >= 0.99


@pytest.fixture(scope="module")
def forged(shared, tmp_path_factory):
    """A suite whose catalogs have 200 to 300 tools, from real questions and from generated ones."""
    tasks = {3: size(100, 6), 4: size(40, 6)}
    sources = [
        Source(shared / f"suite/databases/{name}/{name}.sqlite", tasks=tasks, capabilities=list(tasks))
        for name in FORGED_DOMAINS[: size(3, 1)]
    ]
    suite = tmp_path_factory.mktemp("forged") / "suite"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vakra_engine.forge.drafting.CATALOG_SIZE", size(280, 140))
        forge_suite(sources, suite)
    sizes = [len(read_catalog(path).endpoints) for path in suite.glob("catalog/*.json")]
    assert SMOKE or all(200 <= count <= 300 for count in sizes), sizes
    return suite


@pytest.mark.parametrize("capability", [3, 4])
def test_forged_tasks_of_several_steps(forged, tmp_path, capability):
    settings = {"suite": forged, "capabilities": [capability]}
    title = f"forged tasks of capability {capability}"
    _, ranked, ours = compare(title, settings, tmp_path, "offered within a point of ranked")
    assert ours.unseen < ranked.unseen
    assert SMOKE or ours.offered >= ranked.offered - 0.01


@pytest.mark.ollama
@pytest.mark.parametrize("server", ["granite_ollama", "granite_llama_cpp"])
def test_prompt_time_of_a_real_server(server, shared, tmp_path, request):
    """On one core, reading 128 tools takes minutes, so `ranked` plays one task, last, and replies are cut."""
    model = request.getfixturevalue(server).settings(max_output_tokens=1, concurrency=1)
    suite = tmp_path / "suite"
    forge_suite(Source(shared / "suite/databases/world/world.sqlite", tasks=140, capabilities=[2]), suite)
    tools = len(read_catalog(suite / "catalog/world.json").endpoints)
    seconds = {}
    for order, tasks in (("shared", 9), ("ranked", 1)):
        settings = RunSettings(
            suite=suite, model=model, tool_order=order, max_samples_per_domain=tasks, timeout_s=3_600
        )
        played = read_results(run(settings, tmp_path / order).folder)
        times = sorted(each.trajectory.usage.prompt_s for each in played)
        # The server's first task, which reads the shared block, is the one that took longest.
        seconds[order] = fmean(times[:-1] if order == "shared" else times)
    figure(
        f"The server's prompt time for a task after the first, {server}, {tools} tools",
        f"shared {seconds['shared']:.1f} s, ranked {seconds['ranked']:.1f} s: "
        f"{seconds['shared'] / seconds['ranked']:.3f}",
        "a fifth",
    )
    assert tools > 128 and all(seconds.values())
