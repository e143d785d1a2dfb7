"""A real Phoenix on loopback receives a run's spans."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from collections import Counter
from contextlib import suppress

import pytest

from tests.support.command import vakra
from tests.support.fleet import fleet_script, question, write_fleet
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.examples

# Phoenix has no setting that keeps its gRPC port, which is not used here, off the other interfaces.
SERVE = """
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main
async def stay_closed(self): pass
GrpcServer.__aenter__ = stay_closed
main()
"""


def fetched(url, is_ready, process):
    give_up = time.monotonic() + 600
    while process.poll() is None and time.monotonic() < give_up:
        with suppress(OSError), urllib.request.urlopen(url) as response:
            if is_ready(body := response.read()):
                return body
        time.sleep(0.5)
    pytest.fail(f"Phoenix did not answer {url} as expected")


@pytest.fixture
def phoenix(python_with, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        "PHOENIX_WORKING_DIR": str(tmp_path / "phoenix"),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    }
    # Phoenix imports a logging handler that later versions of the SDK lack.
    command = [python_with("phoenix", "arize-phoenix>=20 opentelemetry-sdk==1.45.0"), "-c", SERVE, "serve"]
    with subprocess.Popen(command, env=os.environ | settings) as process:
        try:
            fetched(f"http://127.0.0.1:{port}/healthz", bool, process)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.kill()


def test_phoenix_files_a_runs_spans_by_project_and_kind(phoenix, tmp_path):
    address, process = phoenix
    tracing = ["--phoenix", "--phoenix-endpoint", f"{address}/v1/traces", "--phoenix-project", "boats"]
    with ModelServer(fleet_script(3)) as server:
        suite = write_fleet(tmp_path / "suite", 3)
        done = vakra("run", "--suite", suite, "--output", tmp_path / "run", *server.flags(), *tracing)
    assert "Warning" not in done.stderr
    listed = fetched(
        f"{address}/v1/projects/boats/spans", lambda body: len(json.loads(body)["data"]) >= 24, process
    )
    spans = json.loads(listed)["data"]
    assert Counter(span["span_kind"] for span in spans) == {"AGENT": 3, "LLM": 12, "TOOL": 9}
    roots = {span["context"]["span_id"]: span for span in spans if span["span_kind"] == "AGENT"}
    assert {span["parent_id"] for span in spans} == {None, *roots}
    assert {root["attributes"]["input.value"] for root in roots.values()} == set(map(question, range(3)))
    assert Counter(root["attributes"]["metadata.verdict"] for root in roots.values()) == {
        "pass": 2,
        "fail": 1,
    }
    assert all(span["attributes"]["llm.token_count.prompt"] for span in spans if span["span_kind"] == "LLM")
