import pytest

from tests.support.command import vakra
from tests.support.model_server import ModelServer, call, raw
from tests.support.suites import write_chaining_suite
from vakra_engine.store.reader import RunReader

KEY, PASSWORD = "sk-0123456789abcdef", "correct-horse-battery"


def echo(body):
    if body["messages"][-1]["role"] == "tool":
        return raw({"error": f"bad request from {KEY} and {PASSWORD}"}, 400)
    return call("get_data", tool_universe_id=f"{KEY} {PASSWORD}")


@pytest.mark.parametrize("workers", [0, 2])
def test_no_key_reaches_a_store_cache_log_or_export(tmp_path, workers):
    suite, kept = write_chaining_suite(tmp_path / "suite"), tmp_path / "kept"
    environment = {"OPENAI_API_KEY": KEY, "VAKRA_CACHE": str(kept / "cache")}
    with ModelServer(respond=echo) as server:
        url = f"{server.url}/v1?token={PASSWORD}"
        flags = ["--suite", suite, "--provider", "openai", "--base-url", url, "--workers", workers]
        done = vakra("run", *flags, "--output", kept / "run", "--json", env=environment, expect=1)
    vakra("export", kept / "run", "--output", kept / "export", env=environment)
    vakra("report", kept / "run", "--html", kept / "report.html", env=environment, expect=1)
    with RunReader(kept / "run") as run:  # decoded too, since the store may compress
        records = repr([run.info, *run.records()])
    files = b"".join(path.read_bytes() for path in kept.rglob("*") if path.is_file()).decode("latin-1")

    assert all(PASSWORD in each.path and KEY in each.headers["authorization"] for each in server.received)
    assert "[redacted]" in records
    for text in (done.stdout, done.stderr, records, files):
        assert KEY not in text
        assert PASSWORD not in text
