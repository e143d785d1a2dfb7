import json
import os
import pty
import shutil
import subprocess

import pytest

from tests.support.command import VAKRA, vakra
from tests.support.fleet import fleet_script, stored
from tests.support.model_server import ModelServer, Script, Turn
from tests.support.suites import write_chaining_suite


def one_message(done):
    [line] = done.stderr.splitlines()
    assert line.startswith("Error: ") and not done.stdout
    return line


@pytest.fixture
def suite(tmp_path):
    return write_chaining_suite(tmp_path / "suite")


def test_json_is_one_document_even_if_the_agent_prints(suite, tmp_path):
    (tmp_path / "mine.py").write_text(
        "print('hello')\nasync def agent(episode):\n    print('hi')\n    return '3'\n"
    )
    done = vakra("run", "--suite", suite, "--agent", "mine:agent", "--json", cwd=tmp_path)
    document = json.loads(done.stdout)
    assert (document["rules"], document["tasks"], document["passed"]) == ("corrected", 2, 0)
    assert [result["answer"] for result in document["results"]] == ["3", "3"]


def test_upstreams_flags_and_variables_work(fleet, tmp_path):
    with ModelServer(Script([Turn(fault="hang")])) as server:
        (tmp_path / ".env").write_text(f"OLLAMA_BASE_URL={server.url}\nAGENT_TIMEOUT_SECONDS=0.3\n")
        flags = "--capability_id 3 --domain sea_0 --domain sea_1 --max-samples-per-domain 1 --provider ollama"
        flags += " --model m --temperature 0.5 --top-k-tools 0 --max-iterations 5 --parallel --restart"
        done = vakra(
            "run", *flags.split(), "--output", "out", cwd=tmp_path, env={"VAKRA_SUITE": str(fleet)}, expect=1
        )
    assert server.requests[0]["options"]["temperature"] == 0.5
    assert [trajectory.ending for trajectory, _ in stored(tmp_path / "out")] == ["timeout"] * 2
    assert "--retry-errors" in done.stderr


def test_listing_tools_and_a_dry_run_need_no_server_and_store_nothing(fleet, tmp_path):
    assert "  get_port_by_boat\n" in vakra("run", "--suite", fleet, "--list-tools", cwd=tmp_path).stdout
    assert "Requests about 240" in vakra("run", "--suite", fleet, "--dry-run", cwd=tmp_path).stdout
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_gets_a_bar_with_rate_and_time_left(fleet, tmp_path):
    ours, theirs = pty.openpty()
    with ModelServer(fleet_script(20, latency_s=0.02)) as server:
        command = [
            *VAKRA,
            "run",
            "--suite",
            fleet,
            "--output",
            tmp_path,
            "--concurrency",
            "6",
            *server.flags(),
        ]
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
            drawn = b""
            while b"left" not in drawn and b"Error" not in drawn:
                drawn += os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b"/60" in drawn and b"/s, 0:00:" in drawn


def test_a_missing_database(suite, tmp_path):
    shutil.rmtree(suite / "databases")
    done = vakra("run", "--suite", suite, "--agent", "oracle", expect=2, cwd=tmp_path)
    assert "harbour.sqlite" in one_message(done)


def test_an_unknown_domain(suite, tmp_path):
    done = vakra("run", "--suite", suite, "--agent", "oracle", "--domain", "harbor", expect=2, cwd=tmp_path)
    assert "Did you mean 'harbour'?" in one_message(done)


def test_broken_json(suite, tmp_path):
    path = next(suite.glob("train/*/input/*.json"))
    path.write_text(path.read_text()[:-30])
    done = vakra("run", "--suite", suite, "--agent", "oracle", expect=2, cwd=tmp_path)
    assert f"{path}, line" in one_message(done)


def test_a_dead_server(suite, tmp_path):
    with ModelServer() as server:
        flags = server.flags("ollama")
    done = vakra("run", "--suite", suite, *flags, "--output", tmp_path / "run", expect=2)
    assert server.url in one_message(done)
    assert not (tmp_path / "run").exists()


def test_a_folder_that_holds_other_settings(suite, tmp_path):
    vakra("run", "--suite", suite, "--agent", "oracle", "--output", tmp_path / "run")
    done = vakra("run", "--suite", suite, "--agent", "lexical", "--output", tmp_path / "run", expect=2)
    assert "'oracle' there, 'lexical' now" in one_message(done)
    assert len(stored(tmp_path / "run")) == 2


def test_the_oracle_matches_every_shared_chain(shared, tmp_path):
    flags = ("--capability_id", 1, "--agent", "oracle", "--output", tmp_path, "--json")
    document = json.loads(vakra("run", "--suite", shared / "suite", *flags).stdout)
    assert sum(result["matched"] for result in document["results"]) == document["passed"] == 535


@pytest.mark.upstream
def test_the_oracle_matches_every_shared_endpoint_task(shared, upstream_dir, tmp_path):
    flags = ("--capability_id", 2, 3, 4, "--agent", "oracle", "--output", tmp_path, "--json")
    document = json.loads(
        vakra("run", "--suite", shared / "suite", "--upstream", upstream_dir, *flags).stdout
    )
    assert sum(result["matched"] for result in document["results"]) == 1096 + 4
