"""Kills, interrupts and failing servers. `VAKRA_FULL_SIZE=1` runs them at their stated size."""

import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from tests.support.command import VAKRA, vakra
from tests.support.fleet import fleet_script, results, stored, write_fleet
from tests.support.model_server import ModelServer
from tests.support.ray_cluster import ray_cluster
from vakra_engine.reports.summary import build_report
from vakra_engine.runs import RunSettings, run

TASKS, KILLS = (5000, 20) if os.environ.get("VAKRA_FULL_SIZE") else (150, 3)


@contextmanager
def started(*arguments, env=None):
    command = [*VAKRA, "run", *map(str, arguments)]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "env": {**os.environ, **(env or {})}}
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def committed(folder):
    uri = f"{(folder / 'run.sqlite').as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as store:
        return set(store.execute("SELECT id, uuid FROM results WHERE outcome != 'error'"))
    return set()


def wait_for(count, folder, process):
    while len(committed(folder)) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


@pytest.fixture(scope="module")
def clean(fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    with ModelServer(fleet_script(20)) as server:
        run(RunSettings(suite=fleet, model=server.settings()), folder)
    return results(folder)


@pytest.fixture
def slow_server():
    with ModelServer(fleet_script(20, latency_s=0.03)) as server:
        yield server


@pytest.fixture
def flags(fleet, slow_server, tmp_path):
    return ["--suite", fleet, "--output", tmp_path, *slow_server.flags(), "--no-cache", "--concurrency", 4]


def test_kills_and_a_failing_server_change_no_verdict(tmp_path):
    each, folder, generator = TASKS // 10, tmp_path / "run", random.Random(5)
    suite = write_fleet(tmp_path / "suite", each, domains=10)
    with ModelServer(fleet_script(each), process=True) as server:
        run(RunSettings(suite=suite, model=server.settings()), tmp_path / "clean")
    with ModelServer(fleet_script(each, fault_rate=0.3, latency_s=0.002), process=True) as server:
        flags = [
            "--suite",
            suite,
            "--output",
            folder,
            *server.flags(),
            "--request-timeout",
            0.5,
            "--concurrency",
            64,
        ]
        kept = set()
        for kill in range(KILLS):
            with started(*flags) as process:
                if kill % 3 == 1:  # while it starts up
                    time.sleep(generator.uniform(0, 1))
                else:
                    wait_for(len(kept) + generator.randint(1, TASKS // KILLS // 2), folder, process)
                    time.sleep(generator.uniform(0, 0.06))
                assert process.poll() is None
            before, kept = kept, committed(folder)
            assert before <= kept
        vakra("run", *flags, timeout=900)
        faults = server.stats()
    assert kept < committed(folder)  # with the same row ids: no finished task was played again
    assert results(folder) == results(tmp_path / "clean") and len(stored(folder)) == TASKS
    assert faults["faults"] > 0.25 * faults["requests"]


def test_ctrl_c_stops_cleanly_and_a_second_process_is_refused(flags, slow_server, tmp_path, clean):
    with started(*flags) as process:
        wait_for(4, tmp_path, process)
        slow_server.script.latency_s = 60
        assert "Another process" in vakra("run", *flags, expect=2).stderr
        assert build_report(tmp_path).state == "unfinished"
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
        said = process.stderr.read()
    assert "repeat the same command to resume" in said and "Traceback" not in said
    slow_server.script.latency_s = 0
    vakra("run", *flags)
    assert results(tmp_path) == clean


def test_a_full_disk_stops_the_spending_and_keeps_what_was_committed(tmp_path):
    suite, folder = write_fleet(tmp_path / "suite", 600), tmp_path / "run"

    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    with ModelServer(fleet_script(600, latency_s=0.005)) as server:
        command = [
            *VAKRA,
            "run",
            "--suite",
            suite,
            "--output",
            folder,
            *server.flags(),
            "--no-cache",
            "--concurrency=4",
        ]
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill_disk)
        assert done.returncode == 2 and "What was committed is kept" in done.stderr, done.stderr
        assert len(stored(folder)) > 0 and len(server.received) < 4 * 300


def test_workers_give_the_same_results_although_one_is_killed(flags, tmp_path, clean):
    with started(*flags, "--workers", 2) as process:
        wait_for(4, tmp_path, process)
        first, _ = psutil.Process(process.pid).children()
        first.kill()
        assert process.wait(120) == 0
        assert "A worker died" in process.stderr.read()
    assert results(tmp_path) == clean


def test_workers_end_with_a_killed_parent(flags, tmp_path):
    with started(*flags, "--workers", 2) as process:
        wait_for(1, tmp_path, process)
        workers = psutil.Process(process.pid).children()
        process.kill()
        process.stderr.read()  # ends only once every worker has let go of it
    assert len(workers) == 2


def test_an_agent_that_keeps_killing_its_worker_stops_the_run(fleet, tmp_path):
    (tmp_path / "fatal.py").write_text("import os\nasync def agent(episode):\n    os._exit(9)\n")
    done = vakra("run", "--suite", fleet, "--agent", "fatal.py:agent", "--workers", 1, cwd=tmp_path, expect=2)
    assert "A worker died 4 times" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Ray supports several nodes only on Linux")
def test_a_ray_cluster_of_two_nodes_gives_the_same_results_although_a_worker_is_killed(
    flags, slow_server, tmp_path, clean
):
    pytest.importorskip("ray")

    def actors(node):
        found = []
        for process in node.children(recursive=True):
            with suppress(psutil.Error):
                if any(
                    each.raddr and each.raddr.port == slow_server.port for each in process.net_connections()
                ):
                    found.append(process)
        return found

    with (
        ray_cluster() as (address, environment, nodes),
        started(*flags, "--executor", "ray", "--ray-address", address, env=environment) as process,
    ):
        wait_for(8, tmp_path, process)
        [_], [on_second_node] = map(actors, nodes)
        on_second_node.kill()
        assert len(committed(tmp_path)) < 60
        assert process.wait(180) == 0, process.stderr.read()
    assert results(tmp_path) == clean


def test_a_dead_ray_address_is_one_message(fleet, tmp_path):
    pytest.importorskip("ray")
    with ModelServer() as server:
        address = f"127.0.0.1:{server.port}"
    flags = ("--suite", fleet, "--agent", "oracle", "--executor", "ray", "--ray-address", address)
    assert f"Cannot join a Ray cluster at {address}" in vakra("run", *flags, cwd=tmp_path, expect=2).stderr
