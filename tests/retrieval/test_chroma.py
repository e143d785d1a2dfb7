import pickle
import shutil
from contextlib import closing

import msgspec
import numpy as np
import pytest

from tests.support.columns import seeds
from tests.support.documents import PASSAGES, add_collection, chroma_client
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.retrieval.documents import Collections, chroma, hnsw_files
from vakra_engine.retrieval.documents.index import cached_index
from vakra_engine.retrieval.embedders import MINILM, Embedder

pytest.importorskip("chromadb")

RANDOM = np.random.default_rng(0)
QUERIES = RANDOM.standard_normal((20, 24), np.float32)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The suite's folder, and what ChromaDB itself says of each collection."""
    root = tmp_path_factory.mktemp("suite")
    with chroma_client(root) as client, closing(Embedder()) as embedder:
        for space, count in (("l2", 1300), ("cosine", 1100), ("ip", 30)):
            vectors = RANDOM.standard_normal((count, 24), np.float32)
            collection = add_collection(client, f"by_{space}", vectors, space=space)
            collection.delete(ids=["d1_1", f"d{count - 1}_{count - 1}"])
            collection.update(ids=["d2_2"], embeddings=QUERIES[:1], documents=["changed"])
            collection.add(ids=["d3_3"], embeddings=QUERIES[1:2], documents=["ignored: the id is taken"])
            collection.upsert(ids=["d4_4", "new"], embeddings=QUERIES[2:4], documents=["again", "new"])
        add_collection(client, "harbour", embedder.embed(PASSAGES["harbour"]), PASSAGES["harbour"])
        add_collection(client, "stranger", RANDOM.standard_normal((3, 384), np.float32))
        client.create_collection("empty", embedding_function=None)
        told = {
            each.name: each.get(include=["embeddings", "documents", "metadatas"])
            | {"nearest": each.query(QUERIES[5:6], n_results=1) if each.name.startswith("by_") else None}
            for each in client.list_collections()
        }
    return root, told


def lift(root, name):
    [stored] = (each for each in chroma.stored_collections(root / chroma.FOLDER) if each.name == name)
    return cached_index(stored.key(), stored.space, stored.batches)


def snapshot(root):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("space", ["l2", "cosine", "ip"])
def test_a_lifted_collection_gives_the_top_ten_of_exact_search(built, space):
    root, told = built
    stored, before = told[f"by_{space}"], snapshot(root)
    index, vectors = lift(root, f"by_{space}"), stored["embeddings"]
    for query in QUERIES:
        distances = {
            "l2": ((vectors - query) ** 2).sum(axis=1),
            "cosine": 1 - vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query),
            "ip": 1 - vectors @ query,
        }[space]
        best, hits = np.argsort(distances)[:10], index.search(query, 10)
        assert [(hit.passage.id, hit.passage.text, hit.passage.metadata) for hit in hits] == [
            (stored["ids"][row], stored["documents"][row], stored["metadatas"][row] or {}) for row in best
        ]
        assert [hit.distance for hit in hits] == pytest.approx(distances[best], abs=1e-4)
    assert index.search(QUERIES[5], 1)[0].distance == pytest.approx(
        stored["nearest"]["distances"][0][0], abs=1e-4
    )
    assert len(index) == len(vectors)
    assert snapshot(root) == before


def test_collections_keep_chromadbs_order(built):
    root, told = built
    assert Collections(root).names == [name for name in told if name != "empty"]


def test_a_query_goes_through_the_embedder_that_built_the_store(built):
    with closing(Collections(built[0])) as library:
        [[hit]] = library.open("harbour").search([("What does a berth cost?", 1)])
        assert hit.passage.text.startswith("Mooring")
        with pytest.raises(VakraError, match=f"'stranger' .* was not embedded with {MINILM}"):
            library.open("stranger")
        with pytest.raises(VakraError, match=r"24 dimensions.*retrievers\.json"):
            library.open("by_l2")
    with (
        closing(Collections(built[0], MINILM)) as library,
        pytest.raises(VakraError, match="not embedded with"),
    ):
        library.open("by_l2")


class CreatesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data_level0.bin", b"short", "cut short"),
        ("header.bin", b"\2" * 100, "unknown layout"),
        ("index_metadata.pickle", b"\x80\x03}", "not ChromaDB's table of ids"),
        ("index_metadata.pickle", b"\x80\x03}r\xff\xff\xff\x7f.", "out of range"),
        ("index_metadata.pickle", "code", "refers to"),
        ("index_metadata.pickle", None, "lacks the vector.*vakra pull"),
    ],
)
def test_a_damaged_store_is_refused_by_its_cause(built, tmp_path, name, content, message):
    root = shutil.copytree(built[0], tmp_path / "suite")
    for path in root.glob(f"*/*/{name}"):
        path.unlink()
        if content:
            path.write_bytes(pickle.dumps(CreatesAFile(tmp_path / "ran")) if content == "code" else content)
    with pytest.raises(VakraError, match=message):
        lift(root, "by_l2")
    assert not (tmp_path / "ran").exists()


def test_a_store_with_changed_bytes_is_refused_or_read(built, tmp_path):
    store = shutil.copytree(built[0] / chroma.FOLDER, tmp_path / "store")
    [stored] = (each for each in chroma.stored_collections(store) if each.name == "by_l2")
    files = [store / chroma.DATABASE, *(stored.folder / name for name in hnsw_files.NAMES)]
    outcomes = set()
    for rng in seeds(30):
        path = rng.choice(files)
        original = path.read_bytes()
        changed = bytearray(original)
        for _ in range(rng.choice([1, 2, 30])):
            # Headers and schemas, at the start, hold most of the structure.
            changed[rng.randrange(min(len(changed), rng.choice([64, 2**15, 2**30])))] = rng.randrange(256)
        path.write_bytes(changed[: rng.randrange(len(changed))] if rng.random() < 0.1 else changed)
        try:
            for each in chroma.stored_collections(store):
                for batch in each.batches() if each.id == stored.id else ():
                    assert msgspec.msgpack.encode(batch.passages)
                    assert batch.vectors.shape == (len(batch.passages), each.dimension)
            outcomes.add("read")
        except VakraError:
            outcomes.add("refused")
        path.write_bytes(original)
    assert outcomes == {"read", "refused"}
