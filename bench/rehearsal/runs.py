"""Runs the oracle on a suite with the real command, and measures it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.store.reader import RunReader

CONCURRENCY = 200
MAX_PRIVATE_BYTES = 4 * 10**9
_KILL_AT_BYTES = 2 * MAX_PRIVATE_BYTES  # before the machine runs out
_POLL_SECONDS = 0.05
_DETAIL_CHARACTERS = 400


class Measurement(Struct):
    passed: int
    failures: list[str]  # of single tasks, and of the run as a whole
    cpu_s: float
    wall_s: float
    private_bytes: int  # at its peak


def run_oracle(suite: Path, upstream: Path | None, output: Path, cache: Path, tasks: int) -> Measurement:
    """Run afresh into `output`, which also gets the command's log. All `tasks` must pass."""
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir(parents=True)
    command = [sys.executable, "-m", "vakra_engine", "run", "--agent", "oracle", "--suite", suite]
    command += ["--concurrency", str(CONCURRENCY), "--output", output / "run"]
    environment = {**os.environ, "VAKRA_CACHE": str(cache), "VAKRA_UPSTREAM": str(upstream or "")}
    started = time.perf_counter()
    with (output / "log").open("w") as log:
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        cpu_s, private_bytes = _watch(process)
    wall_s = time.perf_counter() - started
    passed, failures = _read_verdicts(output / "run")
    if missing := tasks - passed - len(failures):
        failures.append(f"{missing} of {tasks} tasks were not played")
    if process.returncode:
        ending = " ".join((output / "log").read_text().split())[-_DETAIL_CHARACTERS:]
        failures.append(f"the command ended with status {process.returncode}: {ending}")
    if private_bytes > MAX_PRIVATE_BYTES:
        failures.append(f"private memory reached {private_bytes / 1e9:.1f} GB")
    return Measurement(passed, failures, cpu_s, wall_s, private_bytes)


def _watch(process: subprocess.Popen) -> tuple[float, int]:
    """Wait for the process. Returns its CPU seconds, and the most private memory seen on the way."""
    watched, peak = psutil.Process(process.pid), 0

    def stop_both(number: int, _frame: object) -> None:
        process.terminate()
        sys.exit(128 + number)

    earlier_handler = signal.signal(signal.SIGTERM, stop_both)
    try:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.NoSuchProcess):
                # Mapped files count as resident, but the system can drop their pages at any time.
                memory = watched.memory_info()
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
                if peak > _KILL_AT_BYTES:
                    watched.kill()
            time.sleep(_POLL_SECONDS)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    _, status, usage = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_utime + usage.ru_stime, peak


def _read_verdicts(run: Path) -> tuple[int, list[str]]:
    """How many tasks passed, and a line for each other one."""
    passed, failures = 0, []
    # A command that fails early leaves no run, and its tasks count as not played.
    with suppress(VakraError), RunReader(run) as reader:
        for trajectory, verdict in reader.records():
            if verdict and verdict.outcome == "pass" and verdict.matched:
                passed += 1
                continue
            detail = "no verdict"
            if verdict:
                reasons = (check.detail for check in verdict.checks if check.outcome != "pass")
                summary = verdict.evidence.summary if verdict.evidence else " ".join(reasons)
                detail = f"{verdict.outcome} ({verdict.cause}): {summary} {trajectory.error}".strip()
            key = trajectory.key
            failures.append(f"capability {key.capability_id}, {key.uuid}: {detail[:_DETAIL_CHARACTERS]}")
    return passed, failures
