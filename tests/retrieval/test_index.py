import errno
import shutil

import numpy as np
import pytest

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.retrieval.documents import index
from vakra_engine.retrieval.documents.index import Passage, PassageBatch, cached_index

VECTORS = np.random.default_rng(0).standard_normal((3000, 96), np.float32)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path))
    return tmp_path


def batches(vectors=VECTORS):
    return [PassageBatch([Passage(str(row), f"text {row}", {}) for row in range(len(vectors))], vectors)]


def rows(hits):
    return [int(hit.passage.id) for hit in hits]


def test_ties_keep_the_collections_order_and_a_large_count_gives_all():
    built = cached_index("ties", "l2", lambda: batches(VECTORS[[0, 1, 1, 1, 1]]))
    assert rows(built.search(VECTORS[1], 2)) == [1, 2]
    assert rows(built.search(VECTORS[1], 99)) == [1, 2, 3, 4, 0]


@pytest.mark.parametrize("space", ["l2", "cosine", "ip"])
def test_a_large_collection_is_narrowed_by_codes_and_keeps_exact_distances(space, cache, monkeypatch):
    exact = cached_index("exact", space, batches)
    monkeypatch.setattr(index, "MAX_EXACT", 1000)
    coded = cached_index("coded", space, batches)
    assert len(list(cache.glob("documents/*/codes"))) == 1
    queries = VECTORS[:40] + VECTORS[40:80]
    kept = [hit in exact.search(query, 10) for query in queries for hit in coded.search(query, 10)]
    assert np.mean(kept) >= 0.9


def test_an_intact_index_is_not_built_again():
    cached_index("key", "l2", batches)
    assert len(cached_index("key", "l2", lambda: pytest.fail("built again"))) == len(VECTORS)


@pytest.mark.parametrize("name", ["vectors", "passages", "offsets", "checksum"])
@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(path.read_bytes()[::-1]), lambda path: path.unlink()]
)
def test_a_damaged_index_is_rebuilt(cache, name, damage):
    expected = cached_index("key", "l2", batches).search(VECTORS[5], 3)
    damage(next(cache.glob(f"documents/*/{name}")))
    assert cached_index("key", "l2", batches).search(VECTORS[5], 3) == expected


def test_an_index_works_without_a_cache_and_outlives_a_deleted_one(cache, monkeypatch, caplog):
    monkeypatch.setattr(index, "MAP_FROM_BYTES", 0)
    stored = cached_index("key", "l2", batches)
    shutil.rmtree(cache / "documents")
    (cache / "documents").touch()
    assert cached_index("key", "l2", batches).search(VECTORS[5], 3) == stored.search(VECTORS[5], 3)
    assert caplog.text.count("Cannot write to the cache") == 1


def test_a_full_disk_is_named_and_leaves_no_half_index(cache):
    def until_full():
        yield from batches()
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(VakraError, match="No space left"):
        cached_index("key", "l2", until_full)
    assert not list(cache.glob("documents/*/*"))
