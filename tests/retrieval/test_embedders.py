import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from tests.support.documents import hang_embedders
from vakra_engine.retrieval.embedders import MINILM, Embedder, EmbedderUnavailable, embedder, torch_process

TEXTS = ["How many boats?", "Ünïcode — 船", "", "tide " * 400]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path))
    return tmp_path


def embed(texts, name=MINILM):
    with closing(Embedder(name)) as opened:
        return opened.embed(texts)


def python(code):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)


def test_cached_texts_need_no_model(cache, monkeypatch):
    first = embed(TEXTS)
    monkeypatch.setattr(embedder, "_load", lambda name: pytest.fail("loaded the model"))
    assert np.array_equal(embed([*TEXTS[::-1], TEXTS[0]]), [*first[::-1], first[0]])


def test_a_vector_does_not_depend_on_its_batch(cache, monkeypatch):
    together = embed(["How many nets?", *TEXTS])[1]
    monkeypatch.setenv("VAKRA_CACHE", str(cache / "other"))
    np.testing.assert_allclose(embed(TEXTS[:1])[0], together, atol=1e-6)


def test_half_a_surrogate_pair_and_an_endless_text_are_embedded():
    assert np.isfinite(embed(["boat \ud83d", "boat " * 2_000_000])).all()


def change_a_vector(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE vectors SET vector = zeroblob(1536)")


@pytest.mark.parametrize("damage", [change_a_vector, lambda path: path.write_bytes(b"rubbish" * 999)])
def test_a_damaged_cache_is_rebuilt(cache, damage):
    expected = embed(TEXTS[:2])
    damage(next(cache.glob("embeddings/*.sqlite")))
    assert np.array_equal(embed(TEXTS[:2]), expected)


def test_an_unusable_cache_costs_one_warning(cache, caplog):
    (cache / "embeddings").touch()
    assert np.isfinite(embed(TEXTS[:2])).all()
    assert caplog.text.count("Cannot write to the cache") == 1


def test_a_changed_model_folder_gets_a_cache_of_its_own(cache):
    (folder := cache / "model").mkdir()
    (folder / "config.json").write_text("{}")
    before = Embedder(str(folder)).key
    (folder / "model.safetensors").write_bytes(b"new weights")
    assert Embedder(str(folder)).key != before


def test_two_processes_fill_one_cache(cache):
    code = (
        "from vakra_engine.retrieval.embedders import Embedder; e = Embedder();"
        "print([round(float(e.embed([str(n)])[0, 0]), 4) for n in range(50)])"
    )
    first, second = (process.communicate()[0] for process in [python(code), python(code)])
    assert first == second != ""


@pytest.mark.parametrize(("offline", "cause"), [("1", "offline mode"), ("0", "refused")])
def test_a_model_that_cannot_be_downloaded_is_named_with_the_cause(cache, monkeypatch, offline, cause):
    monkeypatch.setenv("HF_HUB_CACHE", str(cache / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", offline)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    code = (
        "from vakra_engine.retrieval.embedders import *\n"
        "try: Embedder().embed(['x'])\n"
        "except EmbedderUnavailable as error: print(error)"
    )
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        printed = python(code).communicate()[0]
    assert f"{MINILM} could not be downloaded" in printed
    assert cause in printed


def test_another_model_without_the_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(EmbedderUnavailable, match=r'pip install "\.\[torch\]"'):
        embed(["x"], "some/model")


def test_an_embedder_that_never_replies_is_given_up(tmp_path, monkeypatch):
    hang_embedders(tmp_path, monkeypatch)
    monkeypatch.setattr(torch_process, "DEADLINE_S", 0.1)
    with closing(Embedder("stuck")) as stuck, pytest.raises(EmbedderUnavailable, match="no reply within"):
        stuck.embed(["x"])
