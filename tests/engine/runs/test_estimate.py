"""What a dry run foresees of the model's work."""

import pytest

from tests.support.fleet import fleet_script, write_fleet
from tests.support.model_server import ModelServer
from tests.support.prefix_cache import SECONDS_FOR_A_CHARACTER, CachingServer
from vakra_engine import RunOptions, RunSettings, run
from vakra_engine.models import ModelSettings
from vakra_engine.runs.estimate import estimate
from vakra_engine.store.reader import RunReader

TASKS = 16


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return write_fleet(tmp_path_factory.mktemp("estimate") / "suite", TASKS, domains=2, tools=100)


@pytest.fixture(autouse=True)
def _no_earlier_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("rules", ["corrected", "official"])
def test_new_tokens_are_near_what_a_server_has_not_seen(suite, rules):
    with CachingServer(fleet_script(TASKS)) as server:
        settings = RunSettings(suite=suite, rules=rules, model=server.settings(concurrency=1))
        guess = estimate(settings)
        run(settings)
    assert guess.new_input_tokens == pytest.approx(sum(server.unseen) / 3.5, rel=0.25)
    assert guess.new_input_tokens < guess.input_tokens / 10


def test_time_comes_from_an_earlier_run_of_the_same_model(suite, tmp_path, monkeypatch):
    with CachingServer(fleet_script(TASKS), latency_s=0.002) as server:
        settings = RunSettings(suite=suite, model=server.settings(concurrency=1))
        assert estimate(settings).seconds is None
        run(settings, tmp_path / "elsewhere" / "sample", RunOptions(sample=4))
        guess, before = estimate(settings), len(server.unseen)
        whole = run(settings).folder
    unseen = server.unseen[before:]
    assert guess.seconds == pytest.approx(
        len(unseen) * 0.002 + sum(unseen) * SECONDS_FOR_A_CHARACTER, rel=0.1
    )
    assert guess.measured_in == str(tmp_path / "elsewhere" / "sample")
    assert estimate(RunSettings(suite=suite, model=server.settings(model="another"))).seconds is None
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "emptied"))
    assert estimate(settings).measured_in == str(whole.resolve())


def test_ollama_gets_a_context_that_follows_the_tools(suite, tmp_path):
    def planned(**changes):
        return estimate(RunSettings(suite=suite, **{"model": ModelSettings(model="m")} | changes))

    few = write_fleet(tmp_path / "few", 2)
    with ModelServer(fleet_script(2)) as server:
        folder = run(RunSettings(suite=few, model=server.settings("ollama"))).folder
    with RunReader(folder) as reader:
        sent = {request["options"]["num_ctx"] for request in server.requests}
        assert sent == {reader.info.details.server.context_size} == {8_192}
    guess = planned()
    assert 8_192 < guess.context_needed < guess.first_context_size < 2 * guess.context_needed
    assert planned(rules="official").first_context_size is None
    assert planned(model=ModelSettings(model="m", context_size=9_000)).first_context_size is None
