import math
import sqlite3
from contextlib import closing

import anyio
import pytest
from msgspec import structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import TaskKey
from vakra_engine.store.info import RunIdentity, RunInfo, ScoringIdentity
from vakra_engine.store.queries import totals
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Step, Trajectory, Usage, Verdict
from vakra_engine.store.writer import RunWriter

pytestmark = pytest.mark.anyio

INFO = RunInfo(
    label="m",
    agent="react",
    rules="corrected",
    suite="s",
    suite_digests={"1/d": "a"},
    settings=RunIdentity(scoring=ScoringIdentity(None, "a", None)),
)
KEY = TaskKey(1, "d", "u")
ANSWERED = Trajectory(KEY, 0, "Q?", "answered", "A", usage=Usage(10, 2, 0.5, 1))


def stored(folder):
    with RunReader(folder) as reader:
        return list(reader.records())


async def test_awkward_values_come_back_exactly(tmp_path):
    arguments = {"big": 10**30, "infinite": [math.inf], "broken": "\ud800", "sql": "'); DROP TABLE run; --"}
    trajectory = structs.replace(ANSWERED, answer="\udfff\0", steps=(Step("f", arguments),))
    async with RunWriter.open(tmp_path, INFO) as writer:
        await writer.add(trajectory, None)
    assert stored(tmp_path) == [(trajectory, None)]


async def test_a_retry_replaces_the_result_and_keeps_what_was_spent(tmp_path):
    async with RunWriter.open(tmp_path, INFO) as writer:
        await writer.add(structs.replace(ANSWERED, ending="timeout"), Verdict("error"))
        await writer.add(ANSWERED, Verdict("undecided"))
        await writer.set_verdict(KEY, 0, Verdict("pass"))
        await writer.add_unfinished(Usage(5, 0, None, 1))
    async with RunWriter.open(tmp_path, INFO) as writer:
        assert await writer.finished() == {(KEY, 0): ("answered", "pass")}
        assert await writer.cost() == 1.0
    with RunReader(tmp_path) as reader:
        used = totals(reader)
        [(requests,)] = reader.connection.execute("SELECT sum(requests) FROM earlier_attempts")
    assert (used.input_tokens, used.output_tokens, used.cost, requests) == (25, 4, 1.0, 2)
    assert stored(tmp_path) == [(ANSWERED, Verdict("pass"))]


async def test_results_are_readable_while_the_run_goes_on(tmp_path):
    async with RunWriter.open(tmp_path, INFO) as writer:
        await writer.add(ANSWERED, None)
        with anyio.fail_after(30):
            while not stored(tmp_path):
                await anyio.sleep(0.02)
        assert stored(tmp_path) == [(ANSWERED, None)]


async def test_cancelling_keeps_what_was_added(tmp_path):
    with anyio.CancelScope() as scope:
        async with RunWriter.open(tmp_path, INFO) as writer:
            await writer.add(ANSWERED, None)
            scope.cancel()
            await anyio.sleep_forever()
    assert stored(tmp_path) == [(ANSWERED, None)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"settings": RunIdentity(scoring=ScoringIdentity(None, "b", None))},
            r"other settings \(scoring.judge_model: 'a' there, 'b' now\)",
        ),
        ({"rules": "official"}, "rules: 'corrected' there, 'official' now"),
        ({"suite_digests": {"1/d": "b"}}, r"'d' \(capability 1\) have changed"),
    ],
)
async def test_other_settings_or_data_are_never_mixed_in(tmp_path, changes, message):
    async with RunWriter.open(tmp_path, INFO):
        pass
    with pytest.raises(VakraError, match=message):
        async with RunWriter.open(tmp_path, structs.replace(INFO, **changes)):
            pass


async def test_a_second_writer_is_refused(tmp_path):
    async with RunWriter.open(tmp_path, INFO):
        with pytest.raises(VakraError, match="Another process"):
            async with RunWriter.open(tmp_path, INFO):
                pass


async def test_a_full_disk_stops_the_run_and_keeps_what_was_committed(tmp_path):
    with pytest.raises(VakraError, match=r"disk is full.*committed is kept"), anyio.fail_after(30):
        async with RunWriter.open(tmp_path, INFO) as writer:
            await writer.add(ANSWERED, None)
            await writer.flush()
            await writer._connection.execute_fetchall("PRAGMA max_page_count = 1")
            await writer.add(structs.replace(ANSWERED, trial=1, answer="x" * 100_000), None)
            await anyio.sleep_forever()
    assert stored(tmp_path) == [(ANSWERED, None)]


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("user_version = 99", "run format 99"), ("application_id = 1", "not a vakra-engine run")],
)
async def test_a_newer_or_foreign_file_is_refused(tmp_path, pragma, message):
    async with RunWriter.open(tmp_path, INFO) as writer:
        path = writer.path
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA {pragma}")
    with pytest.raises(VakraError, match=message):
        RunReader(tmp_path)
    with pytest.raises(VakraError, match=message):
        async with RunWriter.open(tmp_path, INFO):
            pass
