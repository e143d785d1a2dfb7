import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.command import vakra
from tests.support.fleet import results
from tests.support.model_server import ModelServer
from tests.support.ray_cluster import ray_cluster
from tests.support.running import committed, started, wait_for


def test_workers_give_the_same_results_although_one_is_killed(held_run, held_server, tmp_path, clean):
    with started(*held_run, "--workers", 2) as process:
        wait_for(4, tmp_path, process)
        first, _ = psutil.Process(process.pid).children()
        first.kill()
        held_server.release()
        assert process.wait(300) == 0
        assert "A worker died" in process.stderr.read()
    assert results(tmp_path) == clean


def test_workers_end_with_a_killed_parent(held_run, tmp_path):
    with started(*held_run, "--workers", 2) as process:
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
    held_run, held_server, tmp_path, clean
):
    pytest.importorskip("ray")

    def actors(node):
        found = []
        for process in node.children(recursive=True):
            with suppress(psutil.Error):
                if any(
                    each.raddr and each.raddr.port == held_server.port for each in process.net_connections()
                ):
                    found.append(process)
        return found

    with (
        ray_cluster() as (address, environment, nodes),
        started(*held_run, "--executor", "ray", "--ray-address", address, env=environment) as process,
    ):
        wait_for(8, tmp_path, process)
        [_], [on_second_node] = map(actors, nodes)
        on_second_node.kill()
        assert len(committed(tmp_path)) < 60
        held_server.release()
        assert process.wait(600) == 0, process.stderr.read()
    assert results(tmp_path) == clean


def test_a_dead_ray_address_is_one_message(fleet, tmp_path):
    pytest.importorskip("ray")
    with ModelServer() as server:
        address = f"127.0.0.1:{server.port}"
    flags = ("--suite", fleet, "--agent", "oracle", "--executor", "ray", "--ray-address", address)
    assert f"Cannot join a Ray cluster at {address}" in vakra("run", *flags, cwd=tmp_path, expect=2).stderr
