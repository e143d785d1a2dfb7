"""Starts `vakra view` in its own process, and makes plain requests to it."""

import http.client
import os
import re
import subprocess
from contextlib import closing, contextmanager
from typing import NamedTuple

from tests.support.command import VAKRA


class Response(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


class Viewer(NamedTuple):
    port: int
    pid: int

    def url(self, path="/"):
        return f"http://127.0.0.1:{self.port}{path}"

    def get(self, path, headers=None):
        """The path is sent as written, and redirects are not followed."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            return Response(response.status, response.read().decode(), response.headers)


@contextmanager
def viewing(*arguments):
    command = [*VAKRA, "view", *map(str, arguments), "--port", "0", "--no-open"]
    without_pulled_suite = {**os.environ, "VAKRA_SUITE": os.devnull}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=without_pulled_suite) as process:
        try:
            announced = re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())
            assert announced, "the viewer did not start"
            yield Viewer(int(announced[1]), process.pid)
        finally:
            process.terminate()
