"""Tasks that are too large or slow, databases that change, and signals during work that does not end."""

import signal
import sqlite3
import time
from contextlib import closing

import anyio
import psutil
import pytest

from tests.engine.runs.test_score_command import prediction, write_predictions
from tests.support.fleet import stored, write_fleet
from tests.support.harbour_tasks import write_harbour
from tests.support.model_server import ModelServer, Script, say
from tests.support.running import started, wait_for
from vakra_engine import Predictions, RunOptions, RunSettings, ScoreOptions, run, score_predictions, score_run
from vakra_engine.agents import endings
from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.episode_factory import EpisodeFactory
from vakra_engine.data.helpers.errors import InputChanged, TaskTooLarge
from vakra_engine.data.record_file import RecordFile
from vakra_engine.data.records import TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.models import ModelSettings
from vakra_engine.runs import task_loop
from vakra_engine.runs.estimate import estimate
from vakra_engine.runs.progress import TaskCounts
from vakra_engine.runs.task_runner import Job, TaskResult
from vakra_engine.scoring.scorer import Scorer
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory, Verdict

LARGE = "sea_0-1"
PLACES = {
    "reading": (Suite, "task", lambda self, key: key),
    "setting up": (EpisodeFactory, "set_up", lambda self, task, trial: task.key),
    "calling": (LiveEpisode, "call", lambda self, *_: self.task.key),
    "scoring": (Scorer, "score", lambda self, trajectory, *_, **__: trajectory.key),
}


@pytest.fixture
def suite(tmp_path):
    return write_fleet(tmp_path / "suite", 3)


def fail_in(monkeypatch, place, error, uuid=LARGE):
    owner, name, key_of = PLACES[place]
    original = getattr(owner, name)

    def failing(*arguments, **named):
        if key_of(*arguments, **named).uuid == uuid:
            raise error
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, failing)


def causes(folder):
    return [(verdict.outcome, verdict.cause) for _, verdict in stored(folder)]


ONE_LOST = [("pass", None), ("error", "too_large"), ("pass", None)]


@pytest.mark.parametrize("error", [TaskTooLarge("Too many rows."), MemoryError()])
@pytest.mark.parametrize("place", PLACES)
def test_a_task_that_is_too_large_fails_alone(suite, tmp_path, monkeypatch, place, error):
    fail_in(monkeypatch, place, error)
    result = run(RunSettings(suite=suite, agent="oracle"), tmp_path / "run")
    assert causes(result.folder) == ONE_LOST and not result.complete
    monkeypatch.undo()
    # A trajectory that was only too large to score is whole, and any other is run again.
    if place == "scoring":
        score_run(result.folder)
    else:
        assert causes(score_run(result.folder)) == ONE_LOST
    assert run(RunSettings(suite=suite, agent="oracle"), result.folder).passed == 3


def test_scoring_again_loses_only_the_trajectory_that_cannot_be_read(suite, tmp_path, monkeypatch):
    folder = run(RunSettings(suite=suite, agent="oracle"), tmp_path / "run").folder
    read = RunReader.trajectories_of

    def failing(self, keys):
        if any(key.uuid == LARGE for key in keys):
            raise MemoryError
        return read(self, keys)

    monkeypatch.setattr(RunReader, "trajectories_of", failing)
    assert causes(score_run(folder)) == ONE_LOST
    assert len(stored(folder)[1][0].steps) == 3


def test_predictions_and_a_dry_run_go_on_past_a_task_that_is_too_large(suite, tmp_path, monkeypatch):
    fail_in(monkeypatch, "reading", TaskTooLarge("Too long."))
    guess = estimate(RunSettings(suite=suite, model=ModelSettings(model="m")))
    assert (guess.tasks_not_runnable, guess.requests) == (1, 8)
    fail_in(monkeypatch, "reading", TaskTooLarge("Too long."), "port")
    files = Predictions(write_predictions(tmp_path / "p", prediction("count"), prediction("port")), 2)
    score_predictions(files, tmp_path / "run", ScoreOptions(suite=write_harbour(tmp_path / "harbour")))
    found = {trajectory.key.uuid: verdict.cause for trajectory, verdict in stored(tmp_path / "run")}
    assert (found["count"], found["port"]) == (None, "too_large")


def test_a_prediction_that_is_too_large_fails_alone(tmp_path, monkeypatch):
    read = RecordFile.read

    def failing(self, key):
        if self.path.parent.name == "p" and key.uuid == "port":
            raise TaskTooLarge("Too long.")
        return read(self, key)

    monkeypatch.setattr(RecordFile, "read", failing)
    files = Predictions(write_predictions(tmp_path / "p", prediction("count"), prediction("port")), 2)
    score_predictions(files, tmp_path / "run", ScoreOptions(suite=write_harbour(tmp_path / "harbour")))
    found = {trajectory.key.uuid: verdict.cause for trajectory, verdict in stored(tmp_path / "run")}
    assert (found["count"], found["port"]) == (None, "too_large")


def test_stored_responses_and_answers_are_bounded(suite, tmp_path, monkeypatch):
    for name, value in {"MAX_RESPONSE_CHARS": 12, "MAX_RESPONSES_CHARS": 20, "MIN_RESPONSE_CHARS": 3}.items():
        monkeypatch.setattr(endings, name, value)
    result = run(RunSettings(suite=suite, agent="oracle"), tmp_path / "run")
    steps = stored(result.folder)[0][0].steps
    assert [step.response.rindex(" [") for step in steps] == [12, 8, 3]
    assert result.passed == 3 and causes(score_run(result.folder)) == [("pass", None)] * 3
    monkeypatch.setattr(endings, "MAX_ANSWER_CHARS", 2)
    folder = run(RunSettings(suite=suite, agent="oracle"), tmp_path / "long").folder
    assert {(each.ending, each.answer) for each, _ in stored(folder)} == {("too_large", "")}


def delete_rows(suite):
    with closing(sqlite3.connect(suite / "databases/sea_0/sea_0.sqlite")) as database, database:
        database.execute("DELETE FROM mooring")


@pytest.mark.parametrize("finished", [0, 1])
def test_a_database_that_changes_stops_the_run_and_nothing_later_is_kept(suite, tmp_path, finished):
    def respond(_):
        if len(server.received) == finished + 1:
            delete_rows(suite)
        return say("7")

    with ModelServer(Script(), respond=respond) as server:
        settings = RunSettings(suite=suite, model=server.settings(concurrency=1))
        if finished:
            run(settings, tmp_path / "run", RunOptions(sample=finished))
        with pytest.raises(InputChanged, match=r"sea_0\.sqlite"):
            run(settings, tmp_path / "run")
    assert len(stored(tmp_path / "run")) == 1 if finished else not (tmp_path / "run").exists()


@pytest.mark.parametrize("rules", ["corrected", "official"])
def test_a_database_that_changes_stops_scoring_again(suite, tmp_path, rules):
    folder = run(RunSettings(suite=suite, agent="oracle"), tmp_path / "run").folder
    before = stored(folder)
    with pytest.raises(InputChanged):
        score_run(folder, ScoreOptions(rules=rules, progress=lambda *_: delete_rows(suite)))
    with RunReader(folder) as reader:
        assert list(reader.records()) == before and reader.info.scored_under is None


class HeldExecutor:
    """Finishes a job at once, unless its domain is `slow`: those wait until all others are done."""

    capacity = 16

    def __init__(self, quick):
        self.quick, self.released = quick, anyio.Event()
        self.slow = self.most_slow = 0

    async def run(self, job):
        if job.key.domain == "slow":
            self.slow += 1
            self.most_slow = max(self.most_slow, self.slow)
            await self.released.wait()
            await anyio.lowlevel.checkpoint()
            self.slow -= 1
        elif (left := self.quick - 1) == 0:
            self.released.set()
        else:
            self.quick = left
        return TaskResult(Trajectory(job.key, 0, "", "answered"), Verdict("pass"))


@pytest.mark.anyio
@pytest.mark.parametrize(("megabytes", "most"), [(0, 16), (40, 3), (900, 1)])
async def test_slow_or_large_tasks_leave_room_for_other_domains(megabytes, most):
    blocks = [
        [TaskKey(2, domain, f"{block}-{number}") for number in range(8)]
        for block in range(10)
        for domain in ("slow", "quick")
    ]
    executor, counts = HeldExecutor(quick=80), TaskCounts(160, 160)

    def read(block):
        return [Job(key, 0, megabytes * 2**20 if key.domain == "slow" else 0) for key in block]

    with anyio.fail_after(30):
        await task_loop.TaskLoop(executor, counts, read, lambda _: anyio.sleep(0)).run(blocks)
    assert counts.pending == 0 and most - most // 2 <= executor.most_slow <= most


ENDLESS_AGENT = """
import pathlib, time, anyio
async def agent(episode):
    if episode.task.key.uuid == "sea_0-1":
        raise MemoryError
    if episode.task.key.uuid == "sea_0-2":
        while not pathlib.Path(__file__ + ".go").exists():
            await anyio.sleep(0.02)
        pathlib.Path(__file__ + ".go").unlink()
        time.sleep(600)
    return "7"
"""


@pytest.mark.parametrize(("workers", "number"), [(0, signal.SIGINT), (1, signal.SIGTERM)])
def test_a_signal_ends_a_run_whose_work_cannot_be_cancelled(suite, tmp_path, workers, number):
    (tmp_path / "endless.py").write_text(ENDLESS_AGENT)
    flags = ("--agent", f"{tmp_path / 'endless.py'}:agent", "--workers", workers)
    with started("--suite", suite, "--output", tmp_path / "run", *flags) as process:
        wait_for(1, tmp_path / "run", process)
        while len(stored(tmp_path / "run")) < 2:
            time.sleep(0.02)
        children = psutil.Process(process.pid).children()
        (go := tmp_path / "endless.py.go").touch()
        while go.exists():
            time.sleep(0.02)
        process.send_signal(number)
        assert process.wait(60) == 130
        said = process.stderr.read()
    assert said.count("Stopped.") == 1 and "Traceback" not in said
    assert [trajectory.ending for trajectory, _ in stored(tmp_path / "run")] == ["answered", "too_large"]
    assert len(children) == workers and not any(child.is_running() for child in children)


def test_a_signal_ends_a_run_during_a_query_that_never_ends(suite, tmp_path):
    catalog = suite / "catalog" / "sea_0.json"
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    slow = f"SELECT CASE boat WHEN 'Boat 1' THEN ({endless}) ELSE port END FROM"
    catalog.write_text(catalog.read_text().replace("SELECT port FROM", slow))
    with started("--suite", suite, "--output", tmp_path / "run", "--agent", "oracle") as process:
        wait_for(2, tmp_path / "run", process)
        process.terminate()
        assert process.wait(20) == 130
    assert causes(tmp_path / "run") == [("pass", None)] * 2
