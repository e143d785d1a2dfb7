import re

import pytest

from tests.support.forging import records
from tests.support.model_server import ModelServer, say
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite


def forge_with(garden, output, rewrite):
    with ModelServer(respond=lambda body: say(rewrite(body["messages"][-1]["content"]))) as server:
        model = server.settings("ollama", cache=False)
        return forge_suite(Source(garden, tasks=8, capabilities=(1, 2)), output, model=model).domains[0]


def test_a_rewording_that_keeps_the_literals_is_used(garden, tmp_path):
    assert forge_with(garden, tmp_path / "suite", lambda text: f"Please: {text}").reworded == 16
    assert all(
        task.query.startswith("Please") and gold.last.query == task.query
        for task, gold in records(tmp_path / "suite")
    )


@pytest.mark.parametrize(
    "rewrite",
    [lambda text: text.replace('"', '"x').replace("0", "1"), lambda text: f"{text} Or 7777?", lambda _: ""],
)
def test_a_rewording_that_changes_a_literal_is_dropped(garden, tmp_path, rewrite):
    forge_suite(Source(garden, tasks=8, capabilities=(1, 2)), tmp_path / "plain")
    assert forge_with(garden, tmp_path / "suite", rewrite).reworded == 0
    assert records(tmp_path / "suite") == records(tmp_path / "plain")


def test_a_reply_that_keeps_only_the_literals_is_no_rewording(garden, tmp_path):
    def asks_back(text):
        return "Could you tell me more about " + " ".join(re.findall(r'"[^"]+"|\d+(?:[.,]\d+)*', text)) + "?"

    assert forge_with(garden, tmp_path / "suite", asks_back).reworded == 0
