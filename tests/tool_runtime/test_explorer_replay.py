import html
import json

from tests.support.suites import DOMAIN, write_chaining_suite
from tests.support.viewer import viewing
from vakra_engine import RunSettings, run
from vakra_engine.viewer.query import url


def test_the_explorer_converts_arguments_as_a_run_does(tmp_path):
    run(RunSettings(suite=write_chaining_suite(tmp_path / "suite"), agent="oracle"), tmp_path / "run")
    arguments = {"data_label": "retrieved_data_1", "key_name": "name", "limit": "1"}
    calls = json.dumps([{"name": "retrieve_data", "arguments": arguments}])
    with viewing(tmp_path / "run") as viewer:
        page = html.unescape(viewer.get(url("/explorer", domain=DOMAIN, calls=calls)).text)
    assert "retrieved_data_2" in page and "validation error" not in page
