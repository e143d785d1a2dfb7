"""Retrieval quality on CLAPNQ, and how indexes grow."""

import csv
import json
import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import closing

import numpy as np
import psutil

from bench.measure import SMOKE, figure, size
from tests.support.documents import add_collection, chroma_client, write_documents
from vakra_engine.retrieval.documents import Collections, chroma, index
from vakra_engine.retrieval.documents.index import Passage, PassageBatch, cached_index

DIMENSION = 768
QUERIES = 50


def unit_vectors(count, seed):
    """No direction is favoured and no neighbour stands out, which is the hardest case for short codes."""
    vectors = np.random.default_rng(seed).standard_normal((count, DIMENSION), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def random_batches(count, drawing_s=None):
    """The time to draw each batch, which is no part of indexing, is added to the list `drawing_s`."""
    for start in range(0, count, 1000):
        seconds, vectors = cpu_seconds(unit_vectors, 1000, start + 1)
        if drawing_s is not None:
            drawing_s.append(seconds)
        yield PassageBatch([Passage(str(start + row), "", {}) for row in range(1000)], vectors)


def cpu_seconds(action, *arguments):
    started = time.process_time()
    result = action(*arguments)
    return time.process_time() - started, result


def test_a_search_of_twenty_thousand_passages(benchmark):
    built = cached_index("bench", "l2", lambda: random_batches(size(20_000, 1000)))
    assert benchmark(built.search, built.vector(7), 10)[0].passage.id == "7"


def test_the_right_passage_comes_first(shared, tmp_path):
    def records(name):
        return map(json.loads, (shared / "retrieval" / name).read_text(encoding="utf-8").splitlines())

    with (shared / "retrieval" / "qrels.tsv").open(encoding="utf-8") as file:
        right = {(row["query-id"], row["corpus-id"]) for row in csv.DictReader(file, delimiter="\t")}
    corpus = list(records("corpus.jsonl"))[: size(593, 10)]
    queries = list(records("queries.jsonl"))[: size(300, 5)]
    write_documents(tmp_path, {"clapnq": [f"{each['title']}\n{each['text']}" for each in corpus]})
    with closing(Collections(tmp_path)) as library:
        found = library.open("clapnq").search([(query["text"], 1) for query in queries])
    first = [corpus[int(hits[0].passage.id.rpartition("_")[2])]["_id"] for hits in found]
    share = np.mean([(query["_id"], passage) in right for query, passage in zip(queries, first, strict=True)])
    figure(f"Right passage first, {len(queries)} CLAPNQ queries", f"{share:.1%}", "97%")
    assert SMOKE or share >= 0.97


def test_ten_times_the_documents(tmp_path):
    small, embedding, lifting = size(200, 10), [], []
    for count in (5, small, 10 * small):  # the first pays for imports
        texts = [
            f"Entry {count}-{row}\nThe tide at berth {row} rose by {row % 7} metres." for row in range(count)
        ]
        with closing(
            Collections(write_documents(tmp_path / f"files-{count}", {"log": texts, "warm": [f"{count}"]}))
        ) as library:
            library.open("warm")
            embedding.append(cpu_seconds(library.open, "log")[0])
        with chroma_client(tmp_path / f"store-{count}") as client:
            add_collection(client, "log", unit_vectors(size(5, 1) * count, count))
        [stored] = chroma.stored_collections(tmp_path / f"store-{count}" / chroma.FOLDER)
        lifting.append(cpu_seconds(lambda one: cached_index(one.key(), "l2", one.batches), stored)[0])
    for what, (_, less, more) in (("Embedding", embedding), ("Lifting from ChromaDB", lifting)):
        figure(
            f"{what}, ten times the documents", f"{more / less:.1f} times the CPU ({more:.2f} s)", "12 times"
        )


def build_and_search(count, max_exact):
    """Runs in a process of its own, whose memory is watched."""
    index.MAX_EXACT = max_exact
    drawing_s = []
    build_s, built = cpu_seconds(cached_index, f"{count}", "l2", lambda: random_batches(count, drawing_s))
    queries = unit_vectors(QUERIES, 0)
    search_s, found = cpu_seconds(lambda: [built.search(query, 10) for query in queries])
    batches = (np.array([built.vector(row) for row in range(at, at + 1000)]) for at in range(0, count, 1000))
    nearest, rows = np.empty((QUERIES, 0), np.float32), np.empty((QUERIES, 0), int)
    for number, vectors in enumerate(batches):
        nearest = np.hstack([nearest, queries @ vectors.T])
        rows = np.hstack([rows, np.tile(np.arange(1000) + 1000 * number, (QUERIES, 1))])
        best = np.argpartition(-nearest, 10, axis=1)[:, :10]
        nearest, rows = np.take_along_axis(nearest, best, 1), np.take_along_axis(rows, best, 1)
    kept = [
        len({int(hit.passage.id) for hit in hits} & set(exact))
        for hits, exact in zip(found, rows, strict=True)
    ]
    return build_s - sum(drawing_s), search_s / QUERIES, np.mean(kept) / 10


def test_a_million_vectors(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    million, peak = size(1_000_000, 10_000), 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(build_and_search, count, million // 5) for count in (million // 10, million)]
        while wait(jobs, timeout=0.05).not_done:
            usage = [child.memory_info() for child in psutil.Process().children()]
            peak = max(peak, *(each.rss - getattr(each, "shared", 0) for each in usage))
    shutil.rmtree(tmp_path / "cache")
    (tenth_build_s, tenth_search_s, _), (build_s, search_s, recall) = (job.result() for job in jobs)
    figure(
        f"{million:,} random vectors of {DIMENSION} dimensions",
        f"recall@10 {recall:.3f}, {peak / 2**20:.0f} MB private to build and search, "
        f"{search_s * 1000:.0f} ms a query",
        "0.95, 1 GB",
    )
    figure(
        "... against a tenth as many, which need no codes",
        f"{build_s / tenth_build_s:.1f} times the CPU to build ({build_s:.0f} s), "
        f"{search_s / tenth_search_s:.1f} to search",
        "12 times",
    )
    assert SMOKE or (recall >= 0.95 and peak < 2**30)
