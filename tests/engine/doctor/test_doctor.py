import json
import sys

import pytest

from tests.support.asking import in_order
from tests.support.command import vakra
from tests.support.model_server import ModelServer, Script, call, raw, say
from tests.support.suites import write_chaining_suite
from vakra_engine.doctor import check_up

GOOD = [call("get_weather", city="Paris"), say("Clear")]


@pytest.fixture
def suite(tmp_path):
    return write_chaining_suite(tmp_path / "suite")


def trouble(findings):
    """Each check that did not pass, with what it says."""
    return {
        each.check: f"{each.detail} {each.next_step}"
        for each in findings
        if each.status in ("failed", "warning")
    }


def test_a_healthy_set_up_passes_every_check(suite):
    with ModelServer(Script(turns=GOOD)) as server:
        report = json.loads(vakra("doctor", "--suite", suite, *server.flags("ollama"), "--json").stdout)
    checks = ["core", "cache", "data", "server", "model", "tool calling", "context"]
    assert [(each["check"], each["status"]) for each in report["checks"]] == [
        (check, "ok") for check in checks
    ]
    assert len(server.received) == 2


def test_the_command_says_what_to_do_about_each_failure(tmp_path):
    with ModelServer(Script(any_model=False)) as server:
        flags = ["--suite", tmp_path / "none", "--base-url", server.url, "--model", "qwen3:8b"]
        printed = vakra("doctor", *flags, expect=1).stdout
    assert "vakra pull" in printed
    assert "failed   model" in printed
    assert "ollama pull qwen3:8b" in printed


@pytest.mark.parametrize(
    ("turns", "check", "says"),
    [
        ([say("Sunny, I expect.")], "tool calling", "called no tool"),
        ([say('{"name": "get_weather", "arguments": {}}')], "tool calling", "--recover-text-calls"),
        ([call("weather")], "tool calling", "wrong name"),
        ([raw({"error": "gemma does not support tools"}, 400)], "tool calling", "tool support"),
        ([GOOD[0], raw({"error": "unknown role: tool"}, 400)], "tool calling", "unknown role"),
        ([raw({}, 401)], "server", "refused the key"),
        ([raw("crashed", 500)], "server", "server's log"),
    ],
)
def test_a_fault_is_put_down_to_the_right_check(suite, turns, check, says):
    with ModelServer(respond=in_order(*turns)) as server:
        found = trouble(check_up(server.settings("ollama"), suite))
    assert list(found) == [check]
    assert says in found[check]


@pytest.mark.parametrize(
    ("asked", "trained", "says"), [(512, 8192, "Raise --context-size"), (8192, 512, "a longer context")]
)
def test_a_context_too_short_for_the_tasks_is_found(suite, asked, trained, says):
    with ModelServer(Script(turns=GOOD, context_length=trained)) as server:
        found = trouble(check_up(server.settings("ollama", context_size=asked), suite))
    assert list(found) == ["context"]
    assert says in found["context"]


def test_a_missing_database_is_found(suite):
    next(suite.glob("databases/*/*.sqlite")).unlink()
    with ModelServer(Script(turns=GOOD)) as server:
        assert list(trouble(check_up(server.settings("ollama"), suite))) == ["data"]


def test_a_broken_core_and_an_unusable_cache_are_found(suite, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setitem(sys.modules, "vakra_engine._core.filters", None)
    with ModelServer(Script(turns=GOOD)) as server:
        assert list(trouble(check_up(server.settings("ollama"), suite))) == ["core", "cache"]
