import pytest

from tests.support.fleet import fleet_script, results, write_fleet
from tests.support.model_server import ModelServer
from tests.support.running import HeldServer
from vakra_engine.runs import RunSettings, run


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """Three domains of 20 tasks."""
    return write_fleet(tmp_path_factory.mktemp("fleet"), 20, domains=3)


@pytest.fixture(scope="session")
def clean(fleet, tmp_path_factory):
    """The fleet's results when nothing goes wrong."""
    folder = tmp_path_factory.mktemp("clean")
    with ModelServer(fleet_script(20)) as server:
        run(RunSettings(suite=fleet, model=server.settings()), folder)
    return results(folder)


@pytest.fixture
def held_server():
    with HeldServer(fleet_script(20), requests=100) as server:
        yield server


@pytest.fixture
def held_run(fleet, held_server, tmp_path):
    """The flags of a run into `tmp_path` that stalls part of the way."""
    return ["--suite", fleet, "--output", tmp_path, *held_server.flags(), "--no-cache", "--concurrency", 4]
