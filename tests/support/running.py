"""A run in another process, watched from outside."""

import os
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress

from tests.support.command import VAKRA
from tests.support.model_server import ModelServer


@contextmanager
def started(*arguments, env=None):
    command = [*VAKRA, "run", *map(str, arguments)]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "env": {**os.environ, **(env or {})}}
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def committed(folder):
    uri = f"{(folder / 'run.sqlite').as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as store:
        return set(store.execute("SELECT id, uuid FROM results WHERE outcome != 'error'"))
    return set()


def wait_for(count, folder, process):
    while True:
        ended = process.poll() is not None
        if len(committed(folder)) >= count:
            return
        assert not ended, process.stderr.read()
        time.sleep(0.02)


class HeldServer(ModelServer):
    """Answers `requests`, then none until it is released, so a run cannot end before its test has acted."""

    def __init__(self, script, requests):
        super().__init__(script, respond=self._next_turn)
        self._requests = requests
        self._released = threading.Event()

    def release(self):
        self._released.set()

    def stop(self):
        self.release()
        super().stop()

    def _next_turn(self, body):
        if len(self.received) > self._requests:
            self._released.wait()
        question = next(each["content"] for each in body["messages"] if each["role"] == "user")
        return self.script.by_question[question][
            sum(each["role"] == "assistant" for each in body["messages"])
        ]
