import json
from types import SimpleNamespace

import pytest

from tests.support.harbour_tasks import KELP_BAY
from tests.support.scoring import DOMAIN, call, open_toolbox
from vakra_engine.data.published import parse_gold
from vakra_engine.data.records import GoldTurn, Task, TaskKey
from vakra_engine.scoring.gold import disagreement, prepare_gold, refuses, replay_gold, traits_of
from vakra_engine.scoring.stored_results import agrees
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import OpenTask


def replayed(toolbox, capability_id, uuid):
    key = TaskKey(capability_id, DOMAIN, uuid)
    gold = toolbox.suite.gold(key)
    return replay_gold(toolbox, toolbox.suite.task(key), gold.last), gold.last


def test_published_calls_become_live_ones(harbour):
    assert replayed(harbour, 2, "old_name")[0].calls == (KELP_BAY,)
    assert replayed(harbour, 2, "longest")[0].calls == (call("get_longest", limit=1),)
    assert replayed(harbour, 4, "fee")[0].calls == (call("query_fleet", question="mooring fee"),)


def test_only_results_that_no_later_call_consumes_are_needed(harbour):
    assert replayed(harbour, 1, "columns")[0].needed == (1, 2)
    assert replayed(harbour, 3, "hops")[0].needed == (0, 1)


def test_cyclic_labels_are_a_problem_and_not_a_loop(harbour):
    assert "filter_data fails" in replayed(harbour, 1, "cycle")[0].problem


def test_a_stored_result_that_the_database_contradicts_is_shown(harbour):
    assert disagreement(*replayed(harbour, 2, "count")) is None
    assert "is [[9]], but the database gives [5]" in disagreement(*replayed(harbour, 2, "stale"))


@pytest.mark.parametrize(
    ("values", "stored", "same"),
    [
        ([{"n": 23}], ["23"], True),
        ([{"a": "x", "b": 1.0}], [["x", 1]], True),
        ([{"row": ["x", 1]}], [["x", 1]], True),
        ([{"rows": [{"a": "x", "b": 1}, {"a": "y", "b": 2}]}], [["y", 2], ["x", 1]], True),
        ([["x", "y"], [1, 2]], [["x", "y"], [1, 2]], True),
        ([["x", "y"], [1, 2]], [["x", 1], ["y", 2]], True),
        ([{"rows": [["x", 1], ["y", 2]]}], [["x", 2], ["y", 1]], False),
        ([{"names": ["A", "B", "A"]}], [["A"], ["B"]], True),
        ([{"rows": [["A", 1], ["B", 2], ["A", 1]]}], [["A", 1], ["B", 2]], True),
        ([{"rows": [["A", 1], ["B", 2], ["A", 3]]}], [["A", 1], ["B", 2]], False),
        ([{"names": ["A", "B"]}], [["A"], ["B"], ["A"]], False),
        ([{"names": []}], [], True),
        ([{"n": None}], [], False),
        ([{"n": 10**30}], [[10**30]], True),
    ],
)
def test_stored_results_are_read_in_any_of_their_shapes(values, stored, same):
    assert agrees(values, stored) == same


@pytest.mark.parametrize(
    ("answer", "is_refusal"),
    [
        ("I can not answer.", True),
        ([["I cannot answer"]], True),
        ("He said I can not answer", False),
        ([], False),
    ],
)
def test_a_gold_refusal_is_known_by_its_opening(answer, is_refusal):
    assert refuses(GoldTurn(0, "", answer, ())) == is_refusal


def test_traits_come_from_gold(harbour):
    def traits(capability_id, uuid):
        key = TaskKey(capability_id, DOMAIN, uuid)
        return traits_of(harbour.suite.task(key), harbour.suite.gold(key))

    assert (traits(1, "names").chain_length, traits(1, "names").family) == (3, "slot_filling")
    assert (traits(3, "hops").hops, traits(3, "hops").source_mix) == (2, "api")
    assert (traits(4, "fee").source_mix, traits(4, "fee").policy_form) == ("documents", "retrievers_only")
    assert (traits(4, "refuse").source_mix, traits(4, "refuse").should_refuse) == ("none", True)


def test_the_older_published_labels_resolve(shared):
    [record] = json.loads((shared / "samples" / "older_gold_shape.json").read_text())
    task = Task(TaskKey(1, "d", "u"), "")
    opened = OpenTask(SimpleNamespace(tools=()), Reply(handle="start"))
    chain = prepare_gold(None, task, parse_gold(record, task.key, "").last, opened).run(lambda *_: Reply())
    assert chain.calls[0].arguments["data_label"] == "start"
    assert chain.needed == (1,)


def test_every_shared_chain_gives_its_stored_answer(shared):
    with open_toolbox(shared / "suite") as toolbox:
        for key in toolbox.suite.keys([1], ["superhero", "movie_3", "video_games", "world"]):
            gold = toolbox.suite.gold(key)
            replay = replay_gold(toolbox, toolbox.suite.task(key), gold.last)
            assert (replay.problem, disagreement(replay, gold.last)) == (None, None), key
