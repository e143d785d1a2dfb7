"""Runs a peer in the environment that the user prepared for it, from a scratch folder."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bench.measure import measure_process

PROGRAMS = Path(__file__).with_name("programs")
PRINT_VERSIONS = """
import sys
from importlib.metadata import distributions
found = {name: [each.version for each in distributions(name=name)] for name in sys.argv[1:]}
print(", ".join(f"{name} {versions[0] if versions else 'absent'}" for name, versions in found.items()))
"""


def interpreter(variable, needs):
    """Not resolved: a virtual environment's interpreter is a link, and is known by its own path."""
    if not (given := os.environ.get(variable)):
        pytest.skip(f"needs the interpreter of an environment with {needs} in {variable}")
    if not (found := shutil.which(given)):
        pytest.fail(f"{variable} is {given}, which cannot be run.", pytrace=False)
    return Path(found).absolute()


class Peer:
    """It inherits no variable, so none of the user's keys, proxies or tracing settings apply."""

    def __init__(self, python, folder, **variables):
        self.python = python
        self.folder = folder
        self.variables = {
            "PATH": os.defpath,
            "HOME": folder,
            "LANG": "C.UTF-8",
            "PYTHONPATH": os.pathsep.join(map(str, (PROGRAMS / "guard", folder))),
            "HF_HUB_OFFLINE": 1,
            # Idle threads of numeric libraries spin, which would count against the peer.
            "OMP_NUM_THREADS": 1,
            **variables,
        }

    def command(self, arguments, variables):
        settings = (f"{name}={value}" for name, value in (self.variables | variables).items())
        return ["env", "-i", *settings, *map(str, (self.python, *arguments))]

    def measure(self, *arguments, **variables):
        """The cost includes every process that the peer starts and waits for."""
        with contextlib.chdir(self.folder):
            return measure_process(self.command(arguments, variables))

    @contextlib.contextmanager
    def started(self, arguments, variables, **streams):
        with subprocess.Popen(self.command(arguments, variables), cwd=self.folder, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def versions(self, *packages):
        return self.measure("-c", PRINT_VERSIONS, *packages).stdout.strip()
