"""Results, stored answers and histories that are too large to read whole, and calls that are too slow."""

import json
import threading
import tracemalloc
from functools import partial

import anyio
import pytest

from tests.support.fleet import stored
from tests.support.scoring import DOMAIN, call, open_toolbox, played, score_all, task, write_tasks
from vakra_engine.agents import oracle
from vakra_engine.audit import audit_suite
from vakra_engine.data.catalog import Catalog, Endpoint, column_list, first_row, write_catalog
from vakra_engine.data.records import Exchange, SourceTable, StartingTable, TaskKey
from vakra_engine.data.suite_writer import opening_call
from vakra_engine.runs import RunSettings, run
from vakra_engine.scoring import gold_cache
from vakra_engine.scoring.results import MAX_ROWS_READ
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.session import ChainingSession, ColumnReply
from vakra_engine.tool_runtime.endpoints.source import EndpointSession
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.threads import THREADS_FOR_A_DOMAIN, in_thread

ROWS = MAX_ROWS_READ + 20_000
URLS = [f"https://images.invalid/avatars/{number * 7919 % 110_000:09}.png" for number in range(ROWS)]
START = "retrieved_data_1"


def chain(uuid, answer, *steps):
    start = StartingTable(uuid, DOMAIN, "selection", (SourceTable("", "avatar", "avatar"),), ())
    return task(1, uuid, "Which pictures are there?", [opening_call(start), *steps], answer, start=start)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    every = call("get_urls", "U", data="$starting_table_var$")
    latest = [
        call("sort_data_descending", "S", data="$starting_table_var$", key_name="id"),
        call("get_urls", "U", data="$S$"),
        call("truncate", "T", truncate_array="$U$", n="2"),
    ]
    listed, question = [call("get_all")], "Which pictures are there?"
    tasks = [
        chain("every", URLS, every),
        chain("latest", URLS[:-3:-1], *latest),
        task(2, "whole", question, listed, [[url] for url in URLS]),
        task(2, "no_repeats", question, listed, [[url] for url in dict.fromkeys(URLS)]),
        task(2, "stale", question, listed, [[url] for url in [*URLS[:-1], "gone"]]),
        task(2, "blank", "What is the caption?", [call("get_blank")], [[""]]),
        task(4, "history", "How many?", [call("get_count")], [[ROWS]], history=(Exchange("Which?", URLS),)),
    ]
    root = write_tasks(
        tmp_path_factory.mktemp("large"),
        tasks,
        "CREATE TABLE avatar (id INTEGER PRIMARY KEY, url TEXT)",
        {"avatar": list(enumerate(URLS))},
    )
    endpoints = (
        Endpoint(name="get_all", description="", sql="SELECT url FROM avatar", reply=column_list("urls")),
        Endpoint(name="get_count", description="", sql="SELECT count(*) FROM avatar", reply=first_row("n")),
        Endpoint(name="get_blank", description="", sql="SELECT ''", reply=first_row("caption")),
    )
    write_catalog(root / "catalog" / f"{DOMAIN}.json", Catalog(endpoints=endpoints))
    return root


@pytest.fixture
def no_whole_lists(monkeypatch):
    monkeypatch.setattr(ColumnReply, "_value", lambda _: pytest.fail("a long column became a list"))


def test_the_oracle_passes_long_results_from_their_start(suite, tmp_path, no_whole_lists):
    results = stored(run(RunSettings(suite=suite, agent="oracle"), tmp_path / "run").folder)
    causes = {trajectory.key.uuid: verdict.cause for trajectory, verdict in results}
    assert causes == dict.fromkeys(causes) | {"stale": "broken_gold"} and len(causes) == 7
    assert all(len(repr((trajectory, verdict))) < oracle.MAX_WHOLE_CHARS for trajectory, verdict in results)


def test_the_audit_finds_one_changed_cell_in_a_huge_answer_and_allows_dropped_repeats(suite, no_whole_lists):
    found = audit_suite(suite, capabilities=[1, 2])
    assert [(each.uuid, each.kind) for each in found.unpassable] == [("stale", "contradicted")]


def test_a_getter_costs_the_memory_of_what_is_read(suite):
    with open_toolbox(suite) as toolbox:
        session = toolbox.open_task(toolbox.suite.task(TaskKey(1, DOMAIN, "every"))).session
        session.call("get_urls", {"data_label": START}).head(1)
        tracemalloc.start()
        reply = session.call("get_urls", {"data_label": START})
        start, length = reply.head(1_000), reply.length()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 50_000
    assert (start, length, reply.value) == (json.dumps(URLS)[:1_000], len(reply.text), URLS)


def test_the_first_rows_of_a_long_result_do_not_pass_for_all_of_it(suite):
    key, steps = TaskKey(1, DOMAIN, "every"), [call("get_ids", data_label=START)]
    fetch = [call("get_urls", data_label=START)]
    with open_toolbox(suite) as toolbox:
        whole, part = score_all(
            toolbox,
            [played(key, fetch, ", ".join(URLS)), played(key, steps, ", ".join(URLS[:MAX_ROWS_READ]))],
        )
    assert (whole.outcome, part.outcome) == ("pass", "undecided")


# An agent that fetched a long column might have given a member of a tie, and only a replay can tell.
@pytest.mark.parametrize("steps", [[], [call("compute_data_count", data_label=START)]])
def test_a_cached_gold_chain_is_not_run_again_and_gives_the_same_verdict(suite, monkeypatch, tmp_path, steps):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path))
    monkeypatch.setattr(gold_cache, "MIN_CACHED_ROWS", ROWS)
    names, real = [], ChainingSession.call
    monkeypatch.setattr(ChainingSession, "call", lambda *given: names.append(given[1]) or real(*given))
    trajectory = played(TaskKey(1, DOMAIN, "latest"), steps, "None")
    with open_toolbox(suite) as toolbox:
        assert score_all(toolbox, [trajectory]) == score_all(toolbox, [trajectory])
    assert names.count("sort_data_descending") == 1


def test_a_session_past_its_memory_is_too_large_and_not_broken_gold(suite, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAX_SESSION_BYTES", 10_000)
    results = stored(
        run(RunSettings(suite=suite, agent="oracle", capabilities=(1,)), tmp_path / "run").folder
    )
    assert {each.key.uuid: verdict.cause for each, verdict in results} == {
        "every": None,
        "latest": "too_large",
    }
    found = audit_suite(suite, capabilities=[1])
    assert (found.unpassable, [each.kind for each in found.unchecked]) == ((), ["too_large"])


def test_a_call_past_its_budget_is_nobodys_fault(suite, monkeypatch):
    trajectory = partial(
        played, TaskKey(2, DOMAIN, "blank"), answer="Seven", offered=("get_blank", "get_all")
    )
    stopped = Step("get_all", {}, failed=True, over_budget=True)
    with open_toolbox(suite) as toolbox:
        verdicts = score_all(toolbox, [trajectory([stopped]), trajectory([stopped, call("get_blank")])])
        assert [each.cause for each in verdicts] == ["tool_timeout", "final_response"]

        async def past_budget(*_):
            return Reply("Stopped.", failed=True, over_budget=True)

        monkeypatch.setattr(EndpointSession, "acall", past_budget)
        [verdict] = score_all(toolbox, [trajectory([])])
    assert (verdict.outcome, verdict.cause) == ("error", "tool_timeout")


@pytest.mark.anyio
async def test_busy_threads_hold_up_no_other_domain_and_no_cancellation():
    release = threading.Event()
    try:
        with anyio.fail_after(120):
            async with anyio.create_task_group() as group:
                for _ in range(50 * THREADS_FOR_A_DOMAIN):
                    group.start_soon(in_thread, "slow", release.wait)
                await anyio.wait_all_tasks_blocked()
                assert await in_thread("quick", lambda: 7) == 7
                group.cancel_scope.cancel()
    finally:
        release.set()
