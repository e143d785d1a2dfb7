"""Any sentence-transformers model, in a process of its own.

FAISS and torch each bring an OpenMP runtime, and loading both aborts the process on macOS.
"""

import importlib.util
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import msgspec
import numpy as np

from vakra_engine.data.errors import missing_extra
from vakra_engine.retrieval.embedders.model import EmbedderUnavailable, Vectors, unavailable


class TorchProcess:
    def __init__(self, name: str) -> None:
        if importlib.util.find_spec("sentence_transformers") is None:
            raise EmbedderUnavailable(*missing_extra(f"The embedder {name}", "torch").args)
        self._name = name
        # -P keeps the working folder off the worker's import path.
        self._worker = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def encode(self, texts: Sequence[str]) -> Vectors:
        assert self._worker.stdin and self._worker.stdout
        with suppress(OSError):  # a worker that failed to load has left its reason in the other pipe
            _send(self._worker.stdin, list(texts))
        message = _receive(self._worker.stdout)
        reply = msgspec.msgpack.decode(message) if message else "its process ended unexpectedly"
        if isinstance(reply, str):
            raise unavailable(self._name, reply)
        return np.frombuffer(reply, np.float32).reshape(len(texts), -1)

    def close(self) -> None:
        self._worker.kill()
        with suppress(OSError):
            self._worker.communicate()


def _send(pipe: IO[bytes], value: object) -> None:
    message = msgspec.msgpack.encode(value)
    pipe.write(len(message).to_bytes(8, "little") + message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    """The next message, or nothing once the other side has gone."""
    size = int.from_bytes(pipe.read(8), "little")
    message = pipe.read(size)
    return message if len(message) == size else b""


def _serve(name: str) -> None:
    # Libraries print; only replies may reach the pipe.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    try:
        from sentence_transformers import SentenceTransformer

        # granite loads in 16 bits, which is slow on most CPUs and lets a batch change a text's vector.
        model = SentenceTransformer(name).float()
        while message := _receive(sys.stdin.buffer):
            vectors = model.encode(msgspec.msgpack.decode(message), show_progress_bar=False)
            _send(replies, np.asarray(vectors, np.float32).tobytes())
    except Exception as error:  # whatever went wrong, the parent reports it
        _send(replies, f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _serve(sys.argv[1])
