"""all-MiniLM-L6-v2 on onnxruntime: sentence-transformers' vectors without torch."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from http import HTTPStatus

import numpy as np

from vakra_engine.retrieval.embedders.model import MINILM, Vectors, unavailable

# The same weights, exported to ONNX. Pinned, because cached vectors outlive a download.
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
DIMENSION = 384
MAX_TOKENS = 256
TOKENS_PER_BATCH = 1024


class MiniLM:
    def __init__(self) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        # Spinning workers would take cores from a local model server.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        try:
            vocabulary, weights = _fetch("tokenizer.json"), _fetch("onnx/model.onnx")
            self._tokenizer = Tokenizer.from_file(vocabulary)
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # three libraries, whose errors share no narrower base
            raise unavailable(MINILM, error) from error
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.no_padding()

    def encode(self, texts: Sequence[str]) -> Vectors:
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        vectors = np.empty((len(texts), DIMENSION), np.float32)
        for rows in _batches_of_one_length(tokens):
            ids = np.array([tokens[row] for row in rows], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
            vectors[rows] = self._session.run(["last_hidden_state"], inputs)[0].mean(axis=1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def interrupt(self) -> None:
        """Do nothing: a batch takes seconds at most."""

    def close(self) -> None:
        del self._session


def _fetch(name: str) -> str:
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(REPOSITORY, name, revision=REVISION), str):
        return cached
    # Without a connection this fails at once and by its cause. A download would retry for half a minute.
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(REPOSITORY, name, revision=REVISION))
    except hub.errors.HfHubHTTPError as error:
        if error.response.status_code != HTTPStatus.TOO_MANY_REQUESTS:  # a download waits as it is told
            raise
    return hub.hf_hub_download(REPOSITORY, name, revision=REVISION)


def _batches_of_one_length(tokens: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Group rows by length. Without padding no work is wasted, and no vector depends on its batch."""
    by_length = defaultdict(list)
    for row, ids in enumerate(tokens):
        by_length[len(ids)].append(row)
    for length, rows in by_length.items():
        size = TOKENS_PER_BATCH // length
        for start in range(0, len(rows), size):
            yield rows[start : start + size]
