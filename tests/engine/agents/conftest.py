import itertools

import pytest

from tests.support.fleet import stored
from tests.support.model_server import ModelServer, Script
from tests.support.suites import gold_record, input_record, write_database, write_endpoints, write_records
from vakra_engine.runs import RunSettings, run

BY_RIG = {"name": "get_names_by_rig", "arguments": {"rig": "ketch"}}


@pytest.fixture
def suite_of(tmp_path):
    """A suite of one endpoint task."""

    def write(capability_id=2, record=None, calls=(BY_RIG,), answer=(("Fulmar",),), endpoints=()):
        root = tmp_path / "suite"
        write_database(root)
        write_endpoints(root, *endpoints)
        record = record or input_record("t", "Which boats are rigged as 'ketch'?")
        gold = gold_record("t", calls, answer, [answer] * len(calls))
        gold["output"][0]["turn_id"] = record["dialogue"]["turns"][-1]["turn_id"]
        write_records(root, capability_id, "input", [record])
        write_records(root, capability_id, "output", [gold])
        return root

    return write


@pytest.fixture
def play(tmp_path):
    """The first task's trajectory and verdict."""
    folders = (tmp_path / f"run{number}" for number in itertools.count())

    def play(suite, **settings):
        return stored(
            run(RunSettings(suite=suite, max_samples_per_domain=1, **settings), next(folders)).folder
        )[0]

    return play


@pytest.fixture
def play_model(play):
    """The trajectory, verdict and requests of a model that replies with `turns`."""

    def play_model(suite, *turns, **settings):
        with ModelServer(Script(list(turns))) as server:
            return *play(suite, model=server.settings(), **settings), server.requests

    return play_model
