import asyncio
import gc
import os
import sqlite3
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.fleet import WRONG_EVERY, fleet_script, stored, write_fleet
from tests.support.model_server import ModelServer
from tests.support.suites import input_record
from vakra_engine import (
    RunSettings,
    TaskKey,
    VakraError,
    aopen_environment,
    open_environment,
    run,
)

KETCH = ("get_names_by_rig", {"rig": "ketch"})


def hops(episode):
    """The calls of a fleet task, and its answer."""
    number = int(episode.task.key.uuid.rpartition("-")[2])
    calls = [
        ("get_port_by_boat", {"boat": f"Boat {number}"}),
        ("get_island_by_port", {"port": f"Port {number}"}),
        ("get_berths_by_island", {"island": f"Island {number}"}),
    ]
    return calls, f"ANSWER: {100_000 + 7 * number}"


def result_of(environment, calls, answer):
    episode = environment.open(environment.tasks[0])
    for name, arguments in calls:
        episode.call(name, arguments)
    return episode.finish(answer)


def test_only_a_pass_is_rewarded_and_nothing_is_written(suite_of, tmp_path, monkeypatch):
    suite = suite_of()
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    with open_environment(suite) as environment:
        assert environment.tasks == (TaskKey(2, "harbour", "t"),)
        assert "ANSWER:" in environment.open(environment.tasks[0]).prompt[0].content
        right = result_of(environment, [KETCH], 'ANSWER: "Fulmar"')
        wrong = result_of(environment, [KETCH], 'ANSWER: "Tern"')
        guessed = result_of(environment, [], 'ANSWER: "Fulmar"')
        refused = result_of(environment, [], "ANSWER: REFUSE")
    assert (right.reward, right.matched, right.policy, right.cause) == (1, True, None, None)
    assert (wrong.reward, wrong.matched, wrong.cause) == (0, True, "final_response")
    assert (guessed.reward, guessed.matched, refused.reward, refused.cause) == (
        0,
        False,
        0,
        "wrongly_refused",
    )
    assert set(tmp_path.rglob("*")) == before


def test_an_undecided_answer_earns_nothing(suite_of, caplog):
    suite = suite_of()
    next(suite.glob("train/*/output/*.json")).unlink()
    with open_environment(suite) as environment:
        result = result_of(environment, [KETCH], 'ANSWER: "Fulmar"')
    assert (result.verdict.outcome, result.reward) == ("undecided", 0)
    assert "1 of the 1 tasks have no gold" in caplog.text


def test_a_broken_policy_stands_beside_the_reward(suite_of):
    policy = "Use document retrievers to answer questions. Do not use any other type of tool."
    record = input_record("t", "Which boats are rigged as 'ketch'?", additional_instructions=policy)
    with open_environment(suite_of(4, record, calls=[], answer="I can not answer.")) as environment:
        kept = result_of(environment, [], "ANSWER: REFUSE")
        broken = result_of(environment, [KETCH], "ANSWER: REFUSE")
    assert (kept.reward, kept.policy) == (1, "pass")
    assert (broken.reward, broken.policy, broken.cause) == (0, "fail", "policy")


def test_past_the_step_limit_calls_fail_and_no_answer_counts(suite_of):
    with open_environment(suite_of(), max_iterations=2) as environment:
        episode = environment.open(environment.tasks[0])
        seen = [(episode.call(*KETCH).failed, episode.done) for _ in range(4)]
        result = episode.finish('ANSWER: "Fulmar"')
    assert seen == [(False, False)] * 2 + [(True, True)] * 2
    assert (result.reward, result.cause, len(result.trajectory.steps)) == (0, "step_limit", 2)


def test_misuse_is_explained(suite_of):
    suite = suite_of()
    with open_environment(suite) as environment:
        episode = environment.open(environment.tasks[0])
        for misuse, message in [
            (lambda: environment.open("t"), "does not name a task"),
            (lambda: environment.open(TaskKey(2, "harbour", "other")), "has no task 'other'"),
            (lambda: environment.open(environment.tasks[0], -1), "numbered from 0"),
            (lambda: episode.finish(3), "must be text"),
            (lambda: environment.open(environment.tasks[0]).ask("Hello?"), "there is no model"),
            (lambda: [episode.finish("a"), episode.finish("b")], "is finished"),
            (lambda: episode.call(*KETCH), "is finished"),
        ]:
            with pytest.raises(VakraError, match=message):
                misuse()
    with pytest.raises(VakraError, match="is closed"):
        environment.open(environment.tasks[0])
    for settings, message in [
        ({"domain": "x"}, "Did you mean 'domains'"),
        ({"domains": ["harbor"]}, "harbour"),
    ]:
        with pytest.raises(VakraError, match=message), open_environment(suite, **settings):
            pass
    with pytest.raises(KeyError), open_environment(suite):
        raise KeyError


def test_a_changed_database_stops_the_rewards_and_a_touched_one_does_not(tmp_path):
    suite = write_fleet(tmp_path / "suite", 2)
    path = suite / "databases/sea_0/sea_0.sqlite"
    with open_environment(suite) as environment:
        os.utime(path, (1, 1))
        environment.open(environment.tasks[0])
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("DELETE FROM mooring")
        with pytest.raises(VakraError, match="changed while it was in use"):
            environment.open(environment.tasks[0])


def test_many_episodes_are_stepped_in_turn_and_from_threads(tmp_path):
    with open_environment(write_fleet(tmp_path / "suite", 20)) as environment:
        episodes = [environment.open(task, trial) for task in environment.tasks for trial in range(3)]
        with ThreadPoolExecutor(8) as pool:
            for hop in range(3):
                list(pool.map(lambda episode, hop=hop: episode.call(*hops(episode)[0][hop]), episodes))
            results = list(pool.map(lambda episode: episode.finish(hops(episode)[1]), episodes))
    assert [result.reward for result in results] == [1] * 60


@pytest.mark.anyio
async def test_with_asyncio_and_without_it_inside_a_running_loop(tmp_path):
    suite = write_fleet(tmp_path / "suite", 20)

    async def rollout(task):
        episode = await environment.open(task)
        calls, answer = hops(episode)
        for name, arguments in calls:
            await episode.call(name, arguments)
        return await episode.finish(answer)

    async with aopen_environment(suite) as environment:
        results = await asyncio.gather(*map(rollout, environment.tasks))
        abandoned = weakref.ref((await environment.open(environment.tasks[0])).live)
        gc.collect()
        assert abandoned() is None
    with open_environment(suite) as blocking:
        assert result_of(blocking, *hops(blocking.open(blocking.tasks[0]))) == results[0]
    assert sum(result.reward for result in results) == 20


async def asks_the_model(episode):
    messages = list(episode.prompt)
    while (reply := await episode.ask(messages)).calls:
        messages.append(reply)
        for call in reply.calls:
            step = await episode.call(call.name, call.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": step.response})
    return reply.text


def test_an_agent_gets_the_verdicts_of_a_run(tmp_path):
    suite = write_fleet(tmp_path / "suite", WRONG_EVERY)
    with ModelServer(fleet_script(WRONG_EVERY)) as server:
        folder = run(RunSettings(suite=suite, model=server.settings()), tmp_path / "run").folder
        with open_environment(suite, model=server.settings()) as environment:
            results = [environment.open(task).play(asks_the_model) for task in environment.tasks]
    assert [result.verdict for result in results] == [verdict for _, verdict in stored(folder)]
    assert [result.reward for result in results] == [0, 1, 1, 1]
