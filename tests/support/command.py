"""Runs `vakra` as a user would: in its own process."""

import os
import subprocess
import sys

VAKRA = [sys.executable, "-m", "vakra_engine"]


def vakra(*arguments, expect=0, env=None, cwd=None, timeout=300):
    done = subprocess.run(
        [*VAKRA, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=timeout,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done
