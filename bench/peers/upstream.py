"""Upstream's servers as local processes, with no container, run from a scratch copy of the user's copy."""

import contextlib
import json
import shutil
import socket
import time
import urllib.request
from subprocess import PIPE

import psutil

from bench.peers.environments import Peer

PARTS = ("agents", "benchmark", "benchmark_runner.py", "environment", "evaluator", "tool_checksums.json")
MCP_SERVERS = {1: ["-m", "environment.m3.python_tools.mcp"], 2: ["environment/m3/rest/mcp_server.py"]}
MCP_CONFIG = "local_servers.yaml"
START_LIMIT_S = 600


def scratch_upstream(python, source, suite, folder):
    """Upstream writes beside its code and opens databases for writing, so it gets copies of both."""
    for part in PARTS:
        _copy(source / part, folder / part)
    _copy(suite / "databases", folder / "db")
    servers = {
        number: {"mode": "stdio", "command": "python", "args": args} for number, args in MCP_SERVERS.items()
    }
    (folder / MCP_CONFIG).write_text(json.dumps({"tasks": servers}))
    return Peer(python, folder, MCP_DB_ROOT=folder / "db", MCP_SERVER_TYPE="router")


def _copy(source, target):
    """Contents only, so that a read-only source gives a folder that can hold bytecode."""
    for path in source.rglob("*") if source.is_dir() else [source]:
        if path.is_file():
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def cpu_s(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


class RestServer:
    def __init__(self, process, url, log):
        self.process = process
        self.url = url
        self.log = log

    def calls_answered(self):
        return sum("GET /v1/" in line and '" 200' in line for line in self.log.read_text().splitlines())


@contextlib.contextmanager
def rest_server(upstream):
    """The web server behind upstream's endpoints, once it has built its list of routes."""
    log = upstream.folder / "rest.log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        serve = ["-u", "-m", "uvicorn", "app:app", "--app-dir", "environment/m3/rest", "--fd", descriptor]
        began = time.perf_counter()
        with upstream.started(serve, {}, stdout=output, stderr=output, pass_fds=[descriptor]) as process:
            listener.close()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                direct.open(f"{url}/openapi.json", timeout=START_LIMIT_S).read()
            except OSError as error:
                raise AssertionError(f"Upstream's web server did not start:\n{log.read_text()}") from error
            yield RestServer(process, url, log), time.perf_counter() - began


class McpServer:
    """Driven by bare JSON-RPC from this process, so upstream is charged for no client."""

    def __init__(self, process, log):
        self.process = process
        self.log = log
        client = {"name": "bench", "version": "1"}
        self._ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")
        self._ask("tools/list")

    def call(self, name, arguments):
        content = self._ask("tools/call", name=name, arguments=arguments)["content"]
        return content[0]["text"] if content else ""

    def _send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def _ask(self, method, **params):
        self._send(id=1, method=method, params=params)
        for line in self.process.stdout:
            if line.startswith(b"{") and (message := json.loads(line)).get("id") == 1:
                return message["result"]
        raise AssertionError(f"Upstream's MCP server ended:\n{self.log.read_text()[-4_000:]}")


@contextlib.contextmanager
def mcp_server(upstream, capability_id, domain, **variables):
    log, variables = upstream.folder / "mcp.log", {"MCP_DOMAIN": domain, **variables}
    with (
        log.open("w") as errors,
        upstream.started(
            MCP_SERVERS[capability_id], variables, stdin=PIPE, stdout=PIPE, stderr=errors
        ) as process,
    ):
        yield McpServer(process, log)
