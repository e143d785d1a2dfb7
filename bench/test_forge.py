"""How long forging takes, and how much of the shared databases and pairs it turns into tasks."""

import time

from bench.full_size_suite import DOMAINS, MIX, full_size_suite
from bench.measure import SMOKE, figure, size
from tests.support.forging import pair_yield, score
from vakra_engine.data.catalog import read_catalog
from vakra_engine.data.suite import Suite
from vakra_engine.demo.run import SAMPLE
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite


def databases(shared):
    found = sorted(shared.glob("suite/databases/*/*.sqlite"))
    return [path for path in found if path.stem == "human_resources"] if SMOKE else found


def test_forging_the_demo_tables(benchmark, tmp_path):
    source = Source(SAMPLE, SAMPLE / "pairs.json", domain="ferries", capabilities=(1, 2, 3))
    assert benchmark(forge_suite, source, tmp_path / "suite").tasks > 120


def test_every_shared_database_forges(shared, tmp_path):
    seconds, floors, tasks = [], [], 0
    for path in databases(shared):
        started, suite = time.process_time(), tmp_path / path.stem
        made = forge_suite(Source(path, tasks=size(40, 8)), suite).tasks
        seconds.append((time.process_time() - started, path.stem))
        assert score(suite, "oracle", tmp_path / f"{path.stem}-oracle").passed == made
        floors.append((score(suite, "lexical", tmp_path / f"{path.stem}-lexical").accuracy, path.stem))
        tasks += made
    figure("Forge: the slowest database", "{:.1f} s of CPU ({})".format(*max(seconds)), "under 60 s")
    figure(
        f"Forge: lexical at best, where the oracle passes all {tasks:,}",
        "{:.0%} ({})".format(*max(floors)),
        "under 50%",
    )
    assert max(floors)[0] < 0.5


def test_the_shared_pairs_become_tasks(shared, tmp_path):
    files = [(path, shared / f"questions/{path.stem}.json") for path in databases(shared)]
    files = [(database, pairs) for database, pairs in files if pairs.exists()]
    report = forge_suite([Source(*pair, tasks=0) for pair in files], tmp_path / "suite")
    chains, endpoints = pair_yield(dict(zip(files, report.domains, strict=True)))
    figure("Forge: pairs with rows that become chains", f"{chains:.1%}", "50%")
    figure("Forge: pairs with rows that become endpoint tasks", f"{endpoints:.1%}", "90%")
    assert chains >= 0.5
    assert endpoints >= 0.9
    assert score(tmp_path / "suite", "oracle", tmp_path / "run").passed == report.tasks


def test_the_full_size_suite_is_full_size():
    suite = Suite(full_size_suite(scale=0.01 if SMOKE else 1))
    catalogs = [read_catalog(path) for path in suite.root.glob("catalog/*.json")]
    assert len(catalogs) == size(DOMAINS, 2)
    assert sum(len(catalog.endpoints) for catalog in catalogs) >= size(8_000, 260)
    for capability, (tasks, _) in MIX.items():
        assert len(suite.keys([capability])) >= size(tasks, 10)
