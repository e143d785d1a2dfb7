"""A real Ray cluster of two nodes, kept to this machine's loopback."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

_SMALL_NODE = ("--num-cpus=1", "--object-store-memory=80000000", "--node-ip-address=127.0.0.1", "--block")
_ATTEMPTS = 4
_PATIENCE = {
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_health_check_failure_threshold": "100",
    "RAY_memory_monitor_refresh_ms": "0",  # or it kills workers for the memory that other tests use
}


# The `ray` command. A second node needs Linux's default, multi-node mode, in which Ray finds its own
# address by a route to a public one. So the command is told its address, and its children take loopback.
_RAY = """
import os
single_node = os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
from ray._private import services
from ray.scripts.scripts import main
services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = single_node
main()
"""


@contextmanager
def ray_cluster():
    """Yields the cluster's address, the environment for its clients, and the nodes' processes."""
    # `ray start` gives a node a fixed 30 s to come up, which a busy machine can miss.
    for attempts_left in reversed(range(_ATTEMPTS)):
        with ExitStack() as stack:
            try:
                cluster = _start(stack)
            except _DidNotStart:
                if attempts_left:
                    continue
                raise
            yield cluster
            return


class _DidNotStart(Exception):
    pass


def _start(stack):
    # Not under pytest's folder: the path of a Unix socket must be short.
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)))
    environment, port = _private_environment(folder) | _PATIENCE, _free_port()
    address = f"127.0.0.1:{port}"
    head = ("--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}")
    nodes = [
        stack.enter_context(_node(arguments, environment, folder / f"{name}.log"))
        for name, arguments in (("head", head), ("second", (f"--address={address}",)))
    ]
    return address, environment, nodes


def _private_environment(home):
    # Without this file Ray asks the cloud metadata services where it runs, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # or the head reports to ray.io that usage stats are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # take loopback for this node's address, without a probe
    }


@contextmanager
def _node(arguments, environment, log):
    command = [
        sys.executable,
        "-c",
        _RAY,
        "start",
        *arguments,
        *_SMALL_NODE,
        "--disable-usage-stats",
    ]
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    with log.open("w") as output:
        everything = {**os.environ, **environment, "PYTHONUNBUFFERED": "1"}
        node = psutil.Popen(command, env=everything, stdout=output, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + 180
        while "Ray runtime started" not in log.read_text():
            if node.poll() is not None or time.monotonic() > deadline:
                raise _DidNotStart(log.read_text())
            time.sleep(0.2)
        yield node
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in (*node.children(recursive=True), node):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
