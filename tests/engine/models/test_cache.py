import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from msgspec import structs

from tests.support.asking import exchange, first_reply
from tests.support.model_server import ModelServer, Script, call, raw, say
from vakra_engine.models import ModelFailure, open_model
from vakra_engine.models.cache import CachedReply, ReplyCache

pytestmark = pytest.mark.anyio


@pytest.fixture
def server():
    """A server whose replies all differ, as a real model's can even at temperature 0."""
    numbers = count()
    with ModelServer(respond=lambda _: call("get_weather", n=next(numbers))) as varying:
        yield varying


def cache_file():
    (path,) = Path(os.environ["VAKRA_CACHE"]).glob("replies/*.sqlite")
    return path


async def test_a_rerun_is_free_and_exact(server, provider):
    settings = server.settings(provider, cache=True, input_price=2, output_price=8)
    paid, free = await exchange(settings), await exchange(settings)
    assert (len(server.received), len(server.stats()["events"])) == (2, int(provider == "ollama"))
    for before, after in zip(paid, free, strict=True):
        usage = before.turn.usage
        assert (after.calls, after.turn.raw, after.turn.cached) == (before.calls, before.turn.raw, True)
        assert usage.cost == pytest.approx((2 * usage.input_tokens + 8 * usage.output_tokens) / 1e6)
        assert after.turn.usage == structs.replace(usage, cost=0.0, requests=0)


async def test_any_difference_in_the_request_or_trial_is_asked_anew(server):
    settings = server.settings(cache=True)
    await first_reply(settings)
    for options in ({"trial": 1}, {"task": "other"}, {"question": "Lima?"}, {"tools": ()}):
        assert not (await first_reply(settings, **options)).turn.cached, options
    for change in ({"temperature": 0.5}, {"model": "other"}, {"max_output_tokens": 9}, {"cache": False}):
        assert not (await first_reply(structs.replace(settings, **change))).turn.cached, change
    assert (await first_reply(structs.replace(settings, concurrency=3))).turn.cached


async def test_an_ollama_model_is_known_by_its_digest_wherever_it_runs():
    cached = []
    for digest in ("old", "old", "new"):
        with ModelServer(Script(digest=digest)) as server:
            cached.append((await first_reply(server.settings("ollama", cache=True))).turn.cached)
    assert cached == [False, True, False]


async def test_a_server_restarted_with_another_model_is_asked_anew():
    with ModelServer(Script(models=("small.gguf",))) as server:
        await first_reply(server.settings(cache=True))
    with ModelServer(Script(models=("large.gguf",)), port=server.port) as server:
        assert not (await first_reply(server.settings(cache=True))).turn.cached


@pytest.mark.parametrize(("error", "requests"), [("error parsing tool call", 1), ("out of order", 2)])
async def test_a_models_failure_is_kept_and_a_servers_is_not(error, requests):
    with ModelServer(Script(turns=[raw({"error": error}, 500)])) as server:
        for _ in range(2):
            with pytest.raises(ModelFailure, match=error):
                await first_reply(server.settings(cache=True, retries=0))
    assert len(server.received) == requests


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"not a database" * 100,
        lambda content: content[:5000],
        lambda content: content.replace(b"Mild", b"Wild"),
    ],
)
async def test_a_damaged_cache_is_rebuilt(damage):
    with ModelServer(Script(turns=[say("Mild")])) as server:
        await first_reply(server.settings(cache=True))
        cache_file().write_bytes(damage(cache_file().read_bytes()))
        again = [await first_reply(server.settings(cache=True)) for _ in range(2)]
    assert [(reply.text, reply.turn.cached) for reply in again] == [("Mild", False), ("Mild", True)]


async def test_a_cache_that_cannot_be_written_costs_one_warning(server, caplog):
    await first_reply(server.settings(cache=True))
    path = cache_file()
    path.unlink()
    path.mkdir()
    assert not (await exchange(server.settings(cache=True)))[0].turn.cached
    assert caplog.text.count("Cannot write to the cache") == 1


async def test_a_cache_folder_that_cannot_be_made_costs_one_warning(server, caplog):
    Path(os.environ["VAKRA_CACHE"]).write_text("a file")
    assert all(reply.calls for reply in await exchange(server.settings(cache=True)))
    assert len(caplog.messages) == caplog.text.count("Cannot write to the cache") == 1


async def test_a_read_only_cache_is_still_read(server, caplog, monkeypatch):
    settings = server.settings(cache=True)
    await first_reply(settings)
    before = {path: path.read_bytes() for path in cache_file().parent.iterdir()}
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    assert [reply.turn.cached for reply in await exchange(settings)] == [True, False]
    assert {path: path.read_bytes() for path in cache_file().parent.iterdir()} == before
    assert len(caplog.messages) == caplog.text.count("readonly") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no open file")
async def test_a_cache_that_is_deleted_during_a_run_is_begun_again(server, caplog):
    async with open_model(server.settings(cache=True)) as model:
        await model.ask("before")
        shutil.rmtree(os.environ["VAKRA_CACHE"])
        await model.ask("after")
    async with open_model(server.settings(cache=True)) as model:
        assert (await model.ask("after")).turn.cached
    assert len(caplog.messages) == caplog.text.count("was deleted") == 1


WRITER = """
import asyncio, itertools, pathlib, sys
from vakra_engine.models.cache import CachedReply
from vakra_engine.models.cache import ReplyCache
async def main():
    cache = ReplyCache(pathlib.Path(sys.argv[1]))
    for n in itertools.count():
        cache.put(f"{sys.argv[2]}{n:063}", CachedReply(200, str(n), 0.0))
        await asyncio.sleep(0.001)
        if n == 200:
            await cache.get("wait for the writes before this")
            print(flush=True)
asyncio.run(main())
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
async def test_processes_fill_one_cache_and_may_be_killed(tmp_path):
    path = tmp_path / "replies.sqlite"
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, path, name], stdout=subprocess.PIPE) for name in "ab"
    ]
    for writer in writers:
        with writer:
            writer.stdout.readline()
            writer.kill()
    cache = ReplyCache(path)
    assert [await cache.get(f"{name}{99:063}") for name in "ab"] == [CachedReply(200, "99", 0.0)] * 2
    await cache.close()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
