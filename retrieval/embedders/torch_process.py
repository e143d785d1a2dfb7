"""Any sentence-transformers model, in a process of its own.

FAISS and torch each bring an OpenMP runtime, and loading both aborts the process on macOS.
"""

import importlib.util
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import msgspec
import numpy as np

from vakra_engine.data.helpers.errors import missing_extra
from vakra_engine.retrieval.embedders.model import EmbedderUnavailable, Vectors, unavailable

# Generous, since the first request also downloads the model, and a CPU may be all there is.
DEADLINE_S = 1800.0
DEADLINE_S_PER_CHARACTER = 0.001
NOTICE_AFTER_S = 60.0

_log = logging.getLogger(__name__)


class TorchProcess:
    def __init__(self, name: str) -> None:
        if importlib.util.find_spec("sentence_transformers") is None:
            raise EmbedderUnavailable(*missing_extra(f"The embedder {name}", "torch").args)
        self._name = name
        self._has_replied = False
        self._cause_of_end = "its process ended unexpectedly"
        # -P keeps the working folder off the worker's import path.
        self._worker = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def encode(self, texts: Sequence[str]) -> Vectors:
        assert self._worker.stdin and self._worker.stdout
        with self._watched(DEADLINE_S + DEADLINE_S_PER_CHARACTER * sum(map(len, texts))):
            with suppress(OSError):  # a worker that failed to load has left its reason in the other pipe
                _send(self._worker.stdin, list(texts))
            message = _receive(self._worker.stdout)
        self._has_replied = True
        reply = msgspec.msgpack.decode(message) if message else self._cause_of_end
        if isinstance(reply, str):
            raise unavailable(self._name, reply)
        return np.frombuffer(reply, np.float32).reshape(len(texts), -1)

    def interrupt(self) -> None:
        self._worker.kill()

    def close(self) -> None:
        self._worker.kill()
        with suppress(OSError):
            self._worker.communicate()

    @contextmanager
    def _watched(self, deadline_s: float) -> Iterator[None]:
        def give_up() -> None:
            self._cause_of_end = f"it gave no reply within {deadline_s:,.0f} s"
            self._worker.kill()

        timers = [threading.Timer(deadline_s, give_up)]
        if not self._has_replied:
            notice = ("Still waiting for the embedder %s, which is downloaded on first use.", self._name)
            timers.append(threading.Timer(NOTICE_AFTER_S, _log.warning, notice))
        try:
            for timer in timers:
                timer.start()
            yield
        finally:
            for timer in timers:
                timer.cancel()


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
