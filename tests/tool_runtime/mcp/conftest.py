import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.command import VAKRA
from tests.support.endpoints import NAMES_BY_RIG, write_endpoints
from tests.support.suites import DOMAIN, OPENING, gold_record, input_record, write_database, write_records

GETTER_CHAIN = [OPENING, {"name": "get_boat_names", "arguments": {"data": "$start$"}, "label": "names"}]
FILTER_CHAIN = [OPENING, {"name": "filter_data", "arguments": {}, "label": "kept"}]


@pytest.fixture(scope="session")
def suite(tmp_path_factory):
    """Its two capability 1 tasks are of different families, so a switch changes the tools."""
    root = tmp_path_factory.mktemp("served")
    write_database(root)
    write_records(root, 1, "input", [input_record("slots"), input_record("getters")])
    selection = [*GETTER_CHAIN, {"name": "truncate", "arguments": {}}]
    write_records(
        root, 1, "output", [gold_record("slots", FILTER_CHAIN, 0), gold_record("getters", selection, 0)]
    )
    return write_endpoints(root, NAMES_BY_RIG)


@pytest.fixture(scope="session")
def serving(suite):
    @contextmanager
    def serve(capability_id):
        arguments = ["--suite", suite, "--capability_id", capability_id, "--domain", DOMAIN, "--port", 0]
        command = [*VAKRA, "serve", "--transport", "http", *map(str, arguments)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield re.search(r"http://127\.0\.0\.1:\d+/mcp", process.stderr.readline())[0], process
            finally:
                process.send_signal(signal.SIGTERM)
            assert "Traceback" not in process.stderr.read()

    return serve
