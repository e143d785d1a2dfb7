"""Kills, interrupts and failing servers. `VAKRA_FULL_SIZE=1` runs them at their stated size."""

import os
import random
import resource
import signal
import subprocess
import time

from tests.support.command import VAKRA, vakra
from tests.support.fleet import fleet_script, results, stored, write_fleet
from tests.support.model_server import ModelServer
from tests.support.running import committed, started, wait_for
from vakra_engine.reports.summary import build_report
from vakra_engine.runs import RunSettings, run

FULL_SIZE = bool(os.environ.get("VAKRA_FULL_SIZE"))
TASKS, KILLS = (5000, 20) if FULL_SIZE else (150, 3)
# At full size the engine finds hangs by itself, which takes half a minute each.
QUICK_HANGS = () if FULL_SIZE else ("--request-timeout", 0.5, "--retries", 1000, "--concurrency", 64)


def test_kills_and_a_failing_server_change_no_verdict(tmp_path):
    each, folder, generator = TASKS // 10, tmp_path / "run", random.Random(5)
    suite = write_fleet(tmp_path / "suite", each, domains=10)
    with ModelServer(fleet_script(each), process=True) as server:
        run(RunSettings(suite=suite, model=server.settings()), tmp_path / "clean")
    with ModelServer(fleet_script(each, fault_rate=0.3, latency_s=0.002), process=True) as server:
        flags = ["--suite", suite, "--output", folder, *server.flags(), *QUICK_HANGS]
        kept, partial_runs = set(), 0
        for kill in range(KILLS):
            with started(*flags) as process:
                if kill % 3 == 1:  # while it starts up
                    time.sleep(generator.uniform(0, 1))
                else:
                    wanted = len(kept) + generator.randint(1, TASKS // KILLS // 2)
                    wait_for(min(wanted, TASKS), folder, process)
                    time.sleep(generator.uniform(0, 0.06))
            before, kept = kept, committed(folder)
            assert before <= kept
            partial_runs += len(kept) < TASKS
        vakra("run", *flags, timeout=1800)
        faults = server.stats()
    assert partial_runs >= (KILLS if FULL_SIZE else 1)  # a small run may end before a late kill
    assert kept <= committed(folder)  # with the same row ids: no finished task was played again
    assert results(folder) == results(tmp_path / "clean") and len(stored(folder)) == TASKS
    assert faults["faults"] > 0.25 * faults["requests"]


def test_ctrl_c_stops_cleanly_and_a_second_process_is_refused(held_run, held_server, tmp_path, clean):
    with started(*held_run) as process:
        wait_for(4, tmp_path, process)
        assert "Another process" in vakra("run", *held_run, expect=2).stderr
        assert build_report(tmp_path).state == "unfinished"
        process.send_signal(signal.SIGINT)
        assert process.wait(300) == 130
        said = process.stderr.read()
    assert "repeat the same command to resume" in said and "Traceback" not in said
    held_server.release()
    vakra("run", *held_run)
    assert results(tmp_path) == clean


def test_a_full_disk_stops_the_spending_and_keeps_what_was_committed(tmp_path):
    suite, folder = write_fleet(tmp_path / "suite", 600), tmp_path / "run"

    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    with ModelServer(fleet_script(600, latency_s=0.005)) as server:
        command = [
            *VAKRA,
            "run",
            "--suite",
            suite,
            "--output",
            folder,
            *server.flags(),
            "--no-cache",
            "--concurrency=4",
        ]
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill_disk)
        assert done.returncode == 2 and "What was committed is kept" in done.stderr, done.stderr
        assert len(stored(folder)) > 0 and len(server.received) < 4 * 300
