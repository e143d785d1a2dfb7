import json
import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.stored_runs import result, store_run, varied_results
from tests.support.suites import write_chaining_suite
from tests.support.viewer import viewing
from vakra_engine.runs import RunSettings, run
from vakra_engine.store.records import Check, Evidence, ModelTurn, Step, Traits

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 120_000  # only a failing test waits this long

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def markup():
    return "\"'></title></pre></style><img src=x onerror=alert(1)><b id=planted>{{7*7}}"


@pytest.fixture(scope="session")
def runs(tmp_path_factory, markup):
    """Two real runs of a tiny suite, and stored ones of every kind of verdict."""
    root = tmp_path_factory.mktemp("viewer")
    suite, folder = write_chaining_suite(root / "suite"), root / "runs"
    run(RunSettings(suite=suite, agent="oracle"), folder / "oracle")
    run(RunSettings(suite=suite, agent="tests.support.boat_agent:counts_sloops"), folder / "sloops")
    store_run(folder / "sweep" / "varied", varied_results(80, trials=2), suite=str(root / "gone"))
    store_run(folder / "official", varied_results(20), rules="official", suite=str(root / "gone"))
    store_run(folder / "faulty", [result(0, steps=(Step("count", {}, fault="partial"),))], faults="partial")
    store_run(
        folder / "markup",
        [_planted(markup, "fail")],
        label=markup,
        notes=(markup,),
        settings={"wording": markup},
    )
    store_run(folder / "markup-passes", [_planted(markup, "pass")])
    rows = json.dumps({"rows": [[number, "x" * 40] for number in range(100_000)]})
    steps = (Step("many_rows", {}, rows), Step("long_text", {"text": "y" * 5_000_000}, "z" * 5_000_000))
    store_run(folder / "huge", [result(0, steps=steps)], suite=str(suite))
    return folder


def _planted(markup, outcome):
    steps = (
        Step(markup, {markup: markup}, json.dumps([{markup: markup}]), fault=markup),
        Step(markup, {}, markup, failed=True, malformed=markup),
    )
    verdict = {
        "evidence": Evidence(markup, 0, 0, nearest_tool=markup),
        "checks": (Check("answer", "fail", markup),),
        "traits": Traits(family=markup, policy_form=markup),
        "gold_steps": steps[:1],
        "gold_answer": markup,
    }
    texts = {"query": markup, "answer": markup, "error": markup, "offered": (markup,), "notes": (markup,)}
    turns = (ModelTurn(markup, markup, markup, (markup,)),)
    return result(markup, outcome, domain=markup, verdict=verdict, steps=steps, turns=turns, **texts)


@pytest.fixture(scope="session")
def viewer(runs):
    with viewing(runs) as started:
        yield started


# Not for the whole session: Playwright keeps an event loop running on this thread, which other tests need.
@pytest.fixture(scope="module")
def browser(runs):
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=OFF_THE_NETWORK)
        yield launched
        launched.close()


@pytest.fixture
def start_viewer():
    """Starts viewers that run until the test's page has closed."""
    with ExitStack() as viewers:
        yield lambda *arguments: viewers.enter_context(viewing(*arguments))


# Asks for `start_viewer` so as to close before it: an open page may request its icon or poll at any time.
@pytest.fixture
def page(browser, start_viewer):
    """A page that fails its test on a console error, a dialog or a request to another host."""
    complaints = []
    opened = browser.new_page()
    opened.set_default_timeout(PATIENCE_MS)
    opened.on("console", lambda log: log.type == "error" and complaints.append((log.text, log.location)))
    opened.on("pageerror", complaints.append)
    opened.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    local = ("http://127.0.0.1:", "file:", "data:")
    opened.on("request", lambda request: request.url.startswith(local) or complaints.append(request.url))
    yield opened
    opened.close()
    assert complaints == []
