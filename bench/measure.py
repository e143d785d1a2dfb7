"""What the benchmarks share: sizes, whole-process measurement and the table of figures."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

SMOKE = bool(os.environ.get("VAKRA_BENCH_SMOKE"))
FIGURES: list[tuple[str, str, str]] = []

# A child inherits its parent's peak memory, so a small process in between starts and measures it.
_LAUNCHER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
open(sys.argv[1], "w").write(f"{usage.ru_utime + usage.ru_stime} {peak}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    stdout: str


def size(full: int, smoke: int) -> int:
    """CI runs every benchmark once at its smoke size, only to show that it still works."""
    return smoke if SMOKE else full


def measure_process(command: list[object], env: dict[str, str] | None = None) -> Cost:
    with tempfile.NamedTemporaryFile("r") as usage:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, usage.name, *map(str, command)]
        # An installed package has its bytecode, so compiling it is no part of a command's cost.
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})}
        started = time.perf_counter()
        done = subprocess.run(launch, env=variables, capture_output=True, text=True)
        wall_s = time.perf_counter() - started
        assert done.returncode == 0, done.stderr
        cpu_s, peak_mb = map(float, usage.read().split())
    return Cost(wall_s, cpu_s, peak_mb, done.stdout)


def figure(what: str, measured: str, target: str = "") -> None:
    """Add a line to the table printed when the benchmarks end."""
    FIGURES.append((what, measured, target))
