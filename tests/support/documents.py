"""Document files, and stores built by the real ChromaDB."""

import json
import os
from contextlib import contextmanager

PASSAGES = {
    "harbour": [
        "Lighthouse\nThe lighthouse at Cold Point flashes twice every ten seconds.",
        "Mooring\nVisitors pay twelve crowns a night for a berth at the pontoon.",
        "Café\nThe harbour café serves fish soup until nine.",
    ],
    "orchard": [
        "Pruning\nApple trees are pruned in late winter.",
        "Bees\nHives stand between the pear trees.",
    ],
    "railway": ["Timetable\nThe last train leaves at midnight."],
}


def write_documents(root, collections=PASSAGES, **settings):
    folder = root / "documents"
    folder.mkdir(parents=True, exist_ok=True)
    for name, texts in collections.items():
        records = [{"id": f"{name}-{number}", "text": text} for number, text in enumerate(texts)]
        (folder / f"{name}_docs.json").write_text(json.dumps(records), encoding="utf-8")
    if settings:
        (folder / "retrievers.json").write_text(json.dumps({"version": 1, **settings}), encoding="utf-8")
    return root


@contextmanager
def chroma_client(root):
    import chromadb

    settings = chromadb.Settings(anonymized_telemetry=False)
    client = chromadb.PersistentClient(root / "indexed_documents", settings)
    try:
        yield client
    finally:
        client.clear_system_cache()


def add_collection(client, name, vectors, texts=None, space="l2"):
    """Filled as upstream fills one. ChromaDB moves vectors from its queue to files by the thousand."""
    collection = client.create_collection(name, metadata={"hnsw:space": space}, embedding_function=None)
    for start in range(0, len(vectors), 1000):
        rows = range(start, min(start + 1000, len(vectors)))
        collection.add(
            ids=[f"d{row}_{row}" for row in rows],
            embeddings=vectors[start : rows.stop],
            documents=[texts[row] if texts else f"passage {row}" for row in rows],
            metadatas=[{"doc_id": f"d{row}", "from_clapnq": row % 2 == 0} for row in rows],
        )
    return collection


def hang_embedders(folder, monkeypatch):
    """Makes each embedder process hang while it loads. Returns the file that gets the process's id."""
    library, started = folder / "hanging", folder / "embedder.pid"
    library.mkdir()
    (library / "sentence_transformers.py").write_text(
        f"import os, time\nopen({str(started)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)"
    )
    monkeypatch.syspath_prepend(library)
    monkeypatch.setenv("PYTHONPATH", str(library), prepend=os.pathsep)
    return started
